"""Iterative amortised inference (Marino et al., 2018): a network updates a posterior from the gradient of its loss."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor

GRADIENT_UNIT = 30  # nats for each unit of a parameter, past which `squashed` grows only as a logarithm


def loss_gradient[Result](
    evaluate: Callable[..., tuple[Tensor, Result]], inputs: Sequence[Tensor], *, keep_graph: bool
) -> tuple[tuple[Tensor, ...], Result]:
    """The gradients of a loss for each scene (B,) with respect to the inputs, even if the caller has turned them off.

    `evaluate` takes the inputs, and gives the loss and anything else, which is passed on. With `keep_graph`, that can
    be trained on. The gradients are constants either way, so training takes no second derivatives.
    """
    with torch.enable_grad():
        probes = [one if keep_graph and one.requires_grad else one.detach().requires_grad_() for one in inputs]
        loss, result = evaluate(*probes)
        return torch.autograd.grad(loss.sum(), probes, retain_graph=keep_graph), result


def refine[Result](
    parameters: Float[Tensor, "B K P"],
    steps: int,
    evaluate: Callable[[int, Tensor], tuple[Tensor, Result]],
    update: Callable[[Tensor, Tensor, Result, Any], tuple[Tensor, Any]],
) -> tuple[Float[Tensor, "B K P"], list[Result]]:
    """The parameters of K slots' posteriors after `steps` updates, and what `evaluate` gave before each.

    Args:
        evaluate: From the step's number and the parameters, to the loss for each scene and anything else.
        update: From the parameters, their gradient, that result and a recurrent state, which starts as None, to the
            change of the parameters and the next state.
    """
    results = []
    state = None
    for step in range(steps):
        (gradient,), result = loss_gradient(partial(evaluate, step), [parameters], keep_graph=torch.is_grad_enabled())
        change, state = update(parameters, gradient, result, state)
        parameters = parameters + change
        results.append(result)
    return parameters, results


def squashed(gradient: Float[Tensor, "*batch"]) -> Float[Tensor, "*batch"]:
    """As a network's input. Unlike a normalised gradient it keeps its size, which says how far the optimum is."""
    return (gradient / GRADIENT_UNIT).asinh()


def gated_step(outputs: Float[Tensor, "*batch _"], gradient: Float[Tensor, "*batch P"]) -> Float[Tensor, "*batch P"]:
    """A free shift, plus a step of gradient descent at a rate for each parameter. A network's `outputs` give both."""
    shift, rate = outputs.chunk(2, -1)
    return shift - 0.5 * (2 * rate - 2.5).sigmoid() * gradient
