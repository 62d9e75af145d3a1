"""What a job learns about its scenes without any labels: misfits, full slots and collapse. It says so once."""

import warnings
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from wholepart.data.scene_set import SceneSet
from wholepart.errors import CollapseWarning, InputError, MisfitWarning, SlotsFullWarning, amount
from wholepart.evaluation.usage import Usage, slot_areas
from wholepart.models.base import Model
from wholepart.models.misfit import NO_LIMIT, UNCHECKED
from wholepart.scene import Scene
from wholepart.sheets import evenly_spaced
from wholepart.views import Views

USAGE_SCENES = 16  # The first so many tell whether the slots have collapsed.
COUNTED_SCENES = 256  # whose declared counts are looked at
NAMED_SCENES = 10  # in one list of a message


class Findings:
    """Infers for a job, in place of `Model.infer`, whose warnings would come for each batch and name no scene."""

    def __init__(self, model: Model, scenes: SceneSet | None = None) -> None:
        self.model = model
        self.scenes = scenes
        self.errors: dict[int, float] = {}
        """By scene. A model of single images may see several views of one, and then the worst counts."""
        self.misfits: dict[int, str] = {}
        """The scenes that fail, each with its likely cause."""
        self.full: set[int] = set()
        self._areas: list[Tensor] = []
        self._is_unchecked = False

    @property
    def usage(self) -> Usage | None:
        """None for a model without slots."""
        return Usage.of(torch.stack(self._areas)) if self._areas else None

    def infer(self, views: Views, rows: Sequence[int | None]) -> Scene:
        """The best guess for a batch. `rows` are its scenes' numbers in the data, and None for padding."""
        return self.infer_with_samples(views, rows, 0)[0]

    def infer_with_samples(self, views: Views, rows: Sequence[int | None], count: int) -> list[Scene]:
        """The same, followed by samples from the posterior."""
        if empty := [row for row, valid in zip(rows, views.valid, strict=True) if row is not None and not valid.any()]:
            raise InputError(
                f"there is only padding among the observed views of {self._names(empty)}; "
                "observe a view that 'valid' marks true in every scene"
            )
        with warnings.catch_warnings(action="ignore", category=SlotsFullWarning):
            warnings.simplefilter("ignore", MisfitWarning)
            if count:
                scenes, sample = self.model.infer_with_sampler(views)
                samples = [sample(seed) for seed in range(count)]
            else:
                scenes, samples = self.model.infer(views), []
        assert scenes.fit is not None
        fits = scenes.fit.to("cpu")
        self._is_unchecked |= self.model.calibration is None and bool((fits.limit == NO_LIMIT).any())
        real = {index: row for index, row in enumerate(rows) if row is not None}
        for index, row in real.items():
            fit = fits[index]
            self.errors[row] = max(float(fit.error), self.errors.get(row, 0.0))
            if cause := fit.cause:
                self.misfits.setdefault(row, cause)
            if scenes.full is not None and scenes.full[index]:
                self.full.add(row)
        if scenes.full is not None and (wanted := list(real)[: USAGE_SCENES - len(self._areas)]):
            self._areas += slot_areas(scenes[wanted])
        return [scenes, *samples]

    def marks(self, rows: Sequence[int]) -> dict[str, np.ndarray]:
        """The fields of a prediction file."""
        return {
            "fit_error": np.array([self.errors.get(row, 0) for row in rows], np.float32),
            "misfit": np.array([row in self.misfits for row in rows]),
            "slots_full": np.array([row in self.full for row in rows]),
        }

    def warn(self) -> None:
        self.warn_of_misfits()
        self.warn_of_slots()
        if self.scenes is not None and (usage := self.usage) is not None:
            warn_of_declared_counts(self.model, self.scenes, usage.slots)

    def warn_of_misfits(self) -> None:
        if self._is_unchecked:
            warnings.warn(UNCHECKED, MisfitWarning, stacklevel=4)
        if self.misfits:
            causes = dict.fromkeys(self.misfits.values())
            lists = [[row for row, own in self.misfits.items() if own == cause] for cause in causes]
            details = "".join(f"\n  {self._names(rows)}: {cause}" for rows, cause in zip(lists, causes, strict=True))
            does, its = ("does", "its") if len(self.errors) == 1 else ("do", "their")
            problem = f"{self._share(len(self.misfits))} {does} not explain {its} views, so {its} objects may be wrong"
            warnings.warn(f"{problem}. The likely causes:{details}", MisfitWarning, stacklevel=4)

    def warn_of_slots(self) -> None:
        if (usage := self.usage) is None:
            return
        if self.full:
            where = self._share(len(self.full)) + (f" ({self._names(sorted(self.full))})" if self.scenes else "")
            warnings.warn(self.model.slots_full_message(usage.slots, where), SlotsFullWarning, stacklevel=4)
        if usage.collapsed:
            warnings.warn(
                "the model puts nearly every scene into one slot, or none. Unless each holds one object, the objects "
                "have collapsed: look at the run's preview, check the data with 'data show', and train for longer; "
                f"{usage}",
                CollapseWarning,
                stacklevel=4,
            )

    def _share(self, count: int) -> str:
        return f"{count} of {amount(len(self.errors), 'scene')} ({100 * count / len(self.errors):.3g}%)"

    def _names(self, rows: list[int]) -> str:
        def name(row: int) -> str:
            own = self.scenes.scene_name(row) if self.scenes else None
            return str(row) if own in (None, str(row)) else f"{row} '{own}'"

        more = f" and {len(rows) - NAMED_SCENES} more" * (len(rows) > NAMED_SCENES)
        return f"scene{'s' * (len(rows) > 1)} {', '.join(map(name, rows[:NAMED_SCENES]))}{more}"


def warn_of_declared_counts(model: Model, scenes: SceneSet, room: int) -> None:
    """If the data says that it has more objects than a scene of the model has `room` for. The model is not told."""
    if "count" not in scenes.fields:
        return
    most = int(scenes.arrays(evenly_spaced(range(len(scenes)), COUNTED_SCENES), ["count"])["count"].max())
    if most > room:
        problem = f"the data has scenes of {most} objects, but the model's slots hold only {room}"
        warnings.warn(f"{problem}; {model.slots_advice}", SlotsFullWarning, stacklevel=3)
