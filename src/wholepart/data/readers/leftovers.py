"""Saying which pictures of a user's folder were not read. It is done here for every layout, so that none can forget."""

import os
import re
import warnings
from collections import defaultdict
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path

from wholepart.data.readers.captures import Capture
from wholepart.data.readers.files import SUFFIXES, opened, some
from wholepart.data.readers.folder import Folder
from wholepart.data.readers.layers import ObjectMasks
from wholepart.data.readers.naming import is_layer_folder, names_a_layer
from wholepart.errors import DataWarning, InputError

UNKNOWN_PICTURES = re.compile(
    r".*\.(exr|hdr|pfm|pbm|pnm|pam|tga|dds|psd|svg|jp2|j2k|jxl|jpe|mpo|hif|qoi|pcx|ico|xcf|dpx|dcm"
    r"|raw|dng|cr2|cr3|crw|nef|nrw|arw|orf|raf|rw2|pef|srw)",
    re.IGNORECASE,
)
VIDEOS = re.compile(r".*\.(mp4|m4v|mov|avi|mkv|webm|mpg|mpeg|mts)", re.IGNORECASE)
CAMERA_FILES = re.compile(
    r".*(camera|calib|stereo|\brig|_rig|intri|extri|pose|transforms|trajectory).*\.(json|ya?ml|xml|txt|csv|npy|npz|mat|bin|pkl)",
    re.IGNORECASE,
)
# Where nerfstudio and COLMAP keep the same photos again: reduced, or before and after undistortion.
COPY_FOLDER = re.compile(r"(images|masks|depths?)_\d+|images|input", re.IGNORECASE)

UNKNOWN = "pictures are of a kind that wholepart cannot read; save them as PNG or JPEG"
UNNAMED = "pictures have no suffix such as .jpg, and were left out"
VIDEO = "videos were left out"
BROKEN = "links lead nowhere, and were left out"
LAYER = "files look like masks, depth maps or other layers that this layout has no place for, and were left out"
CAMERA = "files may hold cameras, but in no layout that wholepart knows, so the pictures were read without any"
STRAY = "pictures belong to no scene or have no pose, and were left out"


def warn_of_leftovers(root: Folder | None, captures: Sequence[Capture], skipped: Collection[Path] = ()) -> None:
    """Searches `root` but for the folders `skipped`, and any folder elsewhere that a photo was taken from."""
    used = _used_files(captures)
    used_stems = {os.path.splitext(os.path.basename(path))[0] for path in used}
    excluded = {*map(os.path.abspath, skipped), *_mask_folders(captures)}
    searched = root.walk(lambda path: os.path.abspath(path) not in excluded) if root else ()
    # The pictures beside BOP's meshes are their textures.
    folders = {os.path.abspath(folder.path): folder for folder in searched if not folder.file("models_info.json")}
    homes = {os.path.dirname(os.path.abspath(shot.photo.path)) for capture in captures for shot in capture.shots}
    folders |= {home: Folder(Path(home)) for home in sorted(homes - folders.keys())}
    lacks_cameras = bool(captures) and not captures[0].has_cameras

    left: dict[str, list[Path]] = defaultdict(list)
    for place, folder in folders.items():
        holds_copies = place not in homes and COPY_FOLDER.fullmatch(os.path.basename(place))
        left[BROKEN] += [folder.path / name for name in folder.broken_links]
        for name in folder.names:
            if os.path.join(place, name) in used or (holds_copies and os.path.splitext(name)[0] in used_stems):
                continue
            if reason := _reason(name, os.path.basename(place), lacks_cameras) or _unnamed(folder.path / name):
                left[reason].append(folder.path / name)
    for reason, paths in left.items():
        if paths:
            warnings.warn(f"{len(paths)} {reason}: {some(_one_of_each_kind_first(paths))}", DataWarning, stacklevel=2)


def unreadable_pictures(names: Sequence[str]) -> list[str]:
    return [name for name in names if UNKNOWN_PICTURES.fullmatch(name) or VIDEOS.fullmatch(name)]


def _reason(name: str, folder_name: str, lacks_cameras: bool) -> str | None:
    is_picture = name.lower().endswith(SUFFIXES)
    is_unknown = UNKNOWN_PICTURES.fullmatch(name)
    is_array = name.lower().endswith((".npy", ".npz"))
    if (is_picture or is_unknown or is_array) and (names_a_layer(name) or is_layer_folder(folder_name)):
        return LAYER
    if is_picture:
        return STRAY
    if is_unknown:
        return UNKNOWN
    if VIDEOS.fullmatch(name):
        return VIDEO
    return CAMERA if lacks_cameras and CAMERA_FILES.fullmatch(name) else None


def _unnamed(path: Path) -> str | None:
    """A picture that has lost its suffix, as downloads do."""
    if path.suffix:
        return None
    with suppress(InputError), opened(path):
        return UNNAMED
    return None


def _used_files(captures: Sequence[Capture]) -> set[str]:
    """But for masks of single objects, of which there may be millions."""
    used = {os.path.abspath(file) for capture in captures for file in capture.files}
    for shot in (shot for capture in captures for shot in capture.shots):
        paths = (shot.photo.path, shot.depth and shot.depth.path, shot.usable_mask, shot.labels)
        used.update(os.path.abspath(path) for path in paths if isinstance(path, str))
    return used


def _mask_folders(captures: Sequence[Capture]) -> set[str]:
    layers = (masks for capture in captures for shot in capture.shots for masks in (shot.labels, shot.complete_masks))
    folders = {os.path.dirname(masks.start) for masks in layers if isinstance(masks, ObjectMasks)}
    return {os.path.abspath(folder) for folder in folders}


def _one_of_each_kind_first(paths: Sequence[Path]) -> list[Path]:
    """So that the few that a message shows are not all from one numbered series."""
    firsts = {re.sub(r"\d+", "", str(path)): path for path in reversed(paths)}
    chosen = set(firsts.values())
    return sorted(paths, key=lambda path: path not in chosen)
