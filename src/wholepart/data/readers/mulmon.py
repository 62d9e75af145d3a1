"""MulMON's release: CLEVR as a JSON index of NumPy archives, and Jaco as HDF5."""

from collections.abc import Sequence
from functools import lru_cache, partial
from pathlib import Path

import numpy as np
import torch
from jaxtyping import Float
from numpy import ndarray

from wholepart.cameras import viewpoints
from wholepart.data.hdf5 import by_scene, check_written, open_arrays
from wholepart.data.layout import Computed, Field
from wholepart.data.provenance import Provenance, distinct_file_names
from wholepart.data.readers.files import colour_bytes, read_json, reading
from wholepart.data.readers.folder import Folder
from wholepart.data.readers.optics import CLEVR_FOCAL, centred_intrinsics, facing_origin
from wholepart.data.scene_set import SceneSet
from wholepart.errors import InputError

JACO = ("images", "viewpoints")
KEPT_ARRAYS = 64

DepthOrders = list[list[int]]  # for each view, the objects' indices from front to back


def read_mulmon_jaco(path: Path) -> SceneSet:
    return SceneSet(str(path), partial(_jaco_fields, path.absolute()), "MulMON's Jaco", Provenance([path]))


def read_mulmon_clevr(path: Path) -> SceneSet:
    folder = Folder(path.absolute().parent)
    with reading(path, "MulMON's index"):
        scenes = read_json(path)["scenes"]
        eye = np.array([scene["camera"]["location"] for scene in scenes], float).reshape(len(scenes), -1, 3)
        orders = [[[int(index) for index in view] for view in scene.get("depth_orders") or ()] for scene in scenes]
        archives = [_archive(folder, scene["data_path"], path) for scene in scenes]
    provenance = ArchiveProvenance(path, archives)
    return SceneSet(str(path), partial(_clevr_fields, archives, eye, orders), "MulMON's CLEVR", provenance)


class ArchiveProvenance(Provenance):
    def __init__(self, index: Path, archives: Sequence[Path]) -> None:
        super().__init__([index, *archives])
        self.names = distinct_file_names([archive.stem for archive in archives])

    def scene_name(self, row: int) -> str:
        return self.names[row]


def _jaco_fields(path: Path) -> dict[str, Field]:
    """The order of a viewpoint's numbers is not documented, so they give no pose."""
    arrays = open_arrays(path, JACO)
    for array in arrays.values():
        check_written(path, array)
    images, viewpoint = map(by_scene, arrays.values())
    if images.dtype.kind != "f" or not images.shape:
        return {"image": images, "viewpoint": viewpoint}
    return {"image": Computed(images.shape, lambda scene: colour_bytes(images[scene], 1, path)), "viewpoint": viewpoint}


def _archive(folder: Folder, listed: str, index: Path) -> Path:
    """The index does not record the folder that its paths start from."""
    file = folder.file("/" + listed.lstrip("/")) or folder.file("data/" + Path(listed).name)
    if file is None:
        raise InputError(f"{index} lists {listed}, which is not in {index.parent}")
    return file


def _stored(file: Path, name: str) -> ndarray:
    with reading(file, "a NumPy archive"), file.open("rb") as content:
        if content.peek(2)[:2] != b"PK":
            raise ValueError("it is of another kind, or pickled, and pickles are never loaded")
        with np.load(content, allow_pickle=False) as archive:
            array = archive[name]
        if array.ndim != 4:
            raise ValueError(f"'{name}' has shape {array.shape}; expected (V, H, W, C)")
        return colour_bytes(array[..., :3], 255, file) if name == "images" else array.round().astype(np.uint8)


def _clevr_fields(
    archives: Sequence[Path], eye: Float[ndarray, "S V 3"], orders: Sequence[DepthOrders]
) -> dict[str, Field]:
    stored = lru_cache(KEPT_ARRAYS)(_stored)
    objects = [{index for view in order for index in view} for order in orders]
    most = 1 + max(max(indices, default=-1) for indices in objects)

    def label(scene: int) -> ndarray:
        """Stored labels are depth ranks within one view."""
        ranks = stored(archives[scene], "masks")[..., 0]
        with reading(archives[scene], "masks that fit its depth_orders"):
            tables = [np.array([-1, *order]) + 1 for order in orders[scene]]
            return np.stack([table[view] for table, view in zip(tables, ranks, strict=True)]).astype(np.uint8)

    def amodal(scene: int) -> ndarray:
        masks = np.moveaxis(stored(archives[scene], "masks")[..., 1 : 1 + most], 3, 1)
        return np.pad((masks > 0) * np.uint8(255), [(0, 0), (0, most - masks.shape[1]), (0, 0), (0, 0)])

    views, height, width, _ = stored(archives[0], "images").shape
    shape = (len(archives), views, height, width)
    pose = facing_origin(eye)
    fields: dict[str, Field] = {
        "image": Computed((*shape, 3), lambda scene: stored(archives[scene], "images")),
        "pose": pose,
        "intrinsics": centred_intrinsics(CLEVR_FOCAL, len(archives), views, (height, width)),
        "viewpoint": viewpoints(torch.from_numpy(pose), "ring").numpy(),
    }
    if all(orders):
        fields["label"] = Computed(shape, label)
        fields["amodal"] = Computed((len(archives), views, most, height, width), amodal)
        fields["count"] = np.array([len(indices) for indices in objects])
    return fields
