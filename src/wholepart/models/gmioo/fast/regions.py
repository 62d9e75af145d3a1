"""Connected regions of foreground, which tell the usual size and contrast of objects before anything is learned."""

import numpy as np
from jaxtyping import Float, Int
from scipy import ndimage
from torch import Tensor

RELATIVE_THRESHOLD = 0.25  # of foreground, as a share of a usual image's greatest distance from its background
NOISE = 0.02  # is added to that threshold
SIDE_QUANTILE = 0.35  # It is low, because overlapping objects make one larger region.
CONTRAST_QUANTILE = 0.25  # It is low, so that faint objects count too.
INTERIOR_QUANTILE = 0.8  # A region's contrast is this quantile of its pixels', which leaves out its soft outline.


def connected_regions(
    distance: Float[Tensor, "B H W"], threshold: float
) -> tuple[Int[np.ndarray, "B H W"], list[tuple[slice, ...]]]:
    """The regions of each image that are over a threshold: their labels from 1, and their boxes in the batch."""
    within_an_image = np.pad(np.ones((1, 3, 3)), [(1, 1), (0, 0), (0, 0)])
    label, _ = ndimage.label((distance > threshold).cpu().numpy(), within_an_image)
    return label, ndimage.find_objects(label)


def usual_side_and_contrast(distance: Float[Tensor, "B H W"]) -> tuple[float, float] | None:
    """Of the regions in images whose pixels are this far from the background; None if there are no regions."""
    distance = distance.cpu()
    label, boxes = connected_regions(distance, RELATIVE_THRESHOLD * float(distance.amax((1, 2)).median()) + NOISE)
    if not boxes:
        return None
    sides = np.array([max(label[box].shape) for box in boxes])
    interiors: list[np.ndarray] = [distance[box].numpy()[label[box] == i + 1] for i, box in enumerate(boxes)]
    # Inside a call of np.array, this would take mypy minutes to resolve.
    of_regions = [np.quantile(interior, INTERIOR_QUANTILE) for interior in interiors]
    contrasts = np.array(of_regions)
    # Weighting the regions by their side keeps specks from deciding.
    side = np.quantile(sides, SIDE_QUANTILE, weights=sides, method="inverted_cdf")
    contrast = np.quantile(contrasts, CONTRAST_QUANTILE, weights=sides, method="inverted_cdf")
    return float(side), float(contrast)
