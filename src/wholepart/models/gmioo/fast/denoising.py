"""Takes pixel noise out of images of flat colours, in which the search would take a speck of it for an object."""

from jaxtyping import Float
from torch import Tensor

from wholepart.models.gmioo.fast.bilateral import bilateral

STRIDE = 4  # pixels between the places where the noise is measured
MEDIAN_SIZE = 0.6745  # of a standard normal number
FAINTEST_NOISE = 0.015  # An image with less is left exactly as it is.
RADIUS = 2  # pixels
COLOUR_WIDTH = 3.0  # standard deviations of the noise, within which two colours count as one


def noise_level(image: Float[Tensor, "B 3 H W"]) -> Float[Tensor, " B"]:
    """The standard deviation of the noise, from the finest diagonal Haar wavelet (Donoho and Johnstone, 1994).

    That wavelet is 0 on flat colours, and its median size ignores the few places where an outline passes.
    """
    wavelet = image.diff(dim=2)[:, :, ::STRIDE].diff(dim=3)[..., ::STRIDE] / 2
    return wavelet.abs().flatten(1).median(1).values / MEDIAN_SIZE


def denoised(image: Float[Tensor, "B 3 H W"]) -> Float[Tensor, "B 3 H W"]:
    """Each image after a bilateral filter that is as strong as its own noise."""
    noise = noise_level(image.detach())
    (noisy,) = (noise > FAINTEST_NOISE).nonzero(as_tuple=True)
    if not len(noisy):
        return image
    guide = image[noisy] / (COLOUR_WIDTH * noise[noisy, None, None, None])
    return image.index_copy(0, noisy, bilateral(image[noisy], guide, RADIUS))
