"""ObSuRF's CLEVR-3D: pictures, masks and depths by scene and view, and an archive of camera positions."""

import re
import warnings
import zlib
from functools import partial
from pathlib import Path
from zipfile import BadZipFile

import numpy as np

from wholepart.data.layout import Field, PerView
from wholepart.data.readers.files import Folder, load_values, reading
from wholepart.data.readers.optics import clevr_intrinsics, facing_origin
from wholepart.data.scene_set import SceneSet
from wholepart.errors import DataWarning, InputError

METADATA = r"metadata\.npz"
SPLITS = {"train": range(70_000), "val": range(70_000, 70_500), "test": range(85_000, 100_000)}  # of the whole release
DEPTH_UNIT = 1638.4


def is_obsurf(folder: Folder) -> bool:
    return bool(folder.matching(METADATA) and folder.folder("images"))


def read_obsurf(folder: Folder, split: str) -> SceneSet:
    return SceneSet(str(folder.path), partial(_open_fields, folder.path.absolute(), split), "ObSuRF's CLEVR-3D")


def _open_fields(root: Path, split: str) -> dict[str, Field]:
    folder = Folder(root)
    with reading(metadata := folder.matching(METADATA)[0], "ObSuRF's metadata"):
        try:
            with np.load(metadata, allow_pickle=False) as archive:
                eye, kinds = archive["camera_pos"], archive.get("shape")
        except (BadZipFile, zlib.error) as error:
            raise ValueError(f"it is truncated or damaged ({error})") from error
        pose = facing_origin(eye.reshape(len(eye), -1, 3).astype(float))
    homes = {name: folder.folder(name) for name in ("images", "masks", "depths")}
    present = np.zeros(pose.shape[:2], bool)
    for name in homes["images"].names if homes["images"] else ():
        if (match := re.fullmatch(r"img_(\d+)_(\d+)\.png", name.lower())) and np.less(
            at := tuple(map(int, match.groups())), present.shape
        ).all():
            present[at] = True
    rows = np.flatnonzero(present.any(1))
    if len(rows) == SPLITS["test"].stop:
        if split not in SPLITS:
            raise InputError(f"CLEVR-3D has no split {split!r}; choose from {', '.join(SPLITS)}")
        rows = np.array(SPLITS[split])
    elif not len(rows):
        raise InputError(f"{root} has no pictures named images/img_SCENE_VIEW.png")
    elif not present.all():
        message = f"{(~present).sum()} pictures that {metadata} lists are missing, and were dropped with their poses"
        warnings.warn(message, DataWarning, stacklevel=2)
    valid = present[rows]

    def stored(kind: str, scene: int, view: int) -> np.ndarray:
        home, name = homes[kind], f"{'img' if kind == 'images' else kind}_{rows[scene]}_{view}.png"
        if home is None or (path := home.file(name)) is None:
            raise InputError(f"{root / kind / name} is missing")
        return load_values(path, "RGB" if kind == "images" else None)

    height, width, _ = stored("images", 0, int(valid[0].argmax())).shape
    shape, intrinsics = (*valid.shape, height, width), clevr_intrinsics(len(valid), valid.shape[1], height, width)
    y, x = np.ogrid[0.5 - height / 2 : height / 2, 0.5 - width / 2 : width / 2]
    per_unit = (1 + (x * x + y * y) / intrinsics[0, 0, 0] ** 2) ** -0.5 / DEPTH_UNIT  # theirs is along the ray

    def each(kind: str, tail: tuple[int, ...] = (), factor: np.ndarray | int = 1, dtype: type = np.uint8) -> PerView:
        def make(scene: int, view: int) -> np.ndarray:
            with reading(root / kind, "pictures of one size"):
                return (
                    stored(kind, scene, view) * factor if valid[scene, view] else np.zeros((height, width, *tail))
                ).astype(dtype)

        return PerView((*shape, *tail), make, np.dtype(dtype))

    fields: dict[str, Field] = {"image": each("images", (3,)), "pose": pose[rows], "intrinsics": intrinsics}
    fields |= {"label": each("masks")} if homes["masks"] else {}
    fields |= {"depth": each("depths", (), per_unit, np.float32)} if homes["depths"] else {}
    fields |= {"count": (kinds[rows] > 0).sum(1)} if kinds is not None and kinds.shape[:-1] == eye.shape[:1] else {}
    return fields if valid.all() else fields | {"valid": valid}
