"""Tells what the folders of a data set are: scenes, splits, or the layers of one scene."""

import warnings
from pathlib import Path
from typing import NamedTuple

from wholepart.data.readers import bop, colmap, kubric, rig, transforms
from wholepart.data.readers.captures import Capture
from wholepart.data.readers.files import some
from wholepart.data.readers.folder import Folder
from wholepart.data.readers.naming import is_layer_folder, is_photo_folder, without_layer_word
from wholepart.data.readers.photo import Photo
from wholepart.data.readers.pictures import photo_home, photos_in, picture_capture
from wholepart.data.readers.splits import SPELLINGS
from wholepart.errors import DataWarning

MAX_SHARE_WITHOUT_CAMERAS = 0.1  # Among scenes with cameras, a few folders without are previews and the like.


class Found(NamedTuple):
    captures: list[Capture]
    kind: str


def one_capture(folder: Folder) -> Found | None:
    """What a folder holds, if its own files describe its pictures."""
    if files := transforms.transforms_in(folder):
        return Found([transforms.transforms_capture(folder, files)], transforms.KIND)
    if models := colmap.models_in(folder):
        return Found([colmap.colmap_capture(models)], colmap.KIND)
    if files := bop.camera_files_in(folder):
        return Found(bop.bop_captures(folder, files), bop.KIND)
    if kubric.is_kubric(folder):
        return Found([kubric.kubric_capture(folder)], kubric.KIND)
    return None


def is_split(name: str) -> bool:
    """BOP adds the kind of a split's pictures to its name, as in train_pbr."""
    return name.lower().partition("_")[0] in SPELLINGS


def split_folders(folder: Folder) -> dict[str, Path]:
    """The folders of its splits by name, or none if a folder with such a name is only one scene among others."""
    splits = folder.children(lambda path: path.name.lower() in SPELLINGS)
    others = [inner for inner in folder.children(lambda path: path.name.lower() not in SPELLINGS) if _is_scene(inner)]
    # Two folders of pictures that are called train and test are splits, whatever lies beside them.
    could_be_scenes = all(map(_has_cameras, splits)) or (len(splits) == 1 and _is_scene(splits[0]))
    if splits and could_be_scenes and any(_has_cameras(other) == _has_cameras(splits[0]) for other in others):
        return {}

    paths = {inner.path.name: inner.path for inner in splits}
    of_bop = [inner.path for inner in folder.children(lambda path: is_split(path.name)) if _has_bop_scenes(inner)]
    for path in of_bop:
        split = path.name.partition("_")[0]
        paths[path.name] = path
        if sum(other.name.partition("_")[0] == split for other in of_bop) == 1:
            paths.setdefault(split, path)
    return paths


def scenes_or_pictures(folder: Folder) -> Found | None:
    """Its subfolders, each a scene with views; the scenes of its rig; or its own pictures, each a scene."""
    described: list[Found] = []
    plain: list[Folder] = []
    empty: list[str] = []
    for inner in folder.children():
        if found := one_capture(inner):
            described.append(found)
        elif photo_home(inner).pictures:
            plain.append(inner)
        else:
            empty.append(inner.path.name)
    if not described and (captures := _of_rig(folder)):
        return Found(captures, rig.KIND)

    plain = [inner for inner in plain if not _holds_layers(inner, folder)]
    for inner in list(plain):
        if rig.calibration_files_in(inner) and (captures := _of_rig(inner)):
            described.append(Found(captures, rig.KIND))
            plain.remove(inner)
    if not described and not folder.pictures and (images := folder.folder("images")):
        return scenes_or_pictures(images)  # Its neighbours are masks and the like, not other scenes.
    if described and len(plain) <= MAX_SHARE_WITHOUT_CAMERAS * (len(plain) + len(described)):
        plain = []

    scenes = [picture_capture(inner.path.name, inner.path, photos_in(photo_home(inner))) for inner in plain]
    own_photos = [] if described else photos_in(folder)
    if not described and sum(len(scene.shots) for scene in scenes) <= len(own_photos):
        singles = [picture_capture(photo.stem, photo.path, [photo]) for photo in own_photos]
        return Found(singles, "a folder of pictures, each a scene") if singles else None
    if empty:
        message = f"{len(empty)} folders in {folder.path} are not scenes like the others, and were left out"
        warnings.warn(f"{message}: {some(empty)}", DataWarning, stacklevel=2)
    kinds = " and ".join(sorted({found.kind for found in described})) or "pictures"
    return Found([capture for found in described for capture in found.captures] + scenes, f"scene folders of {kinds}")


def _of_rig(folder: Folder) -> list[Capture]:
    """One calibration may serve all the splits."""
    files = rig.calibration_files_in(folder)
    if not files and is_split(folder.path.name):
        files = rig.calibration_files_in(Folder(folder.path.parent))
    return rig.rig_captures(folder, files) if files else []


def _has_cameras(folder: Folder) -> bool:
    return bool(
        transforms.transforms_in(folder)
        or colmap.models_in(folder)
        or bop.camera_files_in(folder)
        or kubric.is_kubric(folder)
    )


def _is_scene(folder: Folder) -> bool:
    return _has_cameras(folder) or (bool(photo_home(folder).pictures) and not is_layer_folder(folder.path.name))


def _has_bop_scenes(folder: Folder) -> bool:
    first = folder.folder(folder.subfolders[0]) if folder.subfolders else None
    return first is not None and bool(bop.camera_files_in(first))


def _holds_layers(inner: Folder, parent: Folder) -> bool:
    """A name such as 'normal' is not enough: there must be photos that these are layers of, or they must be grey."""
    if (scene := without_layer_word(inner.path.name)) and parent.folder(scene):
        return True
    if not is_layer_folder(inner.path.name) or not inner.pictures:
        return False
    if parent.pictures or any(map(is_photo_folder, parent.subfolders)):
        return True
    return len(parent.subfolders) > 1 and not Photo.open(inner.path / inner.pictures[0]).is_colour
