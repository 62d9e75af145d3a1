"""DeepMind's TFRecords: GQN's scenes, and the multi-object sets."""

import math
import re
import warnings
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from io import BytesIO
from pathlib import Path

import numpy as np
from jaxtyping import Float, UInt8
from numpy import ndarray

from wholepart.data.layout import Computed, Field
from wholepart.data.provenance import Provenance
from wholepart.data.readers.files import load, reading, some
from wholepart.data.readers.optics import centred_intrinsics
from wholepart.data.readers.splits import SPELLINGS, Split
from wholepart.data.readers.tfrecord import Records, floats, octets, strings
from wholepart.data.scene_set import SceneSet
from wholepart.errors import DataWarning, InputError
from wholepart.geometry.look_at import pose_of

PATTERN = r".*\.tfrecords?(-\d+-of-\d+)?(\.gz|\.zlib)?"
SPLIT_WORD = re.compile(rf"(?:^|[-_.])({'|'.join(SPELLINGS)})(?=[-_.])")
MULTI_OBJECT_SETS = re.compile(r"multi_dsprites|objects_room|clevr_with_masks|tetrominoes|cater_with_masks")
KEPT_RECORDS = 256

# DeepMind publishes no intrinsics. Shepard-Metzler, known by its 15 views, was measured: its silhouettes fit cubes
# best at 20 degrees. For the other sets there is only the default of MuJoCo, which rendered most of them.
MEASURED_DEGREES = {15: 20}
GUESSED_DEGREES = 45

# Records store no shapes. These are frames, height, width and channels, by the number of bytes in an image.
KNOWN_SHAPES = [(1, 64, 64, 3), (1, 64, 64, 1), (1, 240, 320, 3), (1, 35, 35, 3), (33, 64, 64, 3)]
SHAPES = {math.prod(shape): shape for shape in KNOWN_SHAPES}
ROOM_BACKGROUNDS = 4  # Objects Room has masks for the sky, the floor and two halves of the wall.

Example = dict[str, memoryview]


def read_tfrecords(name: str, paths: Sequence[Path]) -> SceneSet:
    absolute = [path.absolute() for path in paths]
    scenes = SceneSet(name, partial(_open_fields, absolute), "TFRecords", Provenance(absolute))
    if "pose" in scenes.fields and scenes.num_views not in MEASURED_DEGREES:
        message = f"GQN publishes no field of view, so the {GUESSED_DEGREES} degrees taken for {name} are a guess"
        warnings.warn(message, DataWarning, stacklevel=2)
    return scenes


def read_tfrecord_folder(folder: Path, files: Sequence[Path], split: Split) -> SceneSet:
    """The shards of one split of one set."""
    name = str(folder)
    splits = {file: match[1] for file in files if (match := SPLIT_WORD.search(file.name.lower()))}
    if splits:
        wanted = split.choose(splits.values(), folder, only_one_will_do=True)
        name = f"{folder}:{wanted}"
        if unmarked := [file.name for file in files if file not in splits]:
            message = f"{len(unmarked)} TFRecord files name no split, and were left out: {some(unmarked)}"
            warnings.warn(message, DataWarning, stacklevel=2)
        files = [file for file in splits if splits[file] == wanted]

    series = list({re.sub(r"\d+", "", file.name.lower()): file for file in files}.values())
    if len(series) > 1 and any(MULTI_OBJECT_SETS.search(file.name.lower()) for file in series):
        raise InputError(f"{folder} holds several sets; name one of {some(series)}")
    if len(series) > 1:
        message = f"TFRecord files whose names differ in more than a number were read as one set: {some(series)}"
        warnings.warn(message, DataWarning, stacklevel=2)
    return read_tfrecords(name, files)


def _open_fields(paths: Sequence[Path]) -> dict[str, Field]:
    """Nothing but the first record is decoded until it is asked for, since a set may have millions."""
    records = Records(paths)
    example = lru_cache(KEPT_RECORDS)(records.__getitem__)

    def each(decode: Callable[[Example], ndarray]) -> Computed:
        def make(scene: int) -> ndarray:
            with reading(f"record {scene} of {records.path(scene)}", "a scene of GQN or of a multi-object set"):
                return decode(example(scene))

        first = make(0)
        return Computed((len(records), *first.shape), make, first.dtype)

    with reading(paths[0], "a TFRecord file"):
        is_gqn = "frames" in example(0)
    if not is_gqn:
        return {"image": each(_image), "label": each(_label)}
    image = each(_frames)
    scenes, views, height, width, _ = image.shape
    focal = 0.5 / math.tan(math.radians(MEASURED_DEGREES.get(views, GUESSED_DEGREES)) / 2)
    intrinsics = centred_intrinsics(focal, 1, views, (height, width))[0]
    return {
        "image": image,
        "pose": each(_gqn_pose),
        "intrinsics": Computed((scenes, views, 4), lambda scene: intrinsics, intrinsics.dtype),
        "viewpoint": each(_gqn_viewpoint),
    }


def _frames(example: Example) -> UInt8[ndarray, "V H W 3"]:
    return np.stack([np.asarray(load(BytesIO(frame), name="in a record")) for frame in strings(example["frames"])])


def _gqn_cameras(example: Example) -> tuple[Float[ndarray, "V 3"], Float[ndarray, " V"], Float[ndarray, " V"]]:
    """Position, yaw and pitch. Yaw runs clockwise seen from above."""
    cameras = floats(example["cameras"]).reshape(-1, 5)
    if not np.isfinite(cameras).all():
        raise ValueError("a camera is NaN or infinite")
    return cameras[:, :3], cameras[:, 3], cameras[:, 4]


def _gqn_pose(example: Example) -> Float[ndarray, "V 4 4"]:
    eye, yaw, pitch = _gqn_cameras(example)
    forward = np.stack([np.cos(yaw) * np.cos(pitch), -np.sin(yaw) * np.cos(pitch), np.sin(pitch)], -1)
    right = np.stack([-np.sin(yaw), -np.cos(yaw), np.zeros_like(yaw)], -1)
    return pose_of(right, -forward, eye)


def _gqn_viewpoint(example: Example) -> Float[ndarray, "V 7"]:
    eye, yaw, pitch = _gqn_cameras(example)
    return np.column_stack([eye, np.sin(yaw), np.cos(yaw), np.sin(pitch), np.cos(pitch)])


def _shape(example: Example) -> tuple[int, int, int, int]:
    count = len(octets(example["image"]))
    if count not in SHAPES:
        raise ValueError(f"no known set has images of {count} bytes")
    return SHAPES[count]


def _image(example: Example) -> UInt8[ndarray, "V H W 3"]:
    shape = _shape(example)
    return octets(example["image"]).reshape(shape).repeat(3 // shape[3], 3)


def _label(example: Example) -> UInt8[ndarray, "V H W"]:
    frames, height, width, _ = _shape(example)
    masks = octets(example["mask"])
    is_sprites_or_room = frames == 1 and height == 64
    if is_sprites_or_room and "x" in example:  # Multi-dSprites keeps its entities last.
        return masks.reshape(1, height, width, -1).argmax(3).astype(np.uint8)
    entity = masks.reshape(frames, -1, height, width).argmax(1)
    backgrounds = ROOM_BACKGROUNDS if is_sprites_or_room else 1
    return np.maximum(entity + 1 - backgrounds, 0).astype(np.uint8)
