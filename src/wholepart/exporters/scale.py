"""How many metres one unit of a scene's world is: stated, measured from one known length, or else guessed."""

import math
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from wholepart.errors import InputError
from wholepart.exporters.photos import Photos
from wholepart.exporters.solids import Solid

UNITS = {"m": 1.0, "cm": 0.01, "mm": 0.001, "in": 0.0254, "ft": 0.3048}
USUAL_OBJECT = 0.1  # metres along its longest side
LIKELY_OBJECTS = (0.02, 2.0)  # If the median object measures this in the world's units, those are taken for metres.
KNOWN_LENGTHS = (
    "tallest=21cm for the height of the tallest object, object-3=120mm for the longest side of one, "
    "or IMG_1,IMG_9=0.5m for the distance between two photos' cameras"
)


@dataclass(frozen=True)
class Scale:
    metres_per_unit: float
    is_known: bool


@dataclass(frozen=True)
class KnownLength:
    of: str
    metres: float

    @staticmethod
    def parse(text: str) -> "KnownLength":
        of, _, length = text.rpartition("=")
        if not re.fullmatch(r"tallest|object[- ]?\d+|.+,.+", of.strip(), re.IGNORECASE):
            raise InputError(f"cannot read {text!r} as a known length; give {KNOWN_LENGTHS}")
        return KnownLength(of.strip(), metres_in(length))

    def between_cameras(self, photos: Photos) -> float | None:
        """In the world's units; None if it is the length of an object."""
        if "," not in self.of:
            return None
        assert photos.cameras.pose is not None
        views = [_view_called(name.strip(), photos) for name in self.of.split(",", 1)]
        first, second = photos.cameras.pose[views, :3, 3].double()
        if first.equal(second):
            raise InputError(f"the cameras of {self.of} are in one place; name two that are apart")
        return float((first - second).norm())

    def of_object(self, solids: Sequence[Solid]) -> float:
        """In the solids' own units."""
        if self.of.lower() == "tallest" and solids:
            return max(float(solid.mesh.extents[2]) for solid in solids)
        for solid in solids:
            if re.fullmatch(rf"object[- ]?0*{solid.label}", self.of, re.IGNORECASE):
                return float(solid.box.size.max())
        found = ", ".join(solid.name for solid in solids) or "no objects"
        raise InputError(f"the known length is of {self.of!r}, but this scene has {found}")


def metres_in(text: str) -> float:
    """A unit (``mm``), a length (``21cm``), or a number of metres."""
    match = re.fullmatch(rf"\s*([\d.,]+(?:e[-+]?\d+)?)?\s*({'|'.join(UNITS)})?\s*", text.lower())
    try:
        metres = float(match[1] or 1) * UNITS[match[2] or "m"] if match and any(match.groups()) else math.nan
    except ValueError:
        metres = math.nan
    if not 0 < metres < math.inf:
        raise InputError(f"cannot read {text!r} as a length; write it as 0.21 or 21cm, in {', '.join(UNITS)}")
    return metres


def find_scale(stated: float | KnownLength | None, photos: Photos, solids: Sequence[Solid], unit: float) -> Scale:
    """`stated` is in metres for each unit of the world. The solids' own unit is `unit` of those."""
    if isinstance(stated, KnownLength):
        return Scale(stated.metres / (stated.between_cameras(photos) or unit * stated.of_object(solids)), True)
    if stated is not None:
        return Scale(stated, True)
    usual = unit * float(np.median([solid.box.size.max() for solid in solids])) if solids else USUAL_OBJECT
    is_metric = LIKELY_OBJECTS[0] < usual < LIKELY_OBJECTS[1]
    return Scale(1.0 if is_metric else 10.0 ** round(math.log10(USUAL_OBJECT / usual)), False)


def _view_called(name: str, photos: Photos) -> int:
    """With or without its photo's suffix."""
    views = {own.casefold(): view for view, own in photos.names.items()}
    for spelling in (name, os.path.splitext(name)[0]):
        if spelling.casefold() in views:
            return views[spelling.casefold()]
    example = next(iter(photos.names.values()))
    raise InputError(f"the known length names {name!r}, but no view with a camera is called so; one is {example!r}")
