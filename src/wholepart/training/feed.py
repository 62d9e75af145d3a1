"""Training batches from any Dataset of `Views`. A batch follows from the seed and the step alone."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from wholepart.cameras import Cameras
from wholepart.data.in_memory import scene_of
from wholepart.data.sample_hash import sample_hash
from wholepart.data.scene_set import SceneSet
from wholepart.errors import InputError
from wholepart.models.base import Stage
from wholepart.models.placement import moved
from wholepart.procedural import ProceduralScene, ProceduralSet
from wholepart.sheets import evenly_spaced
from wholepart.training.common_world import CommonWorld
from wholepart.views import Views

PREVIEW_SCENES = 2  # of a procedural set, whose scenes take a while to render
PREVIEW_VIEWS = 16  # of a scene that has more, since a model holds the activations of all its views at once
LARGE_BATCH_PIXELS = 1 << 23
LARGE_BATCH_SCENES = 320


class Feed:
    def __init__(self, scenes: Any, resolution: int) -> None:
        """`scenes` is anything with a length that an index turns into the `Views` of one scene.

        A model looks at no more than `resolution` pixels a side, so a set's images are shrunk to that as they are read.
        """
        if not hasattr(scenes, "__len__") or not hasattr(scenes, "__getitem__"):
            raise InputError(
                f"training data must be a path, a set's name or a Dataset of Views with a length, "
                f"not {type(scenes).__name__}"
            )
        if isinstance(scenes, Views):
            scenes = scenes.batched()
        if not len(scenes):
            raise InputError("the training data has no scenes")
        self.scenes = scenes.shrunk(resolution) if isinstance(scenes, SceneSet) else scenes
        self.size = scenes.size if isinstance(scenes, SceneSet) else self._scene(0).size
        """Of the images before that."""
        self._resolution = resolution
        self.source: Any = scenes
        """The data as it was given."""
        self.world: CommonWorld | None = None
        """Into which batches are brought, if they are."""
        self._placements: dict[int, torch.Tensor] = {}
        self.held_out: list[int] = []
        self._trained = np.arange(len(scenes))
        self.reads_depth = False
        """Whether a set's depth is decoded for batches, which only some models need."""

    def __len__(self) -> int:
        return len(self.scenes)

    def batch(self, size: int, views: int, rng: np.random.Generator, rank: int = 0, processes: int = 1) -> Views:
        """Random scenes, each with up to `views` of its valid views in random order. Processes get different ones."""
        return self.stack(self.random_rows(size * processes, rng)[rank::processes], views, rng)

    def hold_out(self, count: int) -> None:
        """Keeps this many evenly spaced scenes out of all batches."""
        self.held_out = evenly_spaced(range(len(self))[::-1], count)
        self._trained = np.delete(np.arange(len(self)), self.held_out)

    def random_rows(self, count: int, rng: np.random.Generator) -> list[int]:
        """Of the scenes that are trained on. They differ, if there are so many."""
        return self._trained[rng.choice(len(self._trained), count, replace=count > len(self._trained))].tolist()

    def training_batch(self, stage: Stage, rng: np.random.Generator, rank: int, processes: int) -> Any:
        """What the stage's `prepare` takes, for one process."""
        return self.batch(stage.batch, stage.views, rng, rank, processes)

    def large_batch(self, views: int, rng: np.random.Generator) -> Views:
        """The scenes that a stage measures its data on."""
        height, width = self._scene(0).size
        count = min(len(self._trained), LARGE_BATCH_SCENES, LARGE_BATCH_PIXELS // (views * height * width))
        return self.batch(max(1, count), views, rng)

    def first(self, count: int) -> Views:
        """The first scenes, with their views in order: all of them, or evenly spaced ones of very many."""
        rows = range(min(count, len(self)))
        return self._placed(Views.stack([self._thinned_scene(row) for row in rows]), rows)

    def cameras(self, row: int) -> Cameras:
        """Those of one scene, in its own world."""
        return self.scenes.cameras([row])[0] if isinstance(self.scenes, SceneSet) else self._scene(row).cameras

    def digest(self) -> str:
        return sample_hash(self.source, self._resolution)

    def stack(self, rows: Sequence[int], views: int, rng: np.random.Generator) -> Views:
        """These scenes, each with up to `views` of its valid views in random order, and without what they `ignore`."""
        if isinstance(self.scenes, SceneSet):  # only the chosen views are read, and checked all at once
            chosen = [rng.permutation(self.scenes.valid_views(row))[:views].tolist() for row in rows]
            if [] in chosen:
                raise InputError(f"scene {rows[chosen.index([])]} of the training data has no valid view; remove it")
            longest = max(map(len, chosen))
            names = ["image", "pose", "intrinsics", "viewpoint", "ignore", *(["depth"] if self.reads_depth else [])]
            read = [
                self.scenes.arrays([row], names, (some * longest)[:longest])
                for row, some in zip(rows, chosen, strict=True)
            ]
            valid = np.arange(longest) < np.array([[len(some)] for some in chosen])
            joined = {name: np.concatenate([arrays[name] for arrays in read]) for name in read[0]}
            batch = Views(valid=valid, convention="opengl", **joined)
        else:
            scenes = [self._scene(row) for row in rows]
            batch = Views.stack(
                [scene.select(rng.permutation(np.flatnonzero(scene.valid.cpu()))[:views]) for scene in scenes]
            )
        return self._placed(batch, rows).filled()

    def _placed(self, batch: Views, rows: Sequence[int]) -> Views:
        if self.world is None:
            return batch
        for row in set(rows) - self._placements.keys():
            self._placements[row] = self.world.placement(self.cameras(row))
        to_model = torch.stack([self._placements[row] for row in rows]).to(batch.image.device)
        return moved(batch, to_model, self.world.rig)

    def _thinned_scene(self, row: int) -> Views:
        valid = self.cameras(row).valid
        if len(valid) <= PREVIEW_VIEWS or not valid.any():
            return self._scene(row)
        chosen = evenly_spaced(valid.nonzero()[:, 0].tolist(), PREVIEW_VIEWS)
        if isinstance(self.scenes, SceneSet):  # The other views are not decoded.
            return self.scenes.views([row], chosen)[0]
        return self._scene(row).select(chosen)

    def _scene(self, row: int) -> Views:
        scene = scene_of(self.scenes, row)
        if not scene.valid.any():
            raise InputError(f"scene {row} of the training data has no valid view; remove it")
        return scene.map(torch.Tensor.detach)


class ProceduralFeed(Feed):
    """Every step gets new scenes with their geometry. The set's own first scenes serve only for previews."""

    def __init__(self, scenes: Any, resolution: int) -> None:
        if not isinstance(scenes, ProceduralSet) or not isinstance(scenes, SceneSet):
            raise InputError(
                "this model learns from the exact geometry of procedural scenes, which files do not hold; train it on "
                "'toys'. To take a capture of your own apart it needs no training: run 'wholepart split'"
            )
        super().__init__(scenes.subset(range(min(PREVIEW_SCENES, len(scenes)))), resolution)
        self.generator = scenes

    def training_batch(
        self, stage: Stage, rng: np.random.Generator, rank: int, processes: int
    ) -> list[ProceduralScene]:
        return [self.generator.draw_scene(own) for own in rng.spawn(stage.batch * processes)[rank::processes]]
