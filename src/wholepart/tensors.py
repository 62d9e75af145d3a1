"""What the types that travel have in common: they are bundles of tensors with an optional leading scene axis."""

import copy
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from wholepart.errors import InputError

Array = Tensor | np.ndarray | Sequence[Any]


def as_tensor(name: str, array: Array, dtype: torch.dtype | None = None) -> Tensor:
    """`array` as a tensor. Anything else is copied: NumPy arrays may be read-only, flipped or big-endian."""
    if not isinstance(array, Tensor):
        try:
            array = np.asarray(array)
            array = torch.from_numpy(array.astype(array.dtype.newbyteorder("="), order="C"))
        except (TypeError, ValueError) as error:
            raise InputError(f"{name} must be a rectangular array of numbers: {error}") from error
    return array if dtype is None else array.to(dtype)


def constant[T](function: Callable[..., T]) -> Callable[..., T]:
    """Remembers the small tensors that a function gives. Callers must not change them.

    They are never made in inference mode, as autograd could then not use them in a later call.
    """
    return lru_cache(32)(torch.inference_mode(False)(function))


def blank(shape: tuple[int, ...], dtype: torch.dtype, device: torch.device) -> Tensor:
    """Zeros that take time and memory only where they are written to, which NumPy's do and PyTorch's do not."""
    if device.type != "cpu" or 0 in shape:
        return torch.zeros(shape, dtype=dtype, device=device)
    return torch.from_numpy(np.zeros(shape, torch.empty(0, dtype=dtype, device=device).numpy().dtype))


def ordinary(tensor: Tensor) -> Tensor:
    """A tensor from inference mode, which is faster, as one that autograd can use later. Nothing is copied."""
    if not tensor.is_inference():
        return tensor
    return torch.from_dlpack(tensor) if tensor.numel() else tensor.clone()


def first_place(mask: Tensor) -> str:
    """Names the first true entry of a (V,) or (S, V) mask, for an error message."""
    index = mask.nonzero()[0].tolist()
    return ", ".join(f"{axis} {i}" for axis, i in zip(("scene", "view")[-len(index) :], index, strict=True))


class Bundle:
    """Tensors that describe one scene, or a batch of scenes along their first axis."""

    @property
    def batch_size(self) -> int | None:
        """The number of scenes, or None for a single scene without a scene axis."""
        raise NotImplementedError

    def map(self, function: Callable[[Tensor], Tensor]) -> Self:
        """A copy with `function` applied to every tensor."""
        result = copy.copy(self)
        for name, value in vars(self).items():
            if isinstance(value, Tensor):
                setattr(result, name, function(value))
            elif isinstance(value, Bundle):
                setattr(result, name, value.map(function))
        return result

    def tensors(self) -> dict[str, Tensor]:
        """Its own tensors by name, without those of the bundles in it."""
        return {name: value for name, value in vars(self).items() if isinstance(value, Tensor)}

    @property
    def requires_grad(self) -> bool:
        """Whether any tensor does."""
        return any(value.requires_grad for value in vars(self).values() if isinstance(value, Tensor | Bundle))

    def detach(self) -> Self:
        return self.map(Tensor.detach)

    def to(self, device: torch.device | str) -> Self:
        return self.map(lambda tensor: tensor.to(device))

    def batched(self) -> Self:
        """The same, with a scene axis."""
        return self.map(lambda tensor: tensor[None]) if self.batch_size is None else self

    def __getitem__(self, scenes: int | slice | list[int] | Tensor) -> Self:
        """One scene of a batch, or several."""
        self._require_batch()
        return self.map(lambda tensor: tensor[scenes])

    def __len__(self) -> int:
        return self._require_batch()

    def __bool__(self) -> bool:
        return True

    def __iter__(self) -> Iterator[Self]:
        return (self[i] for i in range(len(self)))

    def __repr__(self) -> str:
        shapes = (f"{name}={tuple(value.shape)}" for name, value in self.tensors().items())
        return f"{type(self).__name__}({', '.join(shapes)})"

    def _require_batch(self) -> int:
        if self.batch_size is None:
            raise TypeError(f"this {type(self).__name__} is one scene, not a batch; use select([...]) to pick views")
        return self.batch_size


def stacked[B: Bundle](scenes: Sequence[B]) -> B:
    """A batch of single scenes whose tensors have equal shapes."""
    batch = copy.copy(scenes[0])
    for name in batch.tensors():
        setattr(batch, name, torch.stack([getattr(scene, name) for scene in scenes]))
    return batch


def concatenated(batches: Sequence[Any]) -> Any:
    """Tensors, or dataclasses of them, joined along the scene axis."""
    first = batches[0]
    if first is None or isinstance(first, Tensor):
        return None if first is None else torch.cat(list(batches))
    return type(first)(**{name: concatenated([getattr(batch, name) for batch in batches]) for name in vars(first)})
