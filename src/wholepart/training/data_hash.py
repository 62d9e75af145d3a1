"""A hash of all the training data, so that a run is never resumed on data in which any scene has changed."""

import hashlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from wholepart.data.layout import CAMERA_FIELDS, Computed, PerView
from wholepart.data.scene_set import NAMED_SET, SceneSet


def data_hash(scenes: Any, sample_hash: str) -> str:
    """SHA-256 of what training reads of a set, or of any Dataset of `Views`. `sample_hash` is `Feed.digest`."""
    digest = hashlib.sha256(sample_hash.encode())
    for piece in _pieces(scenes):
        digest.update(np.ascontiguousarray(piece).data)
    return digest.hexdigest()


def _pieces(scenes: Any) -> Iterator[np.ndarray]:
    if not isinstance(scenes, SceneSet):
        for row in range(len(scenes)):
            yield from (tensor.detach().cpu().numpy() for tensor in scenes[row].fields().values())
    elif isinstance(scenes.fields["image"], Computed | PerView) and (scenes.kind == NAMED_SET or scenes.source_paths()):
        # Decoding every photo would take far longer than reading its file. A generated set has no files, and the
        # sample tells its recipe and seed.
        for path in scenes.source_paths():
            with path.open("rb") as file:
                yield np.frombuffer(hashlib.file_digest(file, "sha256").digest(), np.uint8)
        rows = np.array([scenes.source_number(scene) for scene in range(len(scenes))], np.int64)
        if not np.array_equal(rows, np.arange(len(scenes))):  # The files do not tell which of their scenes were chosen.
            yield rows
    else:
        for batch in scenes.batches():
            for views in scenes.view_batches():
                yield from scenes.arrays(batch, ("image", *CAMERA_FIELDS, "ignore", "depth"), views).values()
