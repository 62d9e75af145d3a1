"""A hash of evenly spaced scenes, by which a run knows its training data quickly, whatever its size."""

import hashlib
import math
from typing import Any

import numpy as np

from wholepart.data.in_memory import check_same_layout, scene_of
from wholepart.data.scene_set import SceneSet

HASHED_VALUES = 1 << 26
HASHED_SCENES = 1024


def sample_hash(scenes: Any, resolution: int) -> str:
    """SHA-256 of images and cameras, as a model of this resolution is given them. It takes any Dataset of `Views`.

    Reading them also shows up scenes that cannot be batched together.
    """
    shrunk = scenes.shrunk(resolution) if isinstance(scenes, SceneSet) else scenes
    first = scene_of(shrunk, 0)
    size = scenes.size if isinstance(scenes, SceneSet) else first.size
    digest = hashlib.sha256(str(len(scenes)).encode())
    count = min(len(scenes), HASHED_SCENES, max(2, HASHED_VALUES // (3 * first.num_views * math.prod(size))))
    for row in np.linspace(0, len(scenes) - 1, count).round().astype(int).tolist():
        scene = scene_of(shrunk, row).detach()
        check_same_layout(first, scene, row)
        for tensor in (scene.image.mul(255).add_(0.5).byte(), *scene.cameras.tensors().values()):
            digest.update(tensor.contiguous().cpu().numpy().data)
    return digest.hexdigest()
