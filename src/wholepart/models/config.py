"""The settings that every model has, and the checks on any model's settings."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from difflib import get_close_matches
from typing import Any, ClassVar, Literal, Self, get_args, get_origin

from wholepart.errors import InputError


def bounded(default: float, low: float, high: float) -> Any:
    """A numeric setting and its allowed range, ends included."""
    return field(default=default, metadata={"range": (low, high)})


@dataclass(frozen=True)
class Config:
    adjustable: ClassVar[tuple[str, ...]] = ()
    """The settings that may be changed after training."""
    requires: ClassVar[Mapping[str, Mapping[str, tuple[Any, ...]]]] = {}
    """For a setting that does not always act: the other settings that decide, and their values under which it does."""

    batch: int = bounded(8, 1, 4096)
    """Scenes in a training step, on each process."""
    lr: float = bounded(2e-3, 1e-8, 1)
    """Peak learning rate."""
    default_steps: int = bounded(0, 0, 10**9)
    """The budget when neither minutes nor steps are given; 0 means ten minutes."""
    resolution: int = bounded(64, 8, 512)
    """The longer side, in pixels, at which the model looks at images. It renders at any size."""

    def __post_init__(self) -> None:
        for setting in fields(self):
            value = getattr(self, setting.name)
            kind = setting.type
            if get_origin(kind) is Literal:
                good = value in get_args(kind)
                wanted = f"one of {', '.join(get_args(kind))}"
            elif kind is bool:
                good = isinstance(value, bool)
                wanted = "true or false"
            else:
                low, high = setting.metadata.get("range", (-math.inf, math.inf))
                good = isinstance(value, int if kind is int else int | float) and low <= value <= high
                wanted = f"a {'whole ' * (kind is int)}number from {low:g} to {high:g}"
            if not good:
                raise InputError(f"the setting {setting.name} must be {wanted}, not {value!r}")

    def changed(self, settings: Mapping[str, Any]) -> Self:
        """A copy with other values for some settings. One that would have no effect may only be switched off."""
        result = self.restored(settings)
        for name, conditions in self.requires.items():
            is_changed = getattr(result, name) and getattr(result, name) != getattr(self, name)
            for other, values in conditions.items():
                if is_changed and getattr(result, other) not in values:
                    raise InputError(
                        f"the setting {name} has no effect when {other} is {getattr(result, other)}; leave it out"
                    )
        return result

    def restored(self, settings: Mapping[str, Any]) -> Self:
        """A copy with the settings that a run has stored, whether they had an effect or not."""
        names = [setting.name for setting in fields(self)]
        for name in settings:
            if name not in names:
                raise InputError(
                    f"there is no setting {name!r}; try {', '.join(get_close_matches(name, names) or names)}"
                )
        return replace(self, **settings)
