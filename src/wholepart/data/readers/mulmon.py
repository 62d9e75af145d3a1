"""MulMON's release: CLEVR as a JSON index of NumPy archives, and Jaco as HDF5."""

import zlib
from functools import lru_cache, partial
from pathlib import Path
from zipfile import BadZipFile

import numpy as np
import torch

from wholepart.cameras import viewpoints
from wholepart.data.layout import Computed, Field
from wholepart.data.readers.files import Folder, read_json, reading
from wholepart.data.readers.optics import clevr_intrinsics, facing_origin
from wholepart.data.scene_file import open_hdf5
from wholepart.data.scene_set import SceneSet
from wholepart.errors import InputError

JACO = ("images", "viewpoints")


def read_mulmon_clevr(path: Path) -> SceneSet:
    return SceneSet(str(path), partial(_clevr_fields, path.absolute()), "MulMON's CLEVR")


def read_mulmon_jaco(path: Path) -> SceneSet:
    return SceneSet(str(path), partial(_jaco_fields, path.absolute()), "MulMON's Jaco")


def _jaco_fields(path: Path) -> dict[str, Field]:
    """The order of a viewpoint's numbers is not documented, so they give no pose."""
    images, viewpoint = open_hdf5(path, JACO)[0].values()
    if images.dtype.kind != "f" or not images.shape:
        return {"image": images, "viewpoint": viewpoint}
    return {"image": Computed(images.shape, lambda scene: _bytes(images[scene], 1, path)), "viewpoint": viewpoint}


def _bytes(image: np.ndarray, white: int, path: Path) -> np.ndarray:
    if not (image.min() >= 0 and image.max() <= 1.001 * white):
        raise InputError(f"{path} has colours outside 0 to {white}")
    return (image * (255 / white)).round().astype(np.uint8)


def _clevr_fields(path: Path) -> dict[str, Field]:
    folder = Folder(path.parent)
    with reading(path, "MulMON's index"):
        scenes = read_json(path)["scenes"]
        eye = np.array([scene["camera"]["location"] for scene in scenes], float).reshape(len(scenes), -1, 3)
        orders = [scene.get("depth_orders") for scene in scenes]
        most = max((max(order, default=-1) + 1 for views in orders for order in views or ()), default=0)
        files = [folder.file("/" + scene["data_path"].lstrip("/")) for scene in scenes]  # its root is not recorded
        files = [
            file or folder.file("data/" + Path(s["data_path"]).name) for file, s in zip(files, scenes, strict=True)
        ]
    if None in files:
        raise InputError(f"{path} lists {scenes[files.index(None)]['data_path']}, which is not in {path.parent}")

    @lru_cache(64)
    def stored(name: str, scene: int) -> np.ndarray:
        file = files[scene]
        assert file is not None
        with reading(file, "a NumPy archive"), file.open("rb") as content:
            if content.peek(2)[:2] != b"PK":
                raise ValueError("it is of another kind, or pickled, and pickles are never loaded")
            try:
                with np.load(content, allow_pickle=False) as archive:
                    array = archive[name]
            except (BadZipFile, zlib.error) as error:
                raise ValueError(f"it is truncated or damaged ({error})") from error
            if array.ndim != 4:
                raise ValueError(f"'{name}' has shape {array.shape}; expected (V, H, W, C)")
            return _bytes(array[..., :3], 255, file) if name == "images" else array.round().astype(np.uint8)

    def label(scene: int) -> np.ndarray:
        """Stored labels are depth ranks within one view."""
        ranks = stored("masks", scene)[..., 0]
        with reading(files[scene] or path, "masks that fit its depth_orders"):
            tables = [np.array([-1, *order]) + 1 for order in orders[scene]]
            return np.stack([table[view] for table, view in zip(tables, ranks, strict=True)]).astype(np.uint8)

    def amodal(scene: int) -> np.ndarray:
        masks = 255 * (np.moveaxis(stored("masks", scene)[..., 1 : 1 + most], 3, 1) > 0).astype(np.uint8)
        return np.pad(masks, [(0, 0), (0, most - masks.shape[1]), (0, 0), (0, 0)])

    shape, pose = (len(scenes), *stored("images", 0).shape[:3]), facing_origin(eye)
    fields: dict[str, Field] = {"image": Computed((*shape, 3), partial(stored, "images")), "pose": pose}
    fields |= {"intrinsics": clevr_intrinsics(*shape), "viewpoint": viewpoints(torch.from_numpy(pose), "ring").numpy()}
    if all(orders):
        fields |= {"label": Computed(shape, label), "amodal": Computed((*shape[:2], most, *shape[2:]), amodal)}
        fields["count"] = np.array([len({k for order in views for k in order}) for views in orders])
    return fields
