"""Takes JPEG's colour fringes out of images of flat colours, in which the search would take them for objects.

JPEG and video usually store a picture's chroma at half the resolution of its luma. An outline is then sharp in luma,
but its two sides bleed into each other in chroma. The luma still tells which side a pixel is on.
"""

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from wholepart.models.gmioo.fast.bilateral import bilateral, neighbours
from wholepart.models.gmioo.fast.outlines import sharpness

TO_LUMA_AND_CHROMA = ((0.299, 0.587, 0.114), (-0.1687, -0.3313, 0.5), (0.5, -0.4187, -0.0813))  # JFIF's, from RGB

BLURRED_CHROMA = 1.2  # Subsampled chroma has a `sharpness` below this,
BLURRED_BESIDE_LUMA = 0.75  # and below this share of the luma's.
FAINTEST_CHROMA = 1e-4  # as a variance. A grey image has no chroma to judge.

PASSES = 2
RADIUS = 3  # pixels, which reaches past a fringe
LUMA_WIDTH = 0.02  # Two pixels count as one colour within about this much luma,
CHROMA_WIDTH = 0.15  # and this much chroma.
LEAST_ROUGHNESS = 0.02**2  # The ripples of compression are as rough as this.


def luma_and_chroma(image: Float[Tensor, "B 3 H W"]) -> Float[Tensor, "B 3 H W"]:
    """Y, Cb and Cr, the last two about 0."""
    return (image.new_tensor(TO_LUMA_AND_CHROMA) @ image.flatten(2)).view(image.shape)


def has_subsampled_chroma(image: Float[Tensor, "B 3 H W"]) -> Bool[Tensor, " B"]:
    """Along either axis, since some JPEGs halve only one, and a picture may have been turned."""
    maps = luma_and_chroma(image)
    is_blurred = _is_blurred_along_rows(maps) | _is_blurred_along_rows(maps.mT)
    if not is_blurred.any():  # The variance would take longer than all the rest.
        return is_blurred
    return is_blurred & (maps[:, 1:].var((2, 3), correction=0).sum(1) > FAINTEST_CHROMA)


def _is_blurred_along_rows(maps: Float[Tensor, "B 3 H W"]) -> Bool[Tensor, " B"]:
    """Whether the chroma is, and the luma is not."""
    return sharpness(maps[:, 1:]) < (BLURRED_BESIDE_LUMA * sharpness(maps[:, :1])).clamp(max=BLURRED_CHROMA)


def without_fringes(image: Float[Tensor, "B 3 H W"]) -> Float[Tensor, "B 3 H W"]:
    """An image whose chroma is as sharp as its luma is left exactly as it is."""
    (fringed,) = has_subsampled_chroma(image.detach()).nonzero(as_tuple=True)
    if not len(fringed):
        return image
    restored = image[fringed]
    for _ in range(PASSES):
        restored = _from_flat_neighbours(restored)
    return image.index_copy(0, fringed, restored)


def _from_flat_neighbours(image: Float[Tensor, "B 3 H W"]) -> Float[Tensor, "B 3 H W"]:
    """A bilateral filter that is strict about luma, and trusts a region's inner pixels more than those at its edge."""
    guide = luma_and_chroma(image)
    roughness = torch.stack([(other - guide).square().sum(1, keepdim=True) for other in neighbours(guide, 1)]).mean(0)
    widths = guide.new_tensor([LUMA_WIDTH, CHROMA_WIDTH, CHROMA_WIDTH])[:, None, None]
    return bilateral(image, guide / widths, RADIUS, trust=(roughness + LEAST_ROUGHNESS) ** -2)
