"""How a budget is shared among stages, and each recipe's optimiser and learning rate."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch

from wholepart.errors import InputError
from wholepart.models.base import Stage
from wholepart.training.muon import Muon

WARM_UP = 50
CLOSING_SECONDS = 4.0  # kept back for the last checkpoint and pictures
CALIBRATING_SHARE = 0.03  # of the time is kept back for the calibration,
CALIBRATING_SECONDS = 16.0  # but no more than this.
GRADIENT_NORM = {"fast": 1.0, "muon": 4.0, "paper": 5.0, "plain": math.inf}


@dataclass
class Position:
    """How far training has come, over all resumes."""

    step: int = 0
    seconds: float = 0.0
    stage: int = 0
    stage_start_step: int = 0
    stage_start_seconds: float = 0.0

    @property
    def stage_step(self) -> int:
        return self.step - self.stage_start_step

    def next_stage(self) -> None:
        self.stage = self.stage + 1
        self.stage_start_step = self.step
        self.stage_start_seconds = self.seconds


@dataclass(frozen=True)
class Budget:
    """Wall time or steps, for all stages together."""

    minutes: float | None = None
    steps: int | None = None

    def __post_init__(self) -> None:
        if (self.minutes is None) == (self.steps is None):
            raise InputError("give either minutes or steps as the budget, not both")
        if self.minutes is not None and not 0 < self.minutes < math.inf:
            raise InputError(f"minutes must be a positive number, not {self.minutes}")
        if self.steps is not None and (self.steps < 1 or self.steps != int(self.steps)):
            raise InputError(f"steps must be a whole number of at least 1, not {self.steps}")

    @property
    def totals(self) -> dict[str, float]:
        """The one of the two that is given, by name, as a run records it."""
        return {name: value for name, value in vars(self).items() if value is not None}

    def deadline(self, started: float) -> float:
        """When a job that began at `started` should end, in seconds on the same clock."""
        return math.inf if self.minutes is None else started + 60 * self.minutes

    def spent(self, at: Position) -> float:
        """The part of the whole budget that is used."""
        return at.step / self.steps if self.steps else at.seconds / self._seconds

    def stage_progress(self, stages: Sequence[Stage], at: Position) -> float:
        """The part of the current stage that is done; it is over at 1. It gets its share of what earlier ones left."""
        stage = stages[at.stage]
        share = stage.share / sum(later.share for later in stages[at.stage :])
        if self.steps:
            left = self.steps - at.stage_start_step
            allowed = min(left, max(1, round(share * left)))
            progress = at.stage_step / allowed if allowed > 0 else 1.0
        else:  # however little time is left, every stage takes one step
            seconds = max(share * (self._seconds - at.stage_start_seconds), 1e-9)
            progress = (at.seconds - at.stage_start_seconds) / seconds if at.stage_step else 0.0
        return max(progress, at.stage_step / (stage.max_steps or math.inf))

    @property
    def _seconds(self) -> float:
        assert self.minutes is not None
        closing = CLOSING_SECONDS + min(CALIBRATING_SHARE * 60 * self.minutes, CALIBRATING_SECONDS)
        return max(60 * self.minutes - closing, 30 * self.minutes)


def make_optimiser(stage: Stage) -> torch.optim.Optimizer:
    parameters = [parameter for module in stage.modules for parameter in module.parameters()]
    if stage.recipe == "muon":
        return Muon(parameters, stage.lr)
    if stage.recipe != "fast":
        return torch.optim.Adam(parameters, stage.lr, fused=True)
    groups = [
        {
            "params": [parameter for parameter in parameters if (parameter.ndim in (2, 4)) == matrix],
            "weight_decay": decay,
        }
        for matrix, decay in ((True, 0.02), (False, 0.0))
    ]
    return torch.optim.AdamW(groups, stage.lr, betas=(0.9, 0.98), fused=True)


def learning_rate(stage: Stage, step: int, progress: float) -> float:
    """MulMON's slow decay for the paper's recipe; else a warm-up, and linear decay over the last two thirds."""
    if stage.recipe == "plain":
        return stage.lr
    if stage.recipe == "paper":
        return stage.lr * max(1 - 0.9 * step / 1e6, 0.1)
    return stage.lr * min(1, max((step + 1) / WARM_UP, 10 * progress), 1.5 * (1 - progress))
