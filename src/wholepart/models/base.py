"""What every model offers: to users, inference and sampling; to the training loop, a list of stages."""

import copy
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import chain
from typing import Any, ClassVar, Literal, Self

import torch
from torch import Tensor, nn

from wholepart.cameras import Cameras
from wholepart.errors import DataWarning, InputError, MisfitWarning, SlotsFullWarning
from wholepart.images import at_most
from wholepart.models.calibration import Calibration
from wholepart.models.config import Config
from wholepart.models.misfit import Judge, limits, scene_error, view_errors
from wholepart.models.placement import Placer, moved
from wholepart.models.rig import Rig, is_moved
from wholepart.randomness import seeded
from wholepart.scene import Scene
from wholepart.sheets import evenly_spaced
from wholepart.tensors import Array
from wholepart.views import Views

LEAST_VIEW_LIMIT = 16  # A model takes this many views at any resolution.

Recipe = Literal["fast", "muon", "paper", "plain"]
Weight = float | Tensor
"""Of a term of a loss, if it changes from step to step."""
Sampler = Callable[[], Scene]
"""Gives another sample from the posterior of a batch."""
DOUBTFUL = 0.75  # of its limit. A scene with a greater error is also tried in other placements.


@dataclass
class Terms:
    """One batch's objective, as means over its scenes. Training minimises ``loss + beta * kl``."""

    loss: Tensor
    kl: Tensor | None = None
    error: Tensor | None = None
    """What a `Constraint` bounds: the negative log-likelihood, written as a mean squared error."""
    notes: dict[str, Tensor] = field(default_factory=dict)
    """Further numbers for the log."""


@dataclass(frozen=True)
class Constraint:
    """Asks for GECO: beta moves until `Terms.error` meets `target`."""

    target: float
    rate: float
    """Change of the multiplier's parameter in one step, for each unit of error above the target."""
    beta_range: tuple[float, float]
    delay: int
    """Steps before beta first moves."""


@dataclass(frozen=True)
class Stage:
    """A part of training, in which only `modules` learn."""

    name: str
    modules: list[nn.Module]
    objective: Callable[..., Terms]
    """Takes what `prepare` gives."""
    batch: int
    views: int
    """The most views of a scene that the objective uses."""
    share: float
    """Of the budget, relative to the other stages."""
    lr: float
    max_steps: int | None = None
    """The stage ends here at the latest, and leaves the rest of its share to later ones."""
    recipe: Recipe = "fast"
    """The optimiser: AdamW or Muon with a warm-up and decay, MulMON's, or Adam at a constant rate with no clipping."""
    beta: float = 1.0
    constraint: Constraint | None = None
    begin: Callable[[Views], None] | None = None
    end: Callable[[Views], None] | None = None
    """Called with a large batch before the first step and after the last, to measure the data."""
    preparatory: bool = False
    """Left out when fine-tuning."""
    prepare: Callable[[Any, int, float], tuple[Any, ...]] = lambda batch, step, progress: (batch, step, progress)
    """From a batch, the stage's step, and its progress in [0, 1), to the objective's arguments. By default those three.

    The batch is `Views` whose valid views come first, in random order; or, if the model `learns_from_geometry`, a list
    of `ProceduralScene`.
    """
    is_static: bool = False
    """Whether the objective's operations depend only on the shapes of its tensors and on its whole numbers.

    A GPU can then replay them from a recording, in which a float arrives as a tensor. So the objective must neither
    read a tensor's values into Python, nor make a tensor from Python's, nor use the CPU's random numbers.
    """

    def terms(self, batch: Any, step: int, progress: float) -> Terms:
        return self.objective(*self.prepare(batch, step, progress))


@dataclass
class _Attempt:
    """A batch of scenes, inferred in one placement each."""

    seen: Views
    """The views as the model saw them."""
    to_model: Tensor | None
    """The placements that led there; None if no scene was moved."""
    scene: Scene
    sampler: Sampler

    @cached_property
    def errors(self) -> Tensor:
        return view_errors(self.scene, self.seen)


