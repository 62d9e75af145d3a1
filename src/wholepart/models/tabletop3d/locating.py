"""Locates the support plane and the objects on it, by geometry and by the networks' coarse survey."""

from dataclasses import dataclass, replace

from wholepart.geometry.planes import Plane
from wholepart.models.tabletop3d.capture import Capture
from wholepart.models.tabletop3d.hints import Known
from wholepart.models.tabletop3d.image_network import ViewFeatures
from wholepart.models.tabletop3d.networks import Networks
from wholepart.models.tabletop3d.region import Placement, close_placement, survey_placement
from wholepart.models.tabletop3d.support import CONVINCING, PlaneSearch, plane_in_depth
from wholepart.models.tabletop3d.volume_network import Volume

SURVEY_VIEWS = 6


@dataclass(frozen=True)
class Survey:
    """What the networks see with large voxels on one plane."""

    plane: Plane
    placement: Placement
    features: ViewFeatures
    volume: Volume

    @staticmethod
    def of(networks: Networks, capture: Capture, plane: Plane, known: Known) -> "Survey":
        placement = survey_placement(capture, plane, known.corners)
        return Survey(plane, placement, *networks.look(capture[:SURVEY_VIEWS], placement))


def locate(networks: Networks, capture: Capture, known: Known) -> Placement:
    """The fine grid of a normalised capture."""
    if known.plane is not None:
        survey = Survey.of(networks, capture, known.plane.facing(capture.cameras.eyes.mean(0)), known)
    elif capture.depth is not None:
        survey = Survey.of(networks, capture, plane_in_depth(capture), known)
    else:
        survey = _survey_of_photos(networks, capture, known)
    return replace(
        close_placement(survey.volume, survey.placement, survey.plane, capture.pixel_size), region=known.corners
    )


def _survey_of_photos(networks: Networks, capture: Capture, known: Known) -> Survey:
    search = PlaneSearch(capture)
    plane, agreement = search.near_level()
    if agreement < CONVINCING:
        plane, agreement = max((plane, agreement), search.anywhere(), key=lambda found: found[1])
    return Survey.of(networks, capture, plane, known)
