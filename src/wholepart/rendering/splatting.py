"""Dense splatting of 3D Gaussians (Zwicker et al., 2001), in which every Gaussian meets every pixel.

A projected Gaussian's log density is a quadratic in the pixel's coordinates, whose six coefficients are its *conic*. So
rendering is a matrix product with the pixels' monomials, an exponential, and another matrix product.
"""

import math
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor

CACHE_VALUES = 1 << 17  # densities computed at once on a CPU
NEAR_PLANE = 0.05  # A Gaussian at a lesser depth is not drawn.
FARTHEST_OFF_AXIS = 8  # image coordinates, past which the conic's terms would lose their precision


def monomials(xy: Float[Tensor, "*batch P 2"]) -> Float[Tensor, "*batch 6 P"]:
    """(x^2, y^2, xy, x, y, 1) of image coordinates."""
    x, y = xy.unbind(-1)
    return torch.stack([x * x, y * y, x * y, x, y, torch.ones_like(x)], -2)


def project_gaussians(
    camera: Float[Tensor, "B V 3 4"],
    affine: Float[Tensor, "B 3 4 N"],
    log_density: Float[Tensor, "B N"],
    thickness: float,
) -> tuple[Float[Tensor, "B V N 6"], Float[Tensor, "B V N"]]:
    """The Gaussians' conics and depths.

    Args:
        affine: For each Gaussian a 3x4 matrix: its mean, then axes A, with covariance A A^T.
        log_density: At the mean.
        thickness: A standard deviation added in every direction, so that nothing falls between pixels.
    """
    in_camera = (camera[..., :3].flatten(1, 2) @ affine.flatten(2)).view(*camera.shape[:2], 3, 4, -1)
    mean, axes = in_camera.split([1, 3], 3)  # (B, V, 3, 1, N) and (B, V, 3, 3, N)
    lateral, depth = (mean + camera[..., 3, None, None]).split([2, 1], 2)
    inverse_depth = depth.clamp(min=NEAR_PLANE).reciprocal()
    centre = (lateral * inverse_depth).clamp(-FARTHEST_OFF_AXIS, FARTHEST_OFF_AXIS)

    # The projection is linearised at the mean, which gives the axes in the image, and from them the 2D covariance.
    lateral_axes, depth_axes = axes.split([2, 1], 2)
    image_axes = torch.addcmul(lateral_axes, centre, depth_axes, value=-1) * inverse_depth  # (B, V, 2, 3, N)
    blur = (thickness * camera[..., :2, :3].norm(dim=-1)[..., None] * inverse_depth[:, :, 0]).square()
    variance_x, variance_y = ((image_axes * image_axes).sum(3) + blur).unbind(2)  # each (B, V, N)
    covariance = torch.mul(*image_axes.unbind(2)).sum(2)

    # The log density is a dx^2 + b dy^2 + c dx dy + peak, with (dx, dy) = (x - u, y - v). Here it is multiplied out.
    scale = -0.5 / torch.addcmul(variance_x * variance_y, covariance, covariance, value=-1).clamp(min=1e-12)
    a = variance_y * scale
    b = variance_x * scale
    c = -2 * covariance * scale
    u, v = centre[:, :, :, 0].unbind(2)
    depth = depth[:, :, 0, 0]
    slope_x = torch.addcmul(c * v, a, u, value=2)
    slope_y = torch.addcmul(c * u, b, v, value=2)
    peak = torch.where(depth > NEAR_PLANE, log_density[:, None], -100)
    at_origin = torch.addcmul(slope_x * u, slope_y, v).mul(0.5) + peak
    return torch.stack([a, b, c, -slope_x, -slope_y, at_origin], -1), depth


def conic_boxes(
    conics: Float[Tensor, "*batch 6"], level: float
) -> tuple[Float[Tensor, "2 ..."], Float[Tensor, "2 ..."]]:
    """The centres and half widths, along x and y, of the boxes in which the densities are above `level`.

    The half widths are minus infinity for a density that never is.
    """
    a, b, c, slope_x, slope_y, at_origin = conics.movedim(-1, 0).to(
        torch.float64, memory_format=torch.contiguous_format
    )
    determinant = 4 * a * b - c * c
    u = (c * slope_y - 2 * b * slope_x) / determinant
    v = (c * slope_x - 2 * a * slope_y) / determinant
    height = at_origin + (slope_x * u + slope_y * v) / 2 - math.log(level)
    reach = (torch.stack([b, a]) * (-4 * height / determinant)).sqrt().masked_fill(height < 0, -math.inf)
    return torch.stack([u, v]).to(conics.dtype), reach.to(conics.dtype)


def splat(
    conics: Float[Tensor, "B V K G 6"], values: Float[Tensor, "B V K C G"], pixels: Float[Tensor, "B V 6 P"]
) -> Float[Tensor, "B V K C P"]:
    """For K groups of G Gaussians, the sums of density times value. `pixels` are `monomials`, and get no gradient."""
    sums = _Splat.apply(conics.flatten(2, 3).flatten(0, 1), values.flatten(0, 1), pixels.flatten(0, 1))
    return sums.unflatten(0, conics.shape[:2])


class _Splat(torch.autograd.Function):
    """Works in place on pieces that fit the cache, and floors the exponent: denormal densities are ten times slower."""

    @staticmethod
    def forward(ctx: Any, conics: Tensor, values: Tensor, pixels: Tensor) -> Tensor:
        views, groups, channels, group_size = values.shape
        width = pixels.shape[-1]
        ctx.step = views if conics.is_cuda else max(1, CACHE_VALUES // max(1, groups * group_size * width))
        ctx.densities = []
        sums = values.new_empty(views, groups, channels, width)
        pieces = (tensor.split(ctx.step) for tensor in (conics / math.log(2), values, pixels, sums))
        for conic, value, pixel, out in zip(*pieces, strict=True):
            density = torch.bmm(conic, pixel).clamp_(-30, 30).exp2_().view(len(conic), groups, group_size, width)
            torch.matmul(value, density, out=out)
            if any(ctx.needs_input_grad):
                ctx.densities.append(density)
        ctx.save_for_backward(values, pixels)
        return sums

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, Tensor, None]:
        for_conics = []
        for_values = []
        pieces = (tensor.split(ctx.step) for tensor in (*ctx.saved_tensors, gradients[0].contiguous()))
        for density, value, pixel, gradient in zip(ctx.densities, *pieces, strict=True):
            for_values.append(gradient @ density.mT)
            for_conics.append(pixel @ (value.mT @ gradient).mul_(density).flatten(1, 2).mT)
        return torch.cat(for_conics).mT, torch.cat(for_values), None
