"""Tells from a file or folder which reader it needs."""

import re
import warnings
from pathlib import Path

from wholepart.data.readers import colmap, deepmind, mulmon, obsurf, transforms, uorf, yuan
from wholepart.data.readers.files import SUFFIXES, Folder, read_json
from wholepart.data.readers.shots import Shots, read_shots
from wholepart.data.scene_file import open_hdf5, read_scene_file
from wholepart.data.scene_set import SceneSet
from wholepart.errors import DataWarning, InputError

SPLIT_FOLDERS = {"train", "val", "valid", "validation", "test"}


def read_file(path: Path, split: str) -> SceneSet:
    name = path.name.lower()
    if name.endswith(SUFFIXES):
        return read_shots(str(path), [Shots.of_pictures(path, [path])], "a picture")
    if re.fullmatch(deepmind.PATTERN, name):
        return deepmind.read_tfrecords(str(path), [path])
    if name.endswith(".json"):
        if isinstance(content := read_json(path), dict) and "scenes" in content:
            return mulmon.read_mulmon_clevr(path)
        return read_shots(str(path), [transforms.transforms_shots(Folder(path.parent), [path])], transforms.KIND)
    if re.fullmatch(r"(cameras|images|points3d)\.(bin|txt)|metadata\.npz", name):
        return read_folder(path.parent, split)
    found = open_hdf5(path, ["image", *mulmon.JACO, *yuan.IMAGES])[0]
    if "image" not in found and found.keys() >= set(mulmon.JACO):
        return mulmon.read_mulmon_jaco(path)
    if "image" not in found and found.keys() & set(yuan.IMAGES):
        return yuan.read_yuan(path, split)
    return read_scene_file(path)


def read_folder(path: Path, split: str) -> SceneSet:
    folder, name = Folder(path), str(path)
    if capture := _capture(folder):
        return read_shots(name, [capture[0]], capture[1])
    if obsurf.is_obsurf(folder):
        return obsurf.read_obsurf(folder, split)
    if uorf.is_uorf(folder):
        return read_shots(name, uorf.uorf_shots(folder), uorf.KIND)
    if records := folder.matching(deepmind.PATTERN):
        of_split = [file for file in records if re.search(rf"(^|[-_.]){re.escape(split)}[-_.]", file.name.lower())]
        return deepmind.read_tfrecords(name, of_split or records)
    if indices := folder.matching(r"(clevr_.*_(train|test)\.json|gqn_.*_(train|test)\.h5)"):
        if len(chosen := [file for file in indices if file.stem.lower().endswith(split)] or indices) > 1:
            raise InputError(f"{path} holds several sets; name one, such as {chosen[0]}")
        return read_file(chosen[0], split)
    if files := folder.matching(rf"{re.escape(split)}\.(h5|hdf5)"):
        return read_file(files[0], split)
    if splits := [inner for inner in folder.subfolders if inner.lower() in SPLIT_FOLDERS]:
        if (inner := folder.folder(split)) is None:
            raise InputError(
                f"{path} is divided into splits, but has no {split!r}; name one, such as {path / splits[0]}"
            )
        return read_folder(inner.path, split)
    return _pictures_or_scenes(folder)


def _capture(folder: Folder) -> tuple[Shots, str] | None:
    if files := transforms.transforms_in(folder):
        return transforms.transforms_shots(folder, files), transforms.KIND
    if files := colmap.model_in(folder):
        return colmap.colmap_shots(folder, files), colmap.KIND
    return None


def _pictures_or_scenes(folder: Folder) -> SceneSet:
    """Its own pictures, each a scene; or its subfolders, each a scene with views: whichever are more."""
    path, scenes, kinds, stray = folder.path, [], set(), []
    for name in folder.subfolders:
        inner = Folder(path / name)
        if capture := _capture(inner):
            scenes.append(capture[0])
            kinds.add(capture[1])
        elif pictures := (home := inner.folder("images") or inner.folder("rgb") or inner).pictures:
            scenes.append(Shots.of_pictures(inner.path, [home.path / picture for picture in pictures]))
        else:
            stray.append(name)
    if kinds and 10 * len(plain := [scene for scene in scenes if not scene.has_cameras]) <= len(scenes):
        scenes, stray = [scene for scene in scenes if scene.has_cameras], stray + [Path(s.origin).name for s in plain]
    if not scenes and not folder.pictures:
        raise InputError(f"{path} has no pictures, scene folders, or data in a layout that wholepart knows")
    if not kinds and not folder.pictures and (images := folder.folder("images")) and images.pictures:
        return _pictures_or_scenes(images)  # its neighbours are masks and the like, not other scenes
    if kinds or sum(len(scene.paths) for scene in scenes) > len(folder.pictures):
        if stray:
            message = f"{len(stray)} folders in {path} are not scenes like the others, and were left out: {stray[0]}"
            warnings.warn(message + ", ..." * (len(stray) > 1), DataWarning, stacklevel=2)
        return read_shots(str(path), scenes, f"scene folders of {' and '.join(sorted(kinds)) or 'pictures'}")
    if scenes:
        warnings.warn(f"the pictures in the subfolders of {path} were left out", DataWarning, stacklevel=2)
    singles = [Shots.of_pictures(path / name, [path / name]) for name in folder.pictures]
    return read_shots(str(path), singles, "a folder of pictures, each a scene")
