"""Small network building blocks."""

from itertools import pairwise

import torch
from jaxtyping import Bool, Float
from torch import Tensor, nn


def has_bfloat16(device: torch.device) -> bool:
    """Whether a device computes in bfloat16 itself. One that emulates it is slower than in float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


class BFloat16Runner:
    """Runs modules in bfloat16 on a CPU that has instructions for it, where matrix products are four times as fast.

    Unlike a block of autocast for each call, it converts a module's weights once, however often that runs.
    """

    def __init__(self) -> None:
        self.weights: dict[nn.Module, dict[str, Tensor]] = {}

    def __call__(self, module: nn.Module, values: Tensor) -> Tensor:
        layout = torch.channels_last if values.ndim == 4 else torch.preserve_format
        if not (values.is_cpu and has_bfloat16(values.device)):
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


def standardised(values: Float[Tensor, "*batch C"]) -> Float[Tensor, "*batch C"]:
    """Along the last axis, as MulMON feeds a gradient to a network."""
    return (values - values.mean(-1, keepdim=True)) / (values.std(-1, keepdim=True) + 1e-5)


def mean_over_views(values: Float[Tensor, "B V"], valid: Bool[Tensor, "B V"]) -> Float[Tensor, " B"]:
    """Over the valid views; 0 for a scene that has none."""
    return (values * valid).sum(1) / valid.sum(1).clamp(min=1)
