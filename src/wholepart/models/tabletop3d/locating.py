"""Locates the support plane and the objects on it, by geometry and by ever closer looks of the networks."""

from dataclasses import dataclass, replace

from jaxtyping import Bool, Float
from torch import Tensor

from wholepart.errors import InputError
from wholepart.geometry.planes import Plane
from wholepart.geometry.similarity import scale_of
from wholepart.models.tabletop3d.capture import Capture
from wholepart.models.tabletop3d.cues import depth_of
from wholepart.models.tabletop3d.exposure import equalised
from wholepart.models.tabletop3d.grounding import grounded
from wholepart.models.tabletop3d.hints import Known
from wholepart.models.tabletop3d.image_network import ViewFeatures
from wholepart.models.tabletop3d.networks import Networks
from wholepart.models.tabletop3d.region import SURVEY_VOXEL, Placement, close_placement, survey_placement
from wholepart.models.tabletop3d.resampling import at_own_pixels
from wholepart.models.tabletop3d.support import NO_SUPPORT
from wholepart.models.tabletop3d.support_search import CONVINCING, SEARCH_VIEWS, PlaneSearch
from wholepart.models.tabletop3d.volume_network import Volume

SURVEY_VIEWS = SEARCH_VIEWS
CLOSE_VIEWS = 16
CLOSER = 0.75  # A close look is repeated if it shows that voxels could be this much smaller.

# Agreements of the photos on a plane.
PROMISING = 0.1  # A plane that reaches this is at least near the support.
LIKELY = 0.05  # This convinces once the objects are masked out.
FAINTEST = 0.004  # The shadows on a plain table give more.
LEAST_FOREGROUND = 0.002  # of the pixels. With fewer the table is empty, and where it lies does not matter.


@dataclass(frozen=True)
class Look:
    """What the networks see in one grid."""

    placement: Placement
    features: ViewFeatures
    volume: Volume

    @staticmethod
    def at(networks: Networks, capture: Capture, placement: Placement) -> "Look":
        features, volume = networks.look(capture, placement)
        return Look(placement, features, grounded(volume))

    @property
    def voxel(self) -> float:
        """Its width in the normalised frame."""
        return float(scale_of(self.placement.from_grid))

    def foreground(self, capture: Capture) -> tuple[Float[Tensor, "V 1 H W"], Float[Tensor, "V 1 H W"]]:
        """The probability of an object at each pixel of a capture in the grid's frame, and 1 where that is known."""
        return at_own_pixels(self.features.foreground_logit.sigmoid(), self.features.views.cameras, capture.cameras)

    def in_region(self, capture: Capture) -> Bool[Tensor, "V 1 H W"]:
        """Whether each pixel of a capture in the grid's frame seems to show a point of the user's region."""
        cameras = self.features.coarse_cameras
        points = cameras.unproject(depth_of(self.features.height[:, 0], cameras))
        is_outside = ~self.placement.holds(points.view(-1, 3)).view_as(self.features.height)
        return at_own_pixels(is_outside.float(), cameras, capture.cameras)[0] < 0.5

    def object_mask(self, capture: Capture) -> Bool[Tensor, "V H W"]:
        """The pixels of a capture in the normalised frame that more likely show an object than not."""
        return self.foreground(capture.transformed(self.placement.to_grid))[0][:, 0] > 0.5


def locate(networks: Networks, capture: Capture, known: Known) -> tuple[Capture, Look]:
    """The last and closest look at a normalised capture, and the capture as that look had it."""
    if known.plane is None:
        plane, survey = _plane_in_photos(networks, capture, known)
    else:
        plane, survey = known.plane.facing(capture.cameras.eyes.mean(0)), None
    capture = equalised(capture, plane)
    survey = survey or _survey(networks, capture, plane, known)

    def closer_than(look: Look) -> Placement:
        return replace(close_placement(look.volume, look.placement, plane, capture.pixel_size), region=known.corners)

    look = Look.at(networks, capture[:CLOSE_VIEWS], closer_than(survey))
    # Small objects that the survey missed may call for smaller voxels, and what it only suspected may have gone.
    placement = closer_than(look)
    if scale_of(placement.from_grid) < CLOSER * look.voxel:
        look = Look.at(networks, capture[:CLOSE_VIEWS], placement)
    return capture, look


def _survey(networks: Networks, capture: Capture, plane: Plane, known: Known) -> Look:
    return Look.at(networks, capture[:SURVEY_VIEWS], survey_placement(capture[:SURVEY_VIEWS], plane, known.corners))


def _plane_in_photos(networks: Networks, capture: Capture, known: Known) -> tuple[Plane, Look | None]:
    """The support, and a survey of it if one was made on the way. Each step is taken only if a doubt is left."""
    search = PlaneSearch(capture)
    first, first_agreement = search.near(search.up)
    if first_agreement < CONVINCING and not search.knows_up:
        first, first_agreement = max((first, first_agreement), search.anywhere(), key=lambda found: found[1])
    if first_agreement >= CONVINCING:
        return first, None

    # On a plain table the objects' own detail outvotes the table's. A survey on a rough plane is enough to mask them
    # out, and then the shadows and the table's edge place it.
    rough = first if first_agreement >= PROMISING else search.guess(first)
    survey = _survey(networks, capture, rough, known)
    foreground = survey.object_mask(search.views)
    plane, agreement = search.without(foreground).near(rough.normal)

    # The cameras may be level, and the support not: a board that leans, or cameras that were all rolled alike.
    if agreement < LIKELY and search.knows_up and search.rig_up is None:
        tilted, tilted_agreement = search.anywhere()
        if tilted_agreement > max(PROMISING, 1.5 * first_agreement):
            return tilted, None

    if agreement < FAINTEST:
        if foreground.float().mean() > LEAST_FOREGROUND:
            raise InputError(NO_SUPPORT.format("the photos agree on no flat surface, by its pattern or its shadows"))
        return rough, survey
    shift = float((plane.normal - rough.normal).norm() + (plane.offset - rough.offset).abs())
    return plane, survey if shift < 2 * SURVEY_VOXEL else None
