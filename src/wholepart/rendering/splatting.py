"""Splatting 3D Gaussians. A projected Gaussian's log density is linear in a pixel's monomials, so drawing is a
matrix product, an exponential and another matrix product."""

import math
from typing import Any

import torch
from torch import Tensor

CACHE_VALUES = 1 << 17  # weights computed at once on a CPU


def monomials(at: Tensor) -> Tensor:
    """(x^2, y^2, xy, x, y, 1) of image places (..., P, 2), as (..., 6, P)."""
    x, y = at.unbind(-1)
    return torch.stack([x * x, y * y, x * y, x, y, torch.ones_like(x)], -2)


def project_gaussians(camera: Tensor, geometry: Tensor, gain: Tensor, thickness: float) -> tuple[Tensor, Tensor]:
    """The Gaussians' log densities as coefficients (B, V, N, 6) of `monomials`, and their depths (B, V, N).

    Args:
        camera: (B, V, 3, 4) projections.
        geometry: (B, 3, 4, N). For each Gaussian a 3x4 matrix: its mean, then axes A, with covariance A A^T.
        gain: (B, N), the log density at the mean.
        thickness: A standard deviation added in every direction, so that nothing falls between pixels.
    """
    seen = (camera[..., :3].flatten(1, 2) @ geometry.flatten(2)).view(*camera.shape[:2], 3, 4, -1)
    mean, axes = seen.split([1, 3], 3)
    across, depth = (mean + camera[..., 3, None, None]).split([2, 1], 2)
    inverse = depth.clamp(min=0.05).reciprocal()
    place = (across * inverse).clamp(-8, 8)
    flat, deep = axes.split([2, 1], 2)
    axes = torch.addcmul(flat, place, deep, value=-1) * inverse  # the projection, linearised at the mean
    blur = (thickness * camera[..., :2, :3].norm(dim=-1)[..., None] * inverse[:, :, 0]).square()
    xx, yy = ((axes * axes).sum(3) + blur).unbind(2)
    xy = torch.mul(*axes.unbind(2)).sum(2)
    scale = -0.5 / torch.addcmul(xx * yy, xy, xy, value=-1).clamp(min=1e-12)
    a, b, c, (u, v), depth = yy * scale, xx * scale, -2 * xy * scale, place[:, :, :, 0].unbind(2), depth[:, :, 0, 0]
    du, dv = torch.addcmul(c * v, a, u, value=2), torch.addcmul(c * u, b, v, value=2)
    peak = torch.where(depth > 0.05, gain[:, None], -100)
    return torch.stack([a, b, c, -du, -dv, torch.addcmul(du * u, dv, v).mul(0.5) + peak], -1), depth


def splat(keys: Tensor, values: Tensor, pixels: Tensor) -> Tensor:
    """For K groups of G Gaussians, the sums of density times value: (B, V, K, C, P).

    Takes keys (B, V, K, G, 6), values (B, V, K, C, G) and the pixels' monomials (B, V, 6, P).
    """
    sums = _Splat.apply(keys.flatten(2, 3).flatten(0, 1), values.flatten(0, 1), pixels.flatten(0, 1))
    return sums.unflatten(0, keys.shape[:2])


class _Splat(torch.autograd.Function):
    """Works in place on pieces that fit the cache, and floors the exponent: denormal weights are ten times slower."""

    @staticmethod
    def forward(ctx: Any, keys: Tensor, values: Tensor, pixels: Tensor) -> Tensor:
        (count, groups, channels, size), width = values.shape, pixels.shape[-1]
        ctx.step = count if keys.is_cuda else max(1, CACHE_VALUES // max(1, groups * size * width))
        ctx.weights, sums = [], values.new_empty(count, groups, channels, width)
        for key, value, pixel, out in zip(
            *(t.split(ctx.step) for t in (keys / math.log(2), values, pixels, sums)), strict=True
        ):
            weight = torch.bmm(key, pixel).clamp_(-30, 30).exp2_().view(len(key), groups, size, width)
            torch.matmul(value, weight, out=out)
            if any(ctx.needs_input_grad):
                ctx.weights.append(weight)
        ctx.save_for_backward(values, pixels)
        return sums

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, Tensor, None]:
        for_keys, for_values = [], []
        pieces = (tensor.split(ctx.step) for tensor in (*ctx.saved_tensors, gradients[0].contiguous()))
        for weight, value, pixel, gradient in zip(ctx.weights, *pieces, strict=True):
            for_values.append(gradient @ weight.mT)
            for_keys.append(pixel @ (value.mT @ gradient).mul_(weight).flatten(1, 2).mT)
        return torch.cat(for_keys).mT, torch.cat(for_values), None
