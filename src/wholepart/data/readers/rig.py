"""A fixed rig: one OpenCV calibration for all scenes, and pictures whose paths name their camera.

What is left of a path without the camera names the scene. So cam0/7.png, 7/cam0.png and 7_cam0.png are the same.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Literal

from wholepart.data.readers.calibration import CAMERA_WORDS, CalibratedCamera, Calibration, Name, read_calibration
from wholepart.data.readers.captures import Capture, Shot
from wholepart.data.readers.files import some
from wholepart.data.readers.folder import Folder, natural, own_name
from wholepart.data.readers.layers import DEPTH_SUFFIXES, DepthFile, is_label_map, load_values, read_mask
from wholepart.data.readers.naming import (
    CONTENT_WORDS,
    DEPTH_WORDS,
    LABEL_WORDS,
    LAYER_WORDS,
    MASK_WORDS,
    plain,
    written_words,
)
from wholepart.data.readers.photo import Photo
from wholepart.errors import InputError

KIND = "a fixed rig"
SUFFIXES = (".yml", ".yaml", ".xml", ".json")
CALIBRATION_NAME = re.compile(r"calib|cam|intri|extri|stereo|\brig|_rig", re.IGNORECASE)
OPENCV_MARK = re.compile(rb"opencv-matrix|opencv_storage")
HEAD_BYTES = 4096
SIDES = (("left",), ("right",))
LEAST_USABLE = 0.5  # A mask that is mostly black outlines the objects, and not the pixels that show the scene.

Role = Literal["photo", "depth", "mask", "label"]


@dataclass(frozen=True)
class File:
    """A picture, and the words of its path below the rig's folder that do not describe its content."""

    path: Path
    role: Role
    written: tuple[str, ...]
    words: Name
    stem_length: int


Finding = tuple[Name, slice]  # the camera as a path names it, and which of the path's words do so
Finder = Callable[[File], Finding | None]


def calibration_files_in(folder: Folder) -> list[Path]:
    """Those that OpenCV wrote, or whose names say that they may describe cameras."""
    candidates = [folder.path / name for name in folder.names if name.lower().endswith(SUFFIXES)]
    return [file for file in candidates if CALIBRATION_NAME.search(file.name) or _is_opencvs(file)]


def rig_captures(folder: Folder, files: Sequence[Path]) -> list[Capture]:
    """No captures if the files hold no cameras, or only the lens of one that may have moved about a scene."""
    calibration = read_calibration(files)
    if not calibration.cameras:
        return []
    pictures = _pictures(folder)
    if len(calibration.cameras) > 1:
        finder, cameras = _naming(pictures, calibration, files[0])
    elif any(file.role == "depth" for file in pictures):  # With its depth, each photo can stand as a scene.
        finder = _the_only_camera
        cameras = {(): next(iter(calibration.cameras))}
    else:
        return []

    scenes: dict[Name, dict[tuple[Name, Role], File]] = defaultdict(dict)
    names: dict[Name, str] = {}
    for file in pictures:
        if (finding := finder(file)) and finding[0] in cameras:
            span = finding[1]
            scene = file.words[: span.start] + file.words[span.stop :]
            scenes[scene].setdefault((cameras[finding[0]], file.role), file)
            names.setdefault(scene, "-".join(file.written[: span.start] + file.written[span.stop :]))

    captures = []
    pictured = (scene for scene, files in scenes.items() if any(role == "photo" for _, role in files))
    for scene in sorted(pictured, key=lambda scene: natural(names[scene])):
        capture = Capture(names[scene] or own_name(folder.path), str(files[0]), [], files, has_sure_depth_unit=False)
        capture.metres_per_unit = calibration.metres_per_unit
        for name, camera in calibration.cameras.items():
            if photo := scenes[scene].get((name, "photo")):
                depth, label = (scenes[scene].get((name, role)) for role in ("depth", "label"))
                # A mask that names a camera and no scene holds for all scenes.
                mask = scenes[scene].get((name, "mask")) or scenes.get((), {}).get((name, "mask"))
                shot = _shot(camera, photo.path, depth.path if depth else None, calibration)
                capture.shots.append(replace(shot, usable_mask=_place(mask), labels=_place(label)))
            else:
                capture.missing = [*capture.missing, f"camera {' '.join(name)} of {capture.name}"]
        captures.append(capture)
    return captures


def calibrated_shot(camera: CalibratedCamera, path: Path, depth: DepthFile | None) -> Shot:
    photo = Photo.open(path)
    if camera.size is None:
        return Shot(photo.centred_on(camera.lens.cx, camera.lens.cy), camera.lens, camera.pose, depth)
    photo = photo.fitting(camera.size)
    return Shot(photo, camera.lens.rescaled(camera.size, photo.size), camera.pose, depth)


def _shot(camera: CalibratedCamera, photo: Path, depth: Path | None, calibration: Calibration) -> Shot:
    if depth is None:
        return calibrated_shot(camera, photo, None)
    depth_file = DepthFile(str(depth.absolute()), calibration.depth_scale)
    if calibration.depth_scale is None and calibration.metres_per_unit not in (None, 1):
        depth_file = DepthFile(depth_file.path, depth_file.applied_scale() / (calibration.metres_per_unit or 1))
    return calibrated_shot(camera, photo, depth_file)


