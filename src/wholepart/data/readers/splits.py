"""Choosing among the splits that a data set has."""

from collections.abc import Iterable
from dataclasses import dataclass

from wholepart.errors import InputError

SPELLINGS = {"train": "train", "val": "val", "valid": "val", "validation": "val", "test": "test"}


@dataclass(frozen=True)
class Split:
    name: str
    is_named: bool = False
    """Whether the user asked for it, as in PATH:train. Otherwise it is only what the job prefers."""

    def is_called(self, word: str) -> bool:
        return word.lower() == self.name or SPELLINGS.get(word.lower(), "") == SPELLINGS.get(self.name)

    def choose(self, available: Iterable[str], path: object, *, only_one_will_do: bool = False) -> str:
        """This split's name among those `available` in `path`."""
        names = list(dict.fromkeys(available))
        for name in sorted(names, key=lambda name: name.lower() != self.name):
            if self.is_called(name):
                return name
        if only_one_will_do and len(names) == 1 and not self.is_named:
            return names[0]
        raise InputError(
            f"{path} has no split {self.name!r}; name one of {', '.join(names)}, as in {path}:{names[0].lower()}"
        )
