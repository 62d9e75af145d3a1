"""Takes pixel noise out of images of flat colours, in which the search would take a speck of it for an object."""

from itertools import product

import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn.functional import pad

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
    return image.index_copy(0, noisy, _bilateral(image[noisy], COLOUR_WIDTH * noise[noisy, None, None, None]))


def _bilateral(image: Float[Tensor, "B 3 H W"], width: Float[Tensor, "B 1 1 1"]) -> Float[Tensor, "B 3 H W"]:
    """At each pixel, the mean of those round it that have about its colour."""
    rows, columns = image.shape[2:]
    padded = pad(image, (RADIUS,) * 4, mode="replicate")
    total = torch.zeros_like(image)
    weights = torch.zeros_like(image[:, :1])
    for top, left in product(range(2 * RADIUS + 1), repeat=2):
        neighbour = padded[..., top : top + rows, left : left + columns]
        squared_distance = (neighbour - image).square().sum(1, keepdim=True) / width.square()
        # The clamp keeps exp off its slow path for very negative numbers.
        weight = (-0.5 * squared_distance.clamp(max=30)).exp()
        total = total.addcmul(weight, neighbour)
        weights = weights + weight
    return total / weights
