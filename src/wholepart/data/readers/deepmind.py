"""DeepMind's TFRecords: GQN's scenes, and the multi-object sets."""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from io import BytesIO
from pathlib import Path

import numpy as np

from wholepart.data.layout import Computed, Field
from wholepart.data.readers.files import load, reading
from wholepart.data.readers.optics import pose_of
from wholepart.data.readers.tfrecord import Records, floats, octets, strings
from wholepart.data.scene_set import SceneSet

PATTERN = r".*\.tfrecords?(-\d+-of-\d+)?(\.gz|\.zlib)?"
GQN_FIELD_OF_VIEW = np.radians(45)  # not published; this is the default of MuJoCo, which rendered the sets
# Records store no shapes. Frames, height, width and channels, by the number of bytes in an image:
SHAPES = {
    int(np.prod(s)): s for s in [(1, 64, 64, 3), (1, 64, 64, 1), (1, 240, 320, 3), (1, 35, 35, 3), (33, 64, 64, 3)]
}

Example = dict[str, memoryview]


def read_tfrecords(name: str, paths: Sequence[Path]) -> SceneSet:
    return SceneSet(name, partial(_open_fields, [path.absolute() for path in paths]), "TFRecords")


def _open_fields(paths: Sequence[Path]) -> dict[str, Field]:
    records = Records(paths)
    example = lru_cache(256)(records.__getitem__)

    def each(decode: Callable[[Example], np.ndarray]) -> Computed:
        def make(scene: int) -> np.ndarray:
            with reading(f"record {scene} of {records.path(scene)}", "a scene of GQN or of a multi-object set"):
                return decode(example(scene))

        return Computed((len(records), *make(0).shape), make)

    with reading(paths[0], "a TFRecord file"):
        gqn = "frames" in example(0)
    if not gqn:
        return {"image": each(_image), "label": each(_label)}
    image, cameras = each(_frames), each(lambda example: floats(example["cameras"]).reshape(-1, 5))
    example = records.__getitem__  # type: ignore[assignment]
    return {"image": image, **_gqn_cameras(np.stack([cameras[i] for i in range(len(records))]), image.shape[2:4])}


def _frames(example: Example) -> np.ndarray:
    return np.stack([np.asarray(load(BytesIO(frame), name="in a record")) for frame in strings(example["frames"])])


def _gqn_cameras(cameras: np.ndarray, size: tuple[int, ...]) -> dict[str, Field]:
    """From x, y, z, yaw and pitch. Yaw runs clockwise seen from above."""
    eye, yaw, pitch = cameras[..., :3], cameras[..., 3], cameras[..., 4]
    forward = np.stack([np.cos(yaw) * np.cos(pitch), -np.sin(yaw) * np.cos(pitch), np.sin(pitch)], -1)
    focal = size[0] / 2 / np.tan(GQN_FIELD_OF_VIEW / 2)
    angles = np.stack([np.sin(yaw), np.cos(yaw), np.sin(pitch), np.cos(pitch)], -1)
    return {
        "pose": pose_of(np.stack([-np.sin(yaw), -np.cos(yaw), 0 * yaw], -1), forward, eye),
        "intrinsics": np.broadcast_to(np.array([focal, focal, size[1] / 2, size[0] / 2], np.float32), (*yaw.shape, 4)),
        "viewpoint": np.concatenate([eye, angles], -1),
    }


def _shape(example: Example) -> tuple[int, int, int, int]:
    count = len(octets(example["image"]))
    if count not in SHAPES:
        raise ValueError(f"no known set has images of {count} bytes")
    return SHAPES[count]


def _image(example: Example) -> np.ndarray:
    shape = _shape(example)
    return octets(example["image"]).reshape(shape).repeat(3 // shape[3], 3)


def _label(example: Example) -> np.ndarray:
    (frames, height, width, _), masks = _shape(example), octets(example["mask"])
    square = frames == 1 and height == 64
    if square and "x" in example:  # Multi-dSprites keeps its entities last
        return masks.reshape(1, height, width, -1).argmax(3).astype(np.uint8)
    label = masks.reshape(frames, -1, height, width).argmax(1)
    return np.maximum(label - 3 * square, 0).astype(np.uint8)  # Objects Room has four backgrounds
