"""Resizing images and feature maps, and looking values up in them."""

import torch
from torch import Tensor, nn

from wholepart.tensors import constant


def read_maps(maps: Tensor, at: Tensor) -> Tensor:
    """Bilinear look-up in maps (..., C, H, W) at points (..., P, 2), as x and y in [-1, 1]. Gives (..., C, P)."""
    # At a NaN point, as in a diverging step, grid_sample's backward pass writes out of bounds.
    points = at.nan_to_num(0, 2, -2).expand(*maps.shape[:-3], -1, -1).flatten(0, -3)[:, None]
    values = nn.functional.grid_sample(maps.flatten(0, -4), points, padding_mode="border", align_corners=False)
    return values[:, :, 0].unflatten(0, maps.shape[:-3])


def enlarge(maps: Tensor, size: tuple[int, int]) -> Tensor:
    """Bilinear resizing of small maps (..., h, w) as two matrix products, which a CPU does several times faster."""
    return _interpolation(maps.shape[-2], size[0], maps.device).T @ (
        maps @ _interpolation(maps.shape[-1], size[1], maps.device)
    )


@constant
def _interpolation(old: int, new: int, device: torch.device) -> Tensor:
    return nn.functional.interpolate(torch.eye(old, device=device)[None], new, mode="linear")[0]


def resize(maps: Tensor, size: tuple[int, int]) -> Tensor:
    """Maps (..., C, H, W) at another size; shrinking averages."""
    if maps.shape[-2:] == size:
        return maps
    if size[0] > maps.shape[-2] or size[1] > maps.shape[-1]:
        return enlarge(maps, size)
    return nn.functional.adaptive_avg_pool2d(maps.reshape(-1, *maps.shape[-2:]), size).view(*maps.shape[:-2], *size)


def interpolated(images: Tensor, size: tuple[int, int]) -> Tensor:
    """Large images (..., H, W, C), enlarged bilinearly. The result is contiguous."""
    if images.shape[-3:-1] == size:
        return images.contiguous()
    channels_first = images.reshape(-1, *images.shape[-3:]).contiguous().movedim(-1, 1)
    large = nn.functional.interpolate(channels_first, size, mode="bilinear").movedim(1, -1).contiguous()
    return large.view(*images.shape[:-3], *large.shape[1:])


def fit_inside(size: tuple[int, int], longest: int) -> tuple[int, int]:
    """`size` scaled so that its longer side is `longest`."""
    height, width = (max(1, round(side * longest / max(size))) for side in size)
    return height, width


def at_most(size: tuple[int, int], longest: int) -> tuple[int, int]:
    """As `fit_inside`, but never larger than `size`."""
    return fit_inside(size, min(longest, max(size)))


def blurred(maps: Tensor, width: float) -> Tensor:
    """Small maps (..., H, W) under a Gaussian filter whose standard deviation is `width` pixels."""
    rows, columns = (_gaussian_filter(side, round(width, 2), maps.device) for side in maps.shape[-2:])
    return rows @ maps @ columns.T


@constant
def _gaussian_filter(side: int, width: float, device: torch.device) -> Tensor:
    index = torch.arange(side, device=device)
    exponent = ((index[:, None] - index) / max(width, 0.01)).square() / 2
    return nn.functional.normalize((-exponent).exp() * (exponent < 20), 1, 1)


def inpainted(weighted: Tensor, weight: Tensor) -> Tensor:
    """Maps (B, C, H, W) from their values times a confidence (B, 1, H, W). Under 1, the surroundings fill in.

    This is the pull-push method (Gortler et al., 1996): each level of a pyramid is completed by the next coarser one.
    """
    if max(weight.shape[-2:]) == 1:
        return weighted / weight.clamp(min=1e-9)
    excess = weight.clamp(min=1)
    weighted = weighted / excess
    weight = weight / excess
    pooled = [3 * nn.functional.avg_pool2d(maps, 2, ceil_mode=True) for maps in (weighted, weight)]
    around = nn.functional.interpolate(inpainted(*pooled), weight.shape[-2:], mode="bilinear")
    return torch.addcmul(weighted, 1 - weight, around)
