"""Turns a model's scenes into the arrays of a scene file."""

import math
from collections.abc import Collection

import numpy as np
import torch
from torch import Tensor

from wholepart.cameras import Cameras
from wholepart.data.layout import CAMERA_FIELDS, INTENSITIES, LAYOUT, stored_type
from wholepart.data.scene_set import BATCH_PIXELS
from wholepart.images import fit_inside
from wholepart.scene import Scene

RENDERED_VALUES = 1 << 24  # A view's pixels, times its layers. Rendering takes up to 45 bytes for each.
OTHER_LAYERS = 3  # What a rendering holds beside its objects weighs about as much as this many.
PIECE_VALUES = 8_000_000  # of `appearance`, rendered at once. Past 32 MB, an array takes fresh pages, which is slow.
CONVERTED_VALUES = 1 << 17  # turned into bytes at once
Arrays = dict[str, np.ndarray]


def affordable(scene: Scene, cameras: Cameras) -> Cameras:
    """The cameras, for smaller images if a view of so many objects would take too much memory."""
    assert cameras.size is not None
    most = max(BATCH_PIXELS, RENDERED_VALUES // (scene.presence.shape[-1] + OTHER_LAYERS))
    scale = math.sqrt(most / math.prod(cameras.size))
    return cameras if scale >= 1 else cameras.resized(*fit_inside(cameras.size, int(scale * max(cameras.size))))


def scene_arrays(scene: Scene, cameras: Cameras, names: Collection[str] = LAYOUT) -> dict[str, np.ndarray]:
    """The scene-file fields of a batch of scenes, as far as the model gives them and `names` asks.

    Those with pixels have an `affordable` size; `in_bands` enlarges them to the cameras' own.
    """
    assert cameras.size is not None
    layer_values = 3 * scene.presence.shape[-1] * cameras.num_views * math.prod(cameras.size)
    step = max(1, PIECE_VALUES // max(1, layer_values))
    if step >= len(scene) or "amodal" not in names:
        return _arrays(scene, cameras, names)
    groups = (slice(start, start + step) for start in range(0, len(scene), step))
    pieces = [_arrays(scene[rows], cameras[rows], names) for rows in groups]
    return {name: np.concatenate([piece[name] for piece in pieces]) for name in pieces[0]}


def _arrays(scene: Scene, cameras: Cameras, names: Collection[str]) -> Arrays:
    tensors = {name: getattr(scene, name, None) for name in names} | vars(
        scene.render(affordable(scene, cameras), layers="amodal" in names)
    )
    tensors |= {name: getattr(cameras, name) for name in CAMERA_FIELDS}
    arrays: dict[str, np.ndarray] = {}
    for name in LAYOUT:
        if name in names and isinstance(tensor := tensors.get(name), Tensor):
            if name == "appearance" and "amodal" in arrays:
                arrays[name] = _bytes_where(tensor, arrays["amodal"])
            else:
                array = _bytes(tensor) if name in INTENSITIES else tensor.cpu().numpy()
                arrays[name] = array.astype(stored_type(name, array.dtype), copy=False)
    return arrays


def _bytes(intensities: Tensor) -> np.ndarray:
    """In pieces that fit the cache."""
    pieces = intensities.flatten().split(CONVERTED_VALUES)
    return torch.cat([(255 * piece).round_().int().byte() for piece in pieces]).view(intensities.shape).cpu().numpy()


def _bytes_where(colours: Tensor, opacities: np.ndarray) -> np.ndarray:
    """Black where the opacity is 0: a colour means nothing there, and is not even read."""
    shown = np.flatnonzero(opacities > 0)
    found = np.zeros((opacities.size, 3), np.uint8)
    found[shown] = _bytes(colours.reshape(-1, 3).index_select(0, torch.from_numpy(shown).to(colours.device)))
    return found.reshape(colours.shape)
