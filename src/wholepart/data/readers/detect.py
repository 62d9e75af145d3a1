"""Tells from a file or folder which reader it needs."""

import re
from pathlib import Path

from wholepart.data.hdf5 import open_arrays
from wholepart.data.readers import bop, deepmind, mulmon, obsurf, rig, scene_folders, transforms, uorf, yuan
from wholepart.data.readers.capture_set import read_captures
from wholepart.data.readers.files import SUFFIXES, read_json
from wholepart.data.readers.folder import Folder
from wholepart.data.readers.leftovers import unreadable_pictures, warn_of_leftovers
from wholepart.data.readers.photo import Photo
from wholepart.data.readers.pictures import picture_capture
from wholepart.data.readers.scene_folders import Found
from wholepart.data.readers.splits import SPELLINGS, Split
from wholepart.data.scene_file import read_scene_file
from wholepart.data.scene_set import SceneSet
from wholepart.errors import InputError

SPLIT_FILE = rf"({'|'.join(SPELLINGS)})\.(h5|hdf5)"
MULMON_INDEX = r"clevr_.*_(train|test)\.json|gqn_.*_(train|test)\.h5"


class NoDataError(InputError):
    """A folder holds nothing that any reader knows."""


def read_file(path: Path, split: Split) -> SceneSet:
    name = path.name.lower()
    if name.endswith(SUFFIXES):
        return read_captures(str(path), [picture_capture(path.stem, path, [Photo.open(path).upright()])], "a picture")
    if re.fullmatch(deepmind.PATTERN, name):
        return deepmind.read_tfrecords(str(path), [path])
    if re.fullmatch(r"(cameras|images|points3d)\.(bin|txt)|metadata\.(npz|json)", name):
        return read_folder(path.parent, split)
    if name.endswith(rig.SUFFIXES):
        return _read_description(path)
    if unreadable_pictures([name]):
        raise InputError(f"{path} is a kind of picture or video that cannot be read as data; save it as PNG or JPEG")
    found = open_arrays(path, ["image", *mulmon.JACO, *yuan.IMAGES])
    if "image" not in found and found.keys() >= set(mulmon.JACO):
        return mulmon.read_mulmon_jaco(path)
    if "image" not in found and found.keys() & set(yuan.IMAGES):
        return yuan.read_yuan(path, split)
    return read_scene_file(path)


def read_folder(path: Path, split: Split) -> SceneSet:
    folder = Folder(path)
    if found := scene_folders.one_capture(folder):
        return _read_found(path, found, folder)
    if obsurf.is_obsurf(folder):
        return obsurf.read_obsurf(folder, split)
    if uorf.is_uorf(folder):
        return _read_found(path, Found(uorf.uorf_captures(folder), uorf.KIND), folder)
    if records := folder.matching(deepmind.PATTERN):
        return deepmind.read_tfrecord_folder(path, records, split)
    if indices := folder.matching(MULMON_INDEX):
        return read_file(_mulmon_index(path, indices, split), split)
    if files := {file.stem: file for file in folder.matching(SPLIT_FILE)}:
        return read_file(files[split.choose(files, path)], split)
    if splits := scene_folders.split_folders(folder):
        chosen = splits[split.choose(splits, path)]
        scenes = read_folder(chosen, Split(split.name))
        warn_of_leftovers(
            folder, [], skipped=[path / name for name in folder.subfolders if scene_folders.is_split(name)]
        )
        return scenes
    if found := scene_folders.scenes_or_pictures(folder):
        return _read_found(path, found, folder)
    raise NoDataError(_why_no_data(folder))


def _read_description(path: Path) -> SceneSet:
    """A JSON, YAML or XML file that describes the pictures about it."""
    folder = Folder(path.parent)
    if re.fullmatch(bop.CAMERA_FILE, path.name, re.IGNORECASE):
        return _read_found(path, Found(bop.bop_captures(folder, [path]), bop.KIND), None)
    content = read_json(path) if path.suffix.lower() == ".json" else None
    keys = {key.lower() for key in content} if isinstance(content, dict) else set()
    if "scenes" in keys:
        return mulmon.read_mulmon_clevr(path)
    if "frames" not in keys and (captures := rig.rig_captures(folder, [path])):
        return _read_found(path, Found(captures, rig.KIND), folder)
    if path.suffix.lower() != ".json":
        raise InputError(f"{path} holds no camera matrix, or only one, and no depth maps lie beside it")
    return _read_found(path, Found([transforms.transforms_capture(folder, [path])], transforms.KIND), None)


def _read_found(path: Path, found: Found, searched: Folder | None) -> SceneSet:
    scenes = read_captures(str(path), found.captures, found.kind)
    warn_of_leftovers(searched, found.captures)
    return scenes


def _mulmon_index(folder: Path, indices: list[Path], split: Split) -> Path:
    splits = [file.stem.rpartition("_")[2].lower() for file in indices]
    wanted = split.choose(splits, folder, only_one_will_do=True)
    chosen = [file for file, own in zip(indices, splits, strict=True) if own == wanted]
    if len(chosen) > 1:
        raise InputError(f"{folder} holds several sets; name one, such as {chosen[0]}")
    return chosen[0]


def _why_no_data(folder: Folder) -> str:
    message = f"{folder.path} has no pictures, scene folders, or data in a layout that wholepart knows"
    if files := folder.matching(r".*\.(h5|hdf5)"):
        return f"{message}; to read one of its files, name it, as in {files[0]}"
    if others := unreadable_pictures([name for inner in folder.walk() for name in inner.names]):
        return f"{message}; files such as {others[0]} cannot be read, so save them as PNG or JPEG"
    return message
