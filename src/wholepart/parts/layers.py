"""Small network building blocks."""

from collections.abc import Callable
from functools import lru_cache
from itertools import pairwise
from typing import TypeVar

import torch
from torch import Tensor, nn

T = TypeVar("T")


def constant(function: Callable[..., T]) -> Callable[..., T]:
    """Remembers the small tensors that a function gives. Callers must not change them."""
    return lru_cache(32)(torch.inference_mode(False)(function))


class Reduced:
    """Runs modules in bfloat16 on a CPU that has instructions for it, where matrix products are four times as fast.

    Unlike a block of autocast for each call, it converts a module's weights once, however often that runs.
    """

    def __init__(self) -> None:
        self.weights: dict[nn.Module, dict[str, Tensor]] = {}

    def __call__(self, module: nn.Module, values: Tensor) -> Tensor:
        layout = torch.channels_last if values.ndim == 4 else torch.preserve_format
        if not (values.is_cpu and torch.cpu._is_avx512_bf16_supported()):
            return module(values.to(memory_format=layout))
        if module not in self.weights:
            self.weights[module] = {name: weight.bfloat16() for name, weight in module.named_parameters()}
        return torch.func.functional_call(
            module, self.weights[module], values.bfloat16().to(memory_format=layout), tie_weights=False
        )


def mlp(*sizes: int, activation: type[nn.Module] = nn.SiLU, gain: float = 1.0) -> nn.Sequential:
    """Linear layers with `activation` between them. A `gain` under 1 starts the output near zero."""
    linears = [nn.Linear(a, b) for a, b in pairwise(sizes)]
    with torch.no_grad():
        for parameter in linears[-1].parameters():
            parameter.mul_(gain)
    return nn.Sequential(*[module for linear in linears for module in (activation(), linear)][1:])


def standardised(values: Tensor) -> Tensor:
    """Along the last axis, as MulMON feeds a gradient to a network."""
    return (values - values.mean(-1, keepdim=True)) / (values.std(-1, keepdim=True) + 1e-5)


def mean_over_views(values: Tensor, valid: Tensor) -> Tensor:
    return (values * valid).sum(1) / valid.sum(1).clamp(min=1)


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
    return nn.functional.adaptive_avg_pool2d(maps.flatten(0, -4), size).unflatten(0, maps.shape[:-3])


def fit_inside(size: tuple[int, int], longest: int) -> tuple[int, int]:
    """`size` scaled so that its longer side is `longest`."""
    height, width = (max(1, round(side * longest / max(size))) for side in size)
    return height, width
