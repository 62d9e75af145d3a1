"""ObSuRF's CLEVR-3D and MultiShapeNet: pictures, masks and depths by scene and view, and an archive of cameras."""

import re
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from jaxtyping import Bool, Float, Int
from numpy import ndarray

from wholepart.data.layout import LAYOUT, Field, PerView
from wholepart.data.provenance import Provenance
from wholepart.data.readers.files import reading
from wholepart.data.readers.folder import Folder
from wholepart.data.readers.layers import load_values
from wholepart.data.readers.optics import CLEVR_FOCAL, along_axis, centred_intrinsics, facing_origin
from wholepart.data.readers.splits import Split
from wholepart.data.scene_set import SceneSet
from wholepart.errors import DataWarning, InputError

METADATA = "metadata.npz"
RELEASE_SCENES = 100_000  # Only a whole release has splits. They go by the scenes' numbers.
CLEVR_SPLITS = {"train": range(70_000), "val": range(70_000, 70_500), "test": range(85_000, 100_000)}
SHAPENET_SPLITS = {"train": range(80_000), "val": range(80_000, 80_500), "test": range(90_000, 100_000)}
DEPTH_UNIT = 1638.4
LAYERS = {"image": ("images", "img"), "label": ("masks", "masks"), "depth": ("depths", "depths")}  # folder and prefix


@dataclass
class Release:
    """The scenes of one split that have any picture."""

    root: Path
    numbers: Int[ndarray, " S"]
    eye: Float[ndarray, "S V 3"]
    valid: Bool[ndarray, "S V"]
    count: Int[ndarray, " S"] | None
    is_shapenet: bool


def is_obsurf(folder: Folder) -> bool:
    return bool(folder.file(METADATA) and folder.folder("images"))


def read_obsurf(folder: Folder, split: Split) -> SceneSet:
    metadata = folder.file(METADATA)
    assert metadata is not None
    with reading(metadata, "ObSuRF's metadata"), np.load(metadata, allow_pickle=False) as archive:
        positions = archive["camera_pos"]
        eye = positions.reshape(len(positions), -1, 3).astype(float)
        kinds = archive.get("shape")
        is_shapenet = "shape_file" in archive.files
    count = (kinds > 0).sum(1) if kinds is not None and kinds.shape[:-1] == eye.shape[:1] else None

    name = str(folder.path)
    wanted = np.arange(len(eye))
    if len(eye) == RELEASE_SCENES:
        splits = SHAPENET_SPLITS if is_shapenet else CLEVR_SPLITS
        chosen = split.choose(splits, folder.path)
        name = f"{folder.path}:{chosen}"
        wanted = np.array(splits[chosen])
    present = _present(folder, eye.shape[:2])
    numbers = wanted[present[wanted].any(1)]
    if not len(numbers):
        raise InputError(f"{name} has no pictures named images/img_SCENE_VIEW.png")
    if missing := np.count_nonzero(~present[wanted]):
        message = f"{missing} pictures that {metadata} lists are missing, and were dropped with their poses"
        warnings.warn(message, DataWarning, stacklevel=2)

    own_count = None if count is None else count[numbers]
    release = Release(folder.path.absolute(), numbers, eye[numbers], present[numbers], own_count, is_shapenet)
    kind = "ObSuRF's MultiShapeNet" if is_shapenet else "ObSuRF's CLEVR-3D"
    return SceneSet(name, partial(_open_fields, release), kind, ReleaseProvenance(release, metadata))


class ReleaseProvenance(Provenance):
    def __init__(self, release: Release, metadata: Path) -> None:
        super().__init__([metadata])
        self.release = release

    def paths(self) -> list[Path]:
        root = Folder(self.release.root)
        homes = filter(None, (root.folder(name) for name, _ in LAYERS.values()))
        return self.files + [home.path / name for home in homes for name in home.pictures]

    def scene_name(self, row: int) -> str:
        return str(self.release.numbers[row])

    def view_names(self, row: int) -> list[str]:
        number = self.release.numbers[row]
        return [f"img_{number}_{view}" if valid else "" for view, valid in enumerate(self.release.valid[row])]


def _present(folder: Folder, shape: tuple[int, ...]) -> Bool[ndarray, "S V"]:
    images = folder.folder("images")
    assert images is not None
    present = np.zeros(shape, bool)
    for name in images.pictures:
        match = re.fullmatch(r"img_(\d+)_(\d+)\.png", name.lower())
        if match and int(match[1]) < shape[0] and int(match[2]) < shape[1]:
            present[int(match[1]), int(match[2])] = True
    if unlisted := len(images.pictures) - np.count_nonzero(present):
        message = f"{unlisted} pictures in {images.path} have no camera in {METADATA}, and were left out"
        warnings.warn(message, DataWarning, stacklevel=2)
    return present


def _open_fields(release: Release) -> dict[str, Field]:
    root = Folder(release.root)
    valid = release.valid

    def stored(name: str, scene: int, view: int) -> ndarray:
        home, prefix = LAYERS[name]
        file = f"{home}/{prefix}_{release.numbers[scene]}_{view}.png"
        if (path := root.file(file)) is None:
            raise InputError(f"{release.root / file} is missing")
        return load_values(path, "RGB" if name == "image" else None)

    height, width, _ = stored("image", 0, int(valid[0].argmax())).shape

    def field(name: str, convert: Callable[[ndarray], ndarray] = np.asarray) -> PerView:
        kind, axes = LAYOUT[name]
        shape = (height, width, 3) if axes.endswith("3") else (height, width)

        def make(scene: int, view: int) -> ndarray:
            with reading(release.root / LAYERS[name][0], "pictures of one size"):
                return convert(stored(name, scene, view)).astype(kind) if valid[scene, view] else np.zeros(shape, kind)

        return PerView((*valid.shape, *shape), make, np.dtype(kind))

    def depth(values: ndarray) -> ndarray:
        """CLEVR-3D's is along the ray, and MultiShapeNet's along the axis."""
        return values / DEPTH_UNIT if release.is_shapenet else along_axis(values / DEPTH_UNIT, CLEVR_FOCAL)

    fields: dict[str, Field] = {
        "image": field("image"),
        "pose": facing_origin(release.eye),
        "intrinsics": centred_intrinsics(CLEVR_FOCAL, len(valid), valid.shape[1], (height, width)),
    }
    if root.folder("masks"):
        fields["label"] = field("label")
    if root.folder("depths"):
        fields["depth"] = field("depth", depth)
    if release.count is not None:
        fields["count"] = release.count
    if not valid.all():
        fields["valid"] = valid
    return fields