class Model(nn.Module, ABC):
    """Turns views into a `Scene`. A subclass is built from its config and a `Rig` alone."""

    name: ClassVar[str]
    single_view: ClassVar[bool] = False
    """Whether it takes one image apart, and knows nothing of cameras."""
    sequential: ClassVar[bool] = False
    """Whether the order of the observed views matters."""
    max_observed_pixels: ClassVar[int] = 128 * 64**2
    """Of one scene, at its `resolution`. Inference holds the activations of all observed views at once."""
    gives_3d: ClassVar[bool] = False
    """Whether its scenes are `Scene3D`, which can be edited, exported and rendered from any pose."""
    generative: ClassVar[bool] = True
    """Whether it has `sample` and `elbo`. If so, a subclass writes `_sample` and `_elbo`."""
    learns_from_geometry: ClassVar[bool] = False
    """Whether it is trained on the exact geometry of procedural scenes, and not on images alone."""
    reads_ignore: ClassVar[bool] = False
    """Whether it leaves the pixels of `Views.ignore` out by itself. If not, they are painted over before it looks."""

    def __init__(self, config: Config, rig: Rig) -> None:
        super().__init__()
        self.config = config
        self.rig = rig
        self.training_data: dict[str, Any] | None = None
        """What its run recorded of the data: the number of `scenes`, and hashes."""
        self.calibration: Calibration | None = None
        """What its run reached. Without it, no scene is taken for a misfit."""
        self.is_fine_tuned = False
        """While it is trained: whether it started from trained weights."""

    @property
    def device(self) -> torch.device:
        """That of its tensors. A model that has none runs on the CPU."""
        first = next(chain(self.parameters(), self.buffers()), None)
        return torch.device("cpu") if first is None else first.device

    @property
    def uses_depth(self) -> bool:
        """Whether it looks at the depth of views. If not, that is not even read."""
        return False

    @property
    def gains_by_pipelining(self) -> bool:
        """Whether its operations are too small for threads to share, so that a long job gives each thread a batch."""
        return False

    @property
    def has_training_world(self) -> bool:
        """Whether it knows poses only in the world that it was trained in. Scenes are then brought there for it."""
        return False

    @property
    def slots_advice(self) -> str:
        """What to do when a scene uses every slot."""
        return f"train{' or infer' * ('slots' in self.config.adjustable)} with more slots"

    def slots_full_message(self, objects: int, where: str) -> str:
        """The setting `slots` may count one more than a scene's `objects`, for the background."""
        slots = getattr(self.config, "slots", objects)
        return f"all {slots} slots are in use in {where}, so objects may be missing; {self.slots_advice}"

    def views_to_read(self, cameras: Cameras) -> list[int]:
        """Those of one scene's views that it would look at, so that the others need not be decoded."""
        most = max(LEAST_VIEW_LIMIT, self.max_observed_pixels // self.config.resolution**2)
        if cameras.num_views <= most:
            return list(range(cameras.num_views))
        valid = cameras.valid.nonzero()[:, 0].tolist()
        if len(valid) > most:
            message = f"of more than {most} observed views, {self.name} looks at {most} that are evenly spaced"
            warnings.warn(f"{message}; choose others with --observe", DataWarning, stacklevel=2)
        return evenly_spaced(valid, most)

    def for_previews(self) -> Self:
        """The model as it is shown on its own training data while it learns."""
        return self

    def adjust(self, **settings: Any) -> Self:
        """The model with other values for settings that training does not fix, such as ``iterations``.

        The original keeps its own settings. The two share their weights.
        """
        config = self.config.changed(settings)
        if fixed := sorted(settings.keys() - set(config.adjustable)):
            adjustable = ", ".join(config.adjustable)
            raise InputError(f"{self.name} cannot change {fixed[0]} after training, only {adjustable}")
        adjusted = copy.copy(self)
        adjusted.config = config
        return adjusted

    def infer(self, views: Views, *, seed: int | None = None) -> Scene:
        """The scene behind `views`, or the scenes behind a batch of them.

        The result is deterministic and carries no gradients. With a `seed` it is a sample from the posterior instead
        of its best guess. The best guess warns of scenes that do not explain their views, or that use every slot.
        """
        return self._inferred(views, seed)[0]

    def infer_with_sampler(self, views: Views) -> tuple[Scene, Callable[[int], Scene]]:
        """The best guess of `infer`, and a function from a seed to a sample of the posterior.

        That is faster than `infer` with a seed: its samples have no `fit`, and may share work with the best guess.
        """
        return self._inferred(views, None)

    def sample(self, count: int = 1, *, seed: int | None = None) -> Scene:
        """A batch of `count` sampled scenes."""
        if count < 1:
            raise InputError(f"count must be at least 1, not {count}")
        with self._using(seed):
            return self._sample(count).detach()

    def generate(self, global_latent: Array, *, seed: int | None = None) -> Scene:
        """The scenes that global latents (S, G) stand for, if the model has a global latent."""
        raise InputError(f"{self.name} has no global latent; use sample()")

    def elbo(self, views: Views, *, seed: int = 0) -> Tensor:
        """For each scene, a one-sample estimate of the evidence lower bound on all its views, in nats."""
        with self._using(seed, grad=torch.is_grad_enabled()):
            batch = self._admit(views)
            if (placer := self._placer(batch)) is not None and (is_foreign := placer.is_foreign(batch)).any():
                batch = moved(batch, placer.placements(batch, is_foreign), self.rig)
            elbo = self._elbo(batch)
        return elbo[0] if views.batch_size is None else elbo

    def likelihood_scores(self, views: Views, *, seed: int = 0) -> dict[str, Tensor]:
        """What `evaluate` reports of how likely each scene's views are, by name."""
        return {"elbo": self.elbo(views, seed=seed)} if self.generative else {}

    def forward(self, views: Views) -> Scene:
        """The best guess, as from `infer`, but with gradients if the caller's grad mode has them."""
        with self._using(None, grad=torch.is_grad_enabled()):
            scene, _ = self._judged(self._admit(views), draw=False)
        return scene[0] if views.batch_size is None else scene

    @abstractmethod
    def stages(self) -> list[Stage]:
        """How this model is trained, in order."""

    @abstractmethod
    def _infer(self, views: Views, *, draw: bool) -> Scene: ...

    def _infer_with_sampler(self, views: Views) -> tuple[Scene, Sampler]:
        """The best guess, and what samples its posterior. A model that can reuse its work for that overrides this."""
        return self._infer(views, draw=False), partial(self._infer, views, draw=True)

    def _sample(self, count: int) -> Scene:
        raise InputError(f"{self.name} is not a generative model, so it cannot sample scenes")

    def _elbo(self, views: Views) -> Tensor:
        raise InputError(f"{self.name} is not a generative model, so it has no ELBO")

    def _quick_error(self, views: Views) -> Tensor:
        """For each scene, how badly its pictures suit its poses. A model may know a cheaper way than inference."""
        return self._error(views)

    def _error(self, views: Views) -> Tensor:
        return scene_error(view_errors(self._infer(views, draw=False), views), views)

    def _placer(self, views: Views) -> Placer | None:
        if not self.has_training_world or views.cameras.pose is None:
            return None
        size = at_most(views.size, self.config.resolution)
        return Placer(self.rig, self._error, self._quick_error, size)

    def _inferred(self, views: Views, seed: int | None) -> tuple[Scene, Callable[[int], Scene]]:
        with self._using(seed):
            scenes, sampler = self._judged(self._admit(views), draw=seed is not None)
        if seed is None:
            self._warn_of(scenes)

        def as_asked(batch: Scene) -> Scene:
            batch = batch.detach() if batch.requires_grad else batch
            return batch[0] if views.batch_size is None else batch

        def sample(seed: int) -> Scene:
            with self._using(seed):
                return as_asked(sampler())

        return as_asked(scenes), sample

    def _judged(self, views: Views, *, draw: bool) -> tuple[Scene, Sampler]:
        """A batch of scenes, each inferred in the training world, given its `fit`, and put back into its own."""
        placer = self._placer(views)
        attempt = (
            self._attempt(views, None, draw=draw) if placer is None else self._best_attempt(views, placer, draw=draw)
        )

        def in_own_world(scene: Scene) -> Scene:
            return scene if attempt.to_model is None else scene.placed(attempt.to_model, views.cameras)

        scene = in_own_world(attempt.scene)
        if placer is not None or scene.fit is None:  # Otherwise the model has a measure of its own.
            lens = self.rig.lens(views.size) if self.gives_3d else None
            scene.fit = Judge(self.calibration, self._error, placer, lens).fit(attempt.errors, attempt.seen)
        return scene, lambda: in_own_world(attempt.sampler())

    def _attempt(self, views: Views, to_model: Tensor | None, *, draw: bool) -> _Attempt:
        if to_model is not None and not is_moved(to_model).any():
            to_model = None
        seen = views if to_model is None else moved(views, to_model, self.rig)
        if draw:
            return _Attempt(seen, to_model, self._infer(seen, draw=True), partial(self._infer, seen, draw=True))
        return _Attempt(seen, to_model, *self._infer_with_sampler(seen))

    def _best_attempt(self, views: Views, placer: Placer, *, draw: bool) -> _Attempt:
        """In the placements that bring the scenes into the training world."""
        is_foreign = placer.is_foreign(views)
        to_model = placer.placements(views, is_foreign)
        first = self._attempt(views, to_model, draw=draw)
        # Cameras do not show that a world is turned about the vertical. Only a poor fit does.
        is_doubtful = (scene_error(first.errors, views) > DOUBTFUL * limits(self.calibration, views)).cpu()
        further = placer.placements(views, is_doubtful & ~is_foreign)
        return self._attempt(views, further @ to_model, draw=draw) if is_moved(further).any() else first

    def _warn_of(self, scenes: Scene) -> None:
        if scenes.full is not None and scenes.full.any():
            warnings.warn(self.slots_full_message(scenes.presence.shape[1], "a scene"), SlotsFullWarning, stacklevel=4)
        if scenes.fit is not None and (rows := (~scenes.fit.ok).nonzero()[:, 0].tolist()):
            which = f"scene {rows[0]} ({len(rows)} of {len(scenes)} fail)" if len(scenes) > 1 else "the scene"
            message = f"{which} does not explain its views; the likely cause: {scenes.fit[rows[0]].cause}"
            warnings.warn(message, MisfitWarning, stacklevel=4)

    def _remembered_cameras(self, count: int) -> Cameras:
        """For a batch of sampled scenes."""
        return self.rig.cameras().to(self.device).map(lambda tensor: tensor.expand(count, *tensor.shape))

    @contextmanager
    def _using(self, seed: int | None, *, grad: bool = False) -> Iterator[None]:
        """Refinement takes gradients of its own, so a model never runs in inference mode, even if its caller does."""
        with torch.inference_mode(False), torch.set_grad_enabled(grad), seeded(seed, self.device):
            yield

    def _admit(self, views: Views) -> Views:
        if not isinstance(views, Views):
            raise InputError(f"expected Views, not {type(views).__name__}; wrap arrays as Views(image, pose=...)")
        # Autograd cannot use tensors that were made in inference mode, but it can use their copies.
        views = views.batched().to(self.device).map(lambda tensor: tensor.clone() if tensor.is_inference() else tensor)
        if not views.valid.any(1).all():
            raise InputError(
                "a scene has only padding among its observed views; observe a view that 'valid' marks true"
            )
        return views if self.reads_ignore else views.filled()
