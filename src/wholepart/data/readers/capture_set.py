"""Captures as a `SceneSet`."""

import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from jaxtyping import Shaped
from numpy import ndarray

from wholepart.data.layout import LAYOUT, MAX_VIEWS, Field, PerView
from wholepart.data.provenance import Provenance, distinct_file_names
from wholepart.data.readers.captures import Capture, Shot
from wholepart.data.readers.depth_units import reconcile_depth_unit
from wholepart.data.readers.files import some
from wholepart.data.scene_set import SceneSet
from wholepart.data.window import Size, Window
from wholepart.errors import DataWarning, InputError
from wholepart.poses import needs_float64


def read_captures(name: str, captures: Sequence[Capture], kind: str) -> SceneSet:
    """Scenes share a size, so photos of another than the commonest are scaled to fit it, and padded."""
    captures = _with_photos(name, captures)
    for capture in captures:
        if capture.has_cameras != captures[0].has_cameras:
            raise InputError(
                f"of {captures[0].origin} and {capture.origin}, only one has cameras; move one kind elsewhere"
            )
        if len(capture.shots) > MAX_VIEWS:
            raise InputError(f"{capture.origin} has {len(capture.shots)} views, past the limit of {MAX_VIEWS:,}")
    reconcile_depth_unit(captures)
    _warn_of_oddities(captures)

    shots = list(_shots(captures))
    layers = {
        "depth": any(shot.depth for shot in shots),
        "masks": any(shot.usable_mask for shot in shots) or all(shot.labels for shot in shots),
    }
    if any(layers.values()):
        kind = f"{kind}, with {' and '.join(layer for layer in layers if layers[layer])}"
    size = _common_size(shots)
    return SceneSet(name, partial(_open_fields, captures, size), kind, CaptureProvenance(captures))


class CaptureProvenance(Provenance):
    def __init__(self, captures: Sequence[Capture]) -> None:
        units = {capture.metres_per_unit for capture in captures}
        super().__init__(metres_per_unit=units.pop() if len(units) == 1 else None)
        self.captures = captures

    def paths(self) -> list[Path]:
        return [Path(path) for path in dict.fromkeys(path for capture in self.captures for path in capture.paths())]

    def origin(self, row: int) -> str:
        return self.captures[row].origin

    def scene_name(self, row: int) -> str | None:
        return self._scene_names[row] or None

    def rgbd(self, row: int) -> dict[str, Any] | None:
        return self.captures[row].rgbd

    def view_names(self, row: int) -> list[str]:
        """Photos that share a name, as those of a rig's cameras do, are told apart by the folders that they are in."""
        photos = [shot.photo for shot in self.captures[row].shots]
        names = [photo.stem for photo in photos]
        if len({name.casefold() for name in names}) < len(names):
            folders = [Path(photo.path).parent.parts for photo in photos]
            shared = set.intersection(*map(set, folders))
            own_folders = ([part for part in folder if part not in shared] for folder in folders)
            names = ["-".join([*folder, name]) for folder, name in zip(own_folders, names, strict=True)]
        return distinct_file_names(names)

    def to_photo(
        self, row: int, view: int, values: Shaped[ndarray, "h w"], window: Window, size: Size
    ) -> Shaped[ndarray, "H W"]:
        shot = self.captures[row].shots[view]
        as_read = shot.warp(shot.placed_in(size).then(window)).to_photo(values)
        return np.ascontiguousarray(shot.photo.turn.undone(as_read))

    @cached_property
    def _scene_names(self) -> list[str]:
        return distinct_file_names([capture.name for capture in self.captures])


def _shots(captures: Sequence[Capture]) -> Iterator[Shot]:
    return (shot for capture in captures for shot in capture.shots)


def _warn(message: str) -> None:
    warnings.warn(message, DataWarning, stacklevel=3)


def _with_photos(name: str, captures: Sequence[Capture]) -> list[Capture]:
    missing = [f"{view} in {capture.origin}" for capture in captures for view in capture.missing]
    if missing:
        _warn(f"{len(missing)} listed pictures are missing, and were dropped with their poses: {some(missing)}")
    kept = [capture for capture in captures if capture.shots]
    if not kept:
        raise InputError(f"none of the pictures that {name} lists was found: {some(missing) or 'it lists none'}")
    if empty := [capture.origin for capture in captures if not capture.shots and not capture.missing]:
        _warn(f"{len(empty)} scenes list no pictures, and were left out: {some(empty)}")
    return kept


