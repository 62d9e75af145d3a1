"""Captures that have no poses: recognising them, and keeping the poses that are found for them."""

import hashlib
import json
import os
import re
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from wholepart.data.provenance import distinct_file_names
from wholepart.data.readers import transforms
from wholepart.data.readers.capture_set import read_captures
from wholepart.data.readers.files import some
from wholepart.data.readers.folder import Folder, own_name
from wholepart.data.readers.leftovers import VIDEOS
from wholepart.data.readers.naming import is_photo_folder
from wholepart.data.readers.photo import Photo
from wholepart.data.readers.scene_folders import scenes_or_pictures
from wholepart.data.scene_set import SceneSet
from wholepart.data.sources import read
from wholepart.errors import DataWarning, InputError
from wholepart.files import Inputs, expanded
from wholepart.folders import ResultFolder, files_in
from wholepart.progress import Progress
from wholepart.sfm.reconstruction import Camera, find_cameras
from wholepart.sfm.video import write_frames

POSES_FILE = "transforms.json"
OWN_KEY = "wholepart"  # in that file, for what other programs do not know
FRAME_FILE = re.compile(r"frames/frame-\d+\.jpg")
LEAST_PHOTOS = 3
MAX_PHOTOS = 1000
LEAST_SHARE = 1 / 3  # of the photos, that must be placed
ADVICE = (
    "take 20 to 60 sharp photos while walking round the table, at most 20 degrees apart, without zooming. Nothing "
    "may move, so use no turntable, and on a plain table lay a newspaper or a patterned cloth under the objects"
)


@dataclass(frozen=True)
class BareCapture:
    """Photos without poses, or else a video."""

    name: str
    origin: Path
    photos: Sequence[Photo] = ()

    @property
    def paths(self) -> list[Path]:
        return [Path(photo.path) for photo in self.photos] or [self.origin.absolute()]

    def posed(self, folder: Path, progress: Progress, *, force: bool = False) -> SceneSet:
        """With the poses that `folder` keeps of these very files. If it has none, they are found and written there."""
        digest = _digest(self.paths)
        if _own_entries(folder / POSES_FILE).get("digest") != digest or not _has_its_files(folder):
            is_others = _own_entries(folder / POSES_FILE).get("digest") not in (None, digest)
            if is_others and not force:
                raise InputError(
                    f"{folder} has the poses of other photos; choose another folder, or pass --force to replace them"
                )
            with ResultFolder(folder, POSES_FILE, _listed_files, True, Inputs(self.paths)).replacing() as empty:
                self._write_poses(empty, digest, progress)
        if unplaced := _own_entries(folder / POSES_FILE).get("unplaced"):
            message = f"{len(unplaced)} photos of {self.origin} could not be placed, and get no masks: {some(unplaced)}"
            warnings.warn(message, DataWarning, stacklevel=2)
        capture = transforms.transforms_capture(Folder(folder), [folder / POSES_FILE])
        return read_captures(str(folder), [replace(capture, name=self.name)], "photos with poses from COLMAP")

    def _write_poses(self, folder: Path, digest: str, progress: Progress) -> None:
        photos = self.photos or [Photo.open(path) for path in write_frames(self.origin, folder / "frames", progress)]
        if not LEAST_PHOTOS <= len(photos) <= MAX_PHOTOS:
            raise InputError(
                f"poses can be found for {LEAST_PHOTOS} to {MAX_PHOTOS:,} photos, but {self.origin} has "
                f"{len(photos):,}; {ADVICE}"
            )
        cameras = find_cameras(photos, progress)
        if len(cameras) < max(LEAST_PHOTOS, LEAST_SHARE * len(photos)):
            raise InputError(
                f"the photos of {self.origin} have too few matches: {len(cameras)} of {len(photos)} could be placed; "
                f"{ADVICE}"
            )
        # A video's frames move with this file. Photos stay where the user has them.
        paths = [photo.path if self.photos else f"frames/{os.path.basename(photo.path)}" for photo in photos]
        unplaced = [os.path.basename(path) for number, path in enumerate(paths) if number not in cameras]
        content = {
            OWN_KEY: {"digest": digest, "unplaced": unplaced, "files": [POSES_FILE, *files_in(folder)]},
            "apply_exif_rotation": True,
            "frames": [_frame(paths[number], photos[number], camera) for number, camera in cameras.items()],
        }
        (folder / POSES_FILE).write_text(json.dumps(content, indent=1) + "\n", "utf-8")


def read_with_bare(data: str) -> SceneSet | list[BareCapture]:
    """As `read`, but a video is a capture, and so is a folder of pictures without cameras."""
    path = expanded(data)
    if videos := _videos_at(path):
        names = distinct_file_names([video.stem for video in videos])
        return [BareCapture(name, video) for name, video in zip(names, videos, strict=True)]
    scenes = read(data)
    home = Path(scenes.name)
    if "pose" in scenes.fields or not scenes.source_paths() or not home.is_dir():
        return scenes
    found = scenes_or_pictures(Folder(home))
    if found is None:
        return scenes
    if scenes.num_views == 1:
        photos = [capture.shots[0].photo for capture in found.captures]
        return [BareCapture(distinct_file_names([own_name(home)])[0], home, photos)]
    is_alone = len(found.captures) == 1 and is_photo_folder(found.captures[0].name)
    names = distinct_file_names([own_name(home)] if is_alone else [capture.name for capture in found.captures])
    return [
        BareCapture(name, Path(capture.origin), [shot.photo for shot in capture.shots])
        for name, capture in zip(names, found.captures, strict=True)
    ]


def _videos_at(path: Path) -> list[Path]:
    """The file itself, or those of a folder that has no pictures but frames that were taken from them."""
    if not path.is_dir():
        return [path] if path.is_file() and VIDEOS.fullmatch(path.name) else []
    folder = Folder(path)
    videos = folder.matching(VIDEOS.pattern)
    others = folder.walk(lambda inner: inner.name != "frames")
    return [] if not videos or any(inner.pictures for inner in others) else videos


def _digest(paths: Sequence[Path]) -> str:
    """Of the files' places and contents."""
    digest = hashlib.sha256()
    for path in paths:
        with path.open("rb") as file:
            digest.update(os.fsencode(os.path.abspath(path)) + hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()


def _frame(path: str, photo: Photo, camera: Camera) -> dict[str, Any]:
    height, width = photo.size
    lens = dict(zip(("fl_x", "fl_y", "cx", "cy"), camera.intrinsics.tolist(), strict=True))
    lens |= {"w": width, "h": height, "k1": camera.radial_distortion}
    return {"file_path": path, **lens, "transform_matrix": camera.pose.tolist()}


def _own_entries(path: Path) -> dict[str, Any]:
    """There are none if the file is missing, or another program's."""
    try:
        return dict(json.loads(path.read_bytes())[OWN_KEY])
    except OSError, ValueError, KeyError, TypeError, RecursionError:
        return {}


def _listed_files(path: Path) -> list[str]:
    names = map(str, _own_entries(path).get("files") or ())
    return [name for name in names if name == POSES_FILE or FRAME_FILE.fullmatch(name)]


def _has_its_files(folder: Path) -> bool:
    return all((folder / name).is_file() for name in _listed_files(folder / POSES_FILE))
