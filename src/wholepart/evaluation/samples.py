"""Sampled scenes, in batches and as a scene file."""

import math
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from itertools import product

import numpy as np

from wholepart.data.layout import MAX_SCENES
from wholepart.data.scene_file import write_scene_file
from wholepart.data.scene_set import BATCH_PIXELS
from wholepart.errors import InputError
from wholepart.evaluation.arrays import Arrays, scene_arrays
from wholepart.evaluation.pipelining import results_of
from wholepart.files import Target
from wholepart.models.base import Model
from wholepart.scene import Scene

SAMPLE_BATCH = 16


def write_samples(model: Model, count: int, seed: int, path: Target) -> None:
    """Writes sampled scenes, seen from the cameras that the model remembers."""
    views = 1 if model.single_view else model.rig.cameras().num_views
    small = SAMPLE_BATCH * views * math.prod(model.rig.size) <= 2 * BATCH_PIXELS

    def jobs() -> Iterator[Callable[[], Arrays]]:
        for batch in sampled_batches(model, count, seed):
            if small:
                yield partial(scene_arrays, batch, batch.cameras)
                continue
            for i, view in product(range(len(batch)), range(views)):
                yield partial(scene_arrays, one := batch[i : i + 1], one.cameras.select([view]))

    pipelined = model.gains_by_pipelining and small and count > SAMPLE_BATCH
    with closing(results_of(jobs(), pipelined=pipelined)) as batches:
        write_scene_file(path, batches, count, views, size=model.rig.size)


def sampled_batches(model: Model, count: int, seed: int) -> Iterator[Scene]:
    """`count` sampled scenes in batches. The first ones depend on the seed alone, whatever the count."""
    if not 1 <= count <= MAX_SCENES or seed < 0:
        raise InputError(
            f"the count must be at least 1 and at most {MAX_SCENES:,}, and the seed at least 0, not {count} and {seed}"
        )
    seeds = np.random.default_rng(seed)
    for start in range(0, count, SAMPLE_BATCH):
        yield model.sample(SAMPLE_BATCH, seed=int(seeds.integers(2**63)))[: count - start]