def _is_opencvs(file: Path) -> bool:
    with file.open("rb") as content:
        return bool(OPENCV_MARK.search(content.read(HEAD_BYTES)))


def _pictures(folder: Folder) -> list[File]:
    """Photos, and the layers that can be told for what they are."""
    files = []
    for inner in folder.walk():
        parts = [word for part in inner.path.relative_to(folder.path).parts for word in written_words(part)]
        for path in (inner.path / name for name in inner.names if name.lower().endswith(DEPTH_SUFFIXES)):
            stem = written_words(path.stem)
            layers = LAYER_WORDS.intersection(map(plain, parts + stem))
            if role := _role(layers, path):
                written = tuple(word for word in parts + stem if plain(word) not in CONTENT_WORDS)
                stem_length = sum(plain(word) not in CONTENT_WORDS for word in stem)
                files.append(File(path, role, written, tuple(map(plain, written)), stem_length))
    # The first of each kind stands for all, since a rig may have millions.
    mask, label = (next((file for file in files if file.role == role), None) for role in ("mask", "label"))
    is_left_out = {
        "mask": mask is not None and read_mask(str(mask.path)).mean() < LEAST_USABLE,
        "label": label is not None and not is_label_map(load_values(label.path)),
    }
    return [file for file in files if not is_left_out.get(file.role)]


def _role(layers: frozenset[str], path: Path) -> Role | None:
    """By the words for layers in a file's path. An instance mask is a map of labels."""
    if layers and layers <= DEPTH_WORDS:
        return "depth"
    if layers & LABEL_WORDS and layers <= LABEL_WORDS | MASK_WORDS:
        return "label"
    if path.suffix.lower() == ".npy" or not layers <= MASK_WORDS:
        return None
    return "mask" if layers else "photo"


def _place(file: File | None) -> str | None:
    return None if file is None else str(file.path.absolute())


def _naming(pictures: Sequence[File], calibration: Calibration, file: Path) -> tuple[Finder, dict[Name, Name]]:
    """How the paths name their cameras, and for each name that they use, the camera in the calibration."""
    names = list(calibration.cameras)
    photos = [picture for picture in pictures if picture.role == "photo"]
    is_numbered = all(name in (("l",), ("r",)) or "".join(name).isdigit() for name in names)

    def used_by(finder: Finder) -> list[Name]:
        found = {finding[0] for finding in map(finder, photos) if finding}
        return sorted(found, key=lambda name: natural(" ".join(name)))

    for finders in ([partial(_by_name, names)], [_by_camera_number], [_by_side], [_by_folder_number, _by_file_number]):
        usage = [(finder, used_by(finder)) for finder in finders]
        by_name = [(finder, used) for finder, used in usage if len(used) > 1 and set(used) <= set(names)]
        by_order = [(finder, used) for finder, used in usage if is_numbered and len(used) == len(names)]
        fitting = [pair for pair in by_name if len(pair[1]) == len(names)] or by_name or by_order
        if len(fitting) > 1:
            raise InputError(
                f"the pictures beside {file} have numbers both for folders and for files, and either could be the "
                "cameras'; write cam before the cameras' numbers, as in cam0"
            )
        if fitting:
            finder, used = fitting[0]
            return finder, dict(zip(used, used if by_name else names, strict=True))
    raise InputError(
        f"{file} has the cameras {some([' '.join(name) for name in names])}, but no pictures beside it are named "
        "after them; lay them out as cam0/SCENE.png or as SCENE/cam0.png"
    )


def _the_only_camera(file: File) -> Finding:
    return (), slice(0, 0)


def _by_name(names: Sequence[Name], file: File) -> Finding | None:
    """Names with a letter in them. The longest wins, so that front_left is not taken for left."""
    for name in sorted(names, key=len, reverse=True):
        for start in range(len(file.words)):
            if file.words[start : start + len(name)] == name and not "".join(name).isdigit():
                is_marked = start > 0 and file.words[start - 1] in CAMERA_WORDS
                return name, slice(start - is_marked, start + len(name))
    return None


def _by_camera_number(file: File) -> Finding | None:
    for start, (word, number) in enumerate(zip(file.words, file.words[1:], strict=False)):
        if word in CAMERA_WORDS | {"view"} and number.isdigit():
            return (number,), slice(start, start + 2)
    return None


def _by_side(file: File) -> Finding | None:
    return _by_name(SIDES, file)


def _by_folder_number(file: File) -> Finding | None:
    last = len(file.words) - file.stem_length - 1
    return ((file.words[last],), slice(last, last + 1)) if last >= 0 and file.words[last].isdigit() else None


def _by_file_number(file: File) -> Finding | None:
    last = len(file.words) - 1
    return (
        ((file.words[last],), slice(last, last + 1)) if file.stem_length == 1 and file.words[last].isdigit() else None
    )