def _warn_of_oddities(captures: Sequence[Capture]) -> None:
    shots = list(_shots(captures))
    if films := [shot.photo.path for shot in shots if shot.photo.has_more_frames]:
        _warn(f"{len(films)} pictures have several frames, of which only the first is read: {some(films)}")
    unlabelled = [shot.photo.path for shot in shots if shot.labels is None]
    if 0 < len(unlabelled) < len(shots):
        _warn(f"no object masks are read, since {len(unlabelled)} pictures have none: {some(unlabelled)}")
    if off_centre := [shot.photo.path for shot in shots if _has_centre_outside(shot)]:
        _warn(
            f"the principal point lies outside {len(off_centre)} pictures, so their intrinsics are probably for "
            f"another size; state that size beside them: {some(off_centre)}"
        )


def _has_centre_outside(shot: Shot) -> bool:
    height, width = shot.photo.size
    return shot.lens is not None and not (1 < shot.lens.cx < width - 1 and 1 < shot.lens.cy < height - 1)


def _common_size(shots: Sequence[Shot]) -> Size:
    size, usual = Counter(shot.photo.size for shot in shots).most_common(1)[0]
    if usual < len(shots):
        _warn(f"{len(shots) - usual} of the {len(shots)} pictures were scaled and padded to {size[1]}x{size[0]}")
    return size


def _open_fields(captures: Sequence[Capture], size: Size) -> dict[str, Field]:
    lengths = np.array([len(capture.shots) for capture in captures])
    valid = np.arange(lengths.max()) < lengths[:, None]
    shots = list(_shots(captures))

    def field(name: str, read: Callable[[Shot, Window], ndarray], objects: tuple[int, ...] = ()) -> PerView:
        kind = LAYOUT[name][0]
        channels = (3,) if name == "image" else ()

        def in_window(window: Window, scene: int, view: int) -> ndarray:
            if not valid[scene, view]:
                return np.zeros((*objects, *window.size, *channels), kind)
            shot = captures[scene].shots[view]
            return read(shot, shot.placed_in(size).then(window))

        shape = (*valid.shape, *objects, *size, *channels)
        return PerView(shape, partial(in_window, Window.whole(size)), np.dtype(kind), in_window)

    fields: dict[str, Field] = {"image": field("image", Shot.read_image)}
    if captures[0].has_cameras:
        fields |= _camera_fields(shots, valid, size)
    if not valid.all():
        fields["valid"] = valid
    if any(shot.depth for shot in shots):
        fields["depth"] = field("depth", Shot.read_depth)
    if any(shot.usable_mask for shot in shots) or _has_padding(shots, size):
        fields["ignore"] = field("ignore", Shot.read_ignore)
    if all(shot.labels for shot in shots):
        fields["label"] = field("label", Shot.read_label)

    counts = [capture.count for capture in captures if capture.count is not None]
    if len(counts) == len(captures):
        objects = max(1, *counts)
        fields["count"] = np.array(counts)
        if all(shot.complete_masks for shot in shots):
            fields["amodal"] = field("amodal", partial(Shot.read_amodal, objects=objects), (objects,))
        if all(capture.position is not None for capture in captures):
            fields["position"] = _positions(captures, objects)
    return fields


def _camera_fields(shots: Sequence[Shot], valid: ndarray, size: Size) -> dict[str, Field]:
    pose = np.zeros((*valid.shape, 4, 4))
    pose[valid] = [shot.pose for shot in shots]
    intrinsics = np.zeros((*valid.shape, 4), np.float32)
    with np.errstate(over="ignore"):  # What float32 cannot hold is named later, as infinite.
        intrinsics[valid] = [_intrinsics(shot, size) for shot in shots]
        is_far = needs_float64(torch.from_numpy(pose[..., :3, 3]), torch.from_numpy(valid))
        is_scaled = (pose[valid][:, 3, 3] != 1).any()  # How far that is shows only once the set has undone the scale.
        return {"pose": pose if is_far or is_scaled else pose.astype(np.float32), "intrinsics": intrinsics}


def _intrinsics(shot: Shot, size: Size) -> Sequence[float]:
    assert shot.lens is not None
    if shot.photo.size == size:
        return shot.lens.intrinsics
    return shot.placed_in(size).intrinsics(np.array(shot.lens.intrinsics)).tolist()


def _has_padding(shots: Sequence[Shot], size: Size) -> bool:
    """Shots with the same lens and size have the same padding, so one of each kind is looked at."""
    kinds = {(shot.lens if shot.lens and shot.lens.distortion else None, shot.photo.size): shot for shot in shots}
    return any(shot.warp(shot.placed_in(size)).has_padding() for shot in kinds.values())


def _positions(captures: Sequence[Capture], objects: int) -> ndarray:
    position = np.full((len(captures), objects, 3), np.nan)
    for row, capture in zip(position, captures, strict=True):
        row[: capture.count] = capture.position
    return position
