"""Decides whether a capture's depth can be used, and gives the frame and the support plane that follow."""

import warnings
from dataclasses import replace

from jaxtyping import Float
from torch import Tensor

from wholepart.errors import DataWarning, InputError
from wholepart.geometry.planes import Plane
from wholepart.geometry.similarity import inverted, rotation_of, scale_of, transformed_points
from wholepart.models.tabletop3d.capture import LEAST_PHOTOS, Capture
from wholepart.models.tabletop3d.depth_units import OTHER_UNITS
from wholepart.models.tabletop3d.hints import Hints, Known
from wholepart.models.tabletop3d.normalisation import normalised
from wholepart.models.tabletop3d.support import NO_SUPPORT, plane_in_depth
from wholepart.models.tabletop3d.support_search import CONVINCING, PlaneSearch

NOT_FLAT = "no flat surface below the objects fills enough of the depth"
# Ratios within which the photos and the depth agree on a camera's height, and on its distance from what it looks at.
SAME_HEIGHT, SAME_DISTANCE = 1.06, 2.2


def framed(given: Capture, hints: Hints) -> tuple[Capture, Float[Tensor, "4 4"], Known]:
    """The normalised capture, the transform back to its world, and what the user and the depth tell of it."""
    capture, to_world = normalised(given)
    known = hints.in_frame(to_world)
    has_lone_depth = len(capture.views_with_depth) == 1 and len(capture) >= LEAST_PHOTOS
    if capture.depth is None or (known.plane is not None and not has_lone_depth):
        return capture, to_world, known
    plane = plane_in_depth(capture)
    if plane is not None and has_lone_depth:
        _check_against_photos(given, capture.cameras.eyes[0], plane, to_world)
    if known.plane or plane:
        return capture, to_world, replace(known, plane=known.plane or plane)

    # A black or glossy table gives no depth, but shows in photos.
    if len(capture) < LEAST_PHOTOS:
        raise InputError(NO_SUPPORT.format(NOT_FLAT))
    try:
        photos = framed(replace(given, depth=None), hints)
    except InputError as error:
        cause = str(error).partition(";")[0]
        raise InputError(NO_SUPPORT.format(f"{NOT_FLAT}, and the photos cannot place it, as {cause}")) from None
    warnings.warn(f"{NOT_FLAT}, so only the photos are used", DataWarning, stacklevel=2)
    return photos


def _check_against_photos(given: Capture, eye: Float[Tensor, " 3"], plane: Plane, to_world: Tensor) -> None:
    """The only view with depth has no other to agree with. But the photos also say where its `eye` is."""
    try:
        photos, from_photos = normalised(replace(given, depth=None))
    except InputError:  # They have no parallax, and so cannot tell.
        return
    to_photos = (inverted(from_photos) @ to_world).to(eye)
    found, agreement = PlaneSearch(photos).near(rotation_of(to_photos) @ plane.normal)
    placed_eye, scale = transformed_points(to_photos, eye[None])[0], scale_of(to_photos)
    if agreement >= CONVINCING:
        factor, tolerance = float(found.height(placed_eye) / (scale * plane.height(eye))), SAME_HEIGHT
    else:  # Both frames have their origin where the cameras look.
        factor, tolerance = float(placed_eye.norm() / (scale * eye.norm())), SAME_DISTANCE
    if not 1 / tolerance < abs(factor) < tolerance:
        raise InputError(OTHER_UNITS.format(abs(factor)))
