"""A training step's forward and backward pass: run afresh, or on a GPU replayed from a recording.

The published networks take thousands of small kernels in a step, and a GPU finishes each sooner than Python launches
the next. A CUDA graph launches them all at once. It holds the same kernels, so the mathematics is the same.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from wholepart.models.base import Stage, Terms
from wholepart.tensors import Bundle

Argument = Tensor | Bundle | float | int
"""A bundle must hold no other bundle."""
MAX_RECORDINGS = 64  # Each keeps a set of gradients. Steps of further kinds are run afresh.


class Gradients:
    """Computes a stage's objective, and leaves the gradient of its loss in the parameters."""

    def __init__(self, stage: Stage, parameters: list[Tensor]) -> None:
        self.stage = stage
        self.parameters = parameters

    def __call__(self, arguments: Sequence[Any], beta: float | Tensor) -> Terms:
        """Takes what the stage's `prepare` gave. The `loss` that it gives includes the KL, and carries no gradient."""
        for parameter in self.parameters:
            parameter.grad = None
        terms = self.stage.objective(*arguments)
        loss = terms.loss if terms.kl is None else terms.loss + beta * terms.kl
        loss.backward()
        kl, error = (None if value is None else value.detach() for value in (terms.kl, terms.error))
        return Terms(loss.detach(), kl, error, {name: value.detach() for name, value in terms.notes.items()})


@dataclass
class Recording:
    """One kind of step. Its graph reads and writes these very tensors each time that it is replayed."""

    graph: torch.cuda.CUDAGraph
    inputs: list[Tensor]
    terms: Terms
    gradients: list[Tensor | None]


class ReplayedGradients(Gradients):
    """For a stage that `is_static`, on a CUDA GPU. What a call gives is overwritten by the next."""

    def __init__(self, stage: Stage, parameters: list[Tensor]) -> None:
        super().__init__(stage, parameters)
        self.device = parameters[0].device
        self.recordings: dict[Hashable, Recording] = {}
        self.stream = torch.cuda.Stream(self.device)
        self.memory = torch.cuda.graph_pool_handle()  # Only one recording runs at a time, so they all share it.

    def __call__(self, arguments: Sequence[Argument], beta: float | Tensor) -> Terms:
        inputs = [self._on_device(argument) for argument in (*arguments, beta)]
        kind = tuple(map(kind_of, inputs))
        if kind not in self.recordings:
            if len(self.recordings) == MAX_RECORDINGS:
                return super().__call__(arguments, beta)
            self.recordings[kind] = self._record(inputs)
        recording = self.recordings[kind]
        for recorded, new in zip(recording.inputs, tensors_of(inputs), strict=True):
            recorded.copy_(new)
        recording.graph.replay()
        for parameter, gradient in zip(self.parameters, recording.gradients, strict=True):
            parameter.grad = gradient
        return recording.terms

    def _on_device(self, argument: Argument) -> Argument:
        """A float would be recorded as a constant."""
        return torch.full((), argument, device=self.device) if isinstance(argument, float) else argument

    def _record(self, inputs: list[Argument]) -> Recording:
        copies: list[Any] = [_cloned(argument) for argument in inputs]
        *arguments, beta = copies
        graph = torch.cuda.CUDAGraph()
        with torch.random.fork_rng([self.device]):  # The replay gets the noise that the step would have had afresh.
            # Libraries choose their kernels and take their workspaces in a first pass, which cannot be recorded.
            self.stream.wait_stream(torch.cuda.current_stream(self.device))
            with torch.cuda.stream(self.stream):
                super().__call__(arguments, beta)
            with torch.cuda.graph(graph, self.memory, self.stream, capture_error_mode="thread_local"):
                terms = super().__call__(arguments, beta)
        torch.cuda.current_stream(self.device).wait_stream(self.stream)
        return Recording(graph, tensors_of(copies), terms, [parameter.grad for parameter in self.parameters])


def kind_of(argument: Argument) -> Hashable:
    """What must be the same in two steps for one to be a replay of the other."""
    if isinstance(argument, Tensor | Bundle):
        return tuple((one.shape, one.dtype) for one in tensors_of([argument]))
    return argument


def tensors_of(arguments: Sequence[Argument]) -> list[Tensor]:
    groups = (argument.tensors().values() if isinstance(argument, Bundle) else [argument] for argument in arguments)
    return [value for group in groups for value in group if isinstance(value, Tensor)]


def _cloned(argument: Argument) -> Argument:
    if isinstance(argument, Bundle):
        return argument.map(Tensor.clone)
    return argument.clone() if isinstance(argument, Tensor) else argument
