"""The one training loop. Every step's randomness follows from the seed and the step, so a resumed run is exact."""

import math
import os
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.optim import Optimizer

from wholepart.models.base import Model, Stage
from wholepart.randomness import seeded
from wholepart.training.feed import Feed
from wholepart.training.geco import Geco
from wholepart.training.gradients import Gradients, ReplayedGradients
from wholepart.training.monitor import Monitor
from wholepart.training.processes import Processes
from wholepart.training.schedule import GRADIENT_NORM, Budget, learning_rate, make_optimiser
from wholepart.training.state import State
from wholepart.views import Views

Draw = tuple[Any, int]
"""A step's batch, and the seed of its noise."""

CUDA_GRAPHS = "WHOLEPART_CUDA_GRAPHS"  # the environment variable that turns the replay of steps on
CHECKPOINT_SECONDS = 60.0
MAX_SKIPS = 20  # non-finite steps in a row before giving up
MAX_LAST_SKIPS = 3  # the same at the end of a stage, where no later step can show that the weights are sound


@dataclass
class Loop:
    model: Model
    stages: list[Stage]
    feed: Feed
    budget: Budget
    seed: int
    state: State
    processes: Processes
    monitor: Monitor
    save: Callable[[], None]
    interrupted: Callable[[], bool]
    started: float
    """The `time.monotonic()` at which this job would have begun, had it never been stopped."""

    def run(self) -> bool:
        """Trains until the budget is spent, which gives True, or until interrupted."""
        at = self.state.position
        while at.stage < len(self.stages):
            if not self._run_stage(self.stages[at.stage]):
                self.save()
                return False
            at.next_stage()
            self.state.optimiser = {}
            self.state.geco = None
        self.save()
        return True

    def _run_stage(self, stage: Stage) -> bool:
        state = self.state
        at = self.state.position
        self.model.requires_grad_(False)
        for module in stage.modules:
            module.requires_grad_(True)
        if not at.stage_step:
            self._measure(stage.begin, stage)
            state.geco = Geco.starting_at(stage.beta) if stage.constraint else None
        optimiser = make_optimiser(stage)
        optimiser.load_state_dict({**optimiser.state_dict(), "state": state.take_moments(self.model, optimiser)})
        if not at.stage_step:  # start-up and measuring come out of the whole budget, not out of this stage's share
            at.seconds = at.stage_start_seconds = self._clock()[0]
        parameters = [parameter for group in optimiser.param_groups for parameter in group["params"]]
        is_replayed = stage.is_static and self.processes.device.type == "cuda" and os.environ.get(CUDA_GRAPHS) == "1"
        gradients = (ReplayedGradients if is_replayed else Gradients)(stage, parameters)
        draw = lru_cache(1)(partial(self._draw, stage))
        skips = 0
        saved = at.seconds
        while (progress := self.budget.stage_progress(self.stages, at)) < 1:
            values = self._step(stage, gradients, optimiser, draw, progress)
            skips = 0 if values else skips + 1
            if skips >= MAX_SKIPS:
                raise _diverged(skips, at.step)
            at.step += 1
            at.seconds, stop = self._clock()
            self.monitor.step(stage.name, at, values, self.budget.spent(at))
            if stop or at.seconds - saved >= CHECKPOINT_SECONDS:
                state.optimiser = optimiser.state_dict()["state"]
                saved = at.seconds
                if stop:
                    return False
                self.save()
        if skips >= MAX_LAST_SKIPS:
            raise _diverged(skips, at.step - 1)
        self._measure(stage.end, stage)
        return True

    def _clock(self) -> list[float]:
        """The seconds spent, and the wish to stop. All processes share them, to end each stage at the same step."""
        clock = torch.tensor([time.monotonic() - self.started, self.interrupted()], dtype=torch.float64)
        return self.processes.mean(clock).tolist()

    def _draw(self, stage: Stage, step: int) -> Draw:
        rng = np.random.default_rng([self.seed, step])
        batch = self.feed.training_batch(stage, rng, self.processes.rank, self.processes.count)
        return batch, int(rng.integers(2**62)) + self.processes.rank

    def _step(
        self, stage: Stage, gradients: Gradients, optimiser: Optimizer, draw: Callable[[int], Draw], progress: float
    ) -> dict[str, float]:
        """Takes one step and gives its figures, or gives none if it was not finite and changed nothing."""
        at = self.state.position
        geco = self.state.geco
        processes = self.processes
        batch, seed = draw(at.step)
        batch = batch.to(processes.device) if isinstance(batch, Views) else batch
        beta = float(stage.beta) if geco is None else geco.beta
        lr = learning_rate(stage, at.stage_step, progress)
        with seeded(seed, processes.device):
            terms = gradients(stage.prepare(batch, at.stage_step, progress), beta)
        if isinstance(gradients, ReplayedGradients):
            draw(at.step + 1)  # It is read while the GPU works, and `draw` keeps it.
        parameters = gradients.parameters
        self._share_gradients(parameters)
        norm = torch.nn.utils.clip_grad_norm_(parameters, GRADIENT_NORM[stage.recipe], foreach=True)

        figures = {"loss": terms.loss, "gradient_norm": norm, "kl": terms.kl, "error": terms.error}
        shared = {name: value for name, value in figures.items() if value is not None}
        # Which notes there are depends on the batch, so they stay each process's own.
        numbers = torch.stack([*processes.mean(torch.stack(list(shared.values()))), *terms.notes.values()])
        values = dict(zip([*shared, *terms.notes], numbers.tolist(), strict=True))
        if not all(math.isfinite(values[name]) for name in shared):
            return {}
        values = {name: value for name, value in values.items() if math.isfinite(value)}
        for group in optimiser.param_groups:
            group["lr"] = lr
        optimiser.step()
        if geco is not None and stage.constraint is not None:
            geco.update(stage.constraint, values["error"], at.stage_step)
        return values | {"lr": lr} | ({} if terms.kl is None else {"beta": beta})

    def _share_gradients(self, parameters: list[Tensor]) -> None:
        """A parameter gets the mean if any process used it.

        DistributedDataParallel does not allow the autograd.grad calls of iterative inference.
        """
        if self.processes.count == 1:
            return
        pieces = [(torch.zeros_like(p) if p.grad is None else p.grad).flatten() for p in parameters]
        pieces.append(pieces[0].new_tensor([parameter.grad is not None for parameter in parameters]))
        *means, used = self.processes.mean(torch.cat(pieces)).split([len(piece) for piece in pieces])
        for parameter, mean, wanted in zip(parameters, means, used.tolist(), strict=True):
            parameter.grad = torch.empty_like(parameter).copy_(mean.view(parameter.shape)) if wanted else None

    def _measure(self, hook: Callable[[Views], None] | None, stage: Stage) -> None:
        if hook is not None:
            views = self.feed.large_batch(stage.views, np.random.default_rng(self.seed))
            with torch.no_grad(), seeded(self.seed, self.processes.device):
                hook(views.to(self.processes.device))
            # Other machines and GPUs need not give the very same result.
            self.processes.copy_from_first(self.model.state_dict().values())


def _diverged(skips: int, step: int) -> FloatingPointError:
    return FloatingPointError(
        f"the loss was not finite for {skips} steps in a row, up to step {step}; no checkpoint holds those steps. "
        "Train again with a lower --lr"
    )
