"""Opens what an export holds: the scene, and the photos that it was made from if they are still there."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import torch

from wholepart.data.readers.files import read_json, reading
from wholepart.data.readers.rgbd import read_rgbd
from wholepart.data.scene_set import SceneSet
from wholepart.data.sources import read
from wholepart.errors import InputError
from wholepart.exporters.contents import SAVED_SCENE
from wholepart.exporters.folder import POSES
from wholepart.exporters.index import INDEX, Index
from wholepart.exporters.masks import mask_files
from wholepart.exporters.photos import Photos
from wholepart.scene3d.scene import Scene3D, load_scene

SAME_PLACE = 1e-4  # as a share of a camera's distance from the scene


@dataclass(frozen=True)
class Reopened:
    scene: Scene3D
    photos: SceneSet | None
    """A set of one scene. None if the data has moved or changed, or was never in files."""
    observed: list[int]
    """The views of `photos` that the scene's own cameras are."""
    names: list[str] | None
    """Without `photos`: those of the scene's own cameras, if the export had a mask for each and no others."""
    metres_per_unit: float | None


def exports_in(folder: Path) -> list[Path]:
    """The folder itself if it is one scene's export, else those of its subfolders that are. All have objects."""
    indices = list(folder.glob(INDEX)) or sorted(folder.glob(f"*/{INDEX}"))
    folders = [index.parent for index in indices if index.with_name(SAVED_SCENE).is_file()]
    if not folders and any(index.with_name("overview.png").is_file() for index in indices):
        raise InputError(
            f"{folder} is an export without objects, and {indices[0]} says why. Open the capture itself, or export it "
            "again with --allow-misfit --force"
        )
    return folders


def reopen(folder: Path, device: torch.device | str = "cpu") -> Reopened:
    scene = load_scene(folder / SAVED_SCENE, device)
    if scene.batch_size is not None:
        raise InputError(f"{folder / SAVED_SCENE} holds a batch of scenes, which no export does")
    index = read_json(folder / INDEX)
    with reading(folder / INDEX, "the index of an export"):
        metres_per_unit = float(index["scale"]["metres_per_unit"]) if index["scale"]["known"] else None
        names = [Path(mask).stem for mask in index["masks"]]
    with suppress(InputError, OSError), reading(folder / INDEX, "the index of an export"):
        photos = _photos(folder, index)
        return Reopened(scene, photos, _views_of(scene, photos), None, metres_per_unit)
    return Reopened(scene, None, [], names if len(names) == scene.cameras.num_views else None, metres_per_unit)


def _photos(folder: Path, index: Index) -> SceneSet:
    source = index["source"]
    if "rgbd" in source:
        pair = source["rgbd"]
        photos = read_rgbd(
            source["data"], pair["depth"], pair["intrinsics"], pair["depth_scale"], convention=pair["convention"]
        )
        if photos.rgbd(0) != pair:
            raise InputError("the photo has changed")
    else:
        # Poses that `split` has computed move with the export.
        data = folder / POSES if (folder / POSES).is_dir() else source["data"]
        photos = read(data).subset([source["scene"]])
    if list(mask_files(Photos.of(photos)).values()) != index["masks"]:
        raise InputError("the photos have other names than the masks")
    return photos


def _views_of(scene: Scene3D, photos: SceneSet) -> list[int]:
    own = scene.cameras.to("cpu")
    others = Photos.of(photos).cameras
    assert own.pose is not None
    assert others.pose is not None
    pose = own.pose[own.valid].double()
    distance = (pose[:, :3, 3] - scene.support_point.cpu()).norm(dim=1).median()
    difference = (pose[:, None] - others.pose)[..., :3, :] / torch.tensor([1, 1, 1, distance])
    gap, views = difference.abs().amax((2, 3)).min(1)
    if gap.max() > SAME_PLACE:
        raise InputError("the photos have other cameras than the scene")
    return views.tolist()
