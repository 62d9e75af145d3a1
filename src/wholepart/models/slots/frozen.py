"""Copies of a module that training does not reach."""

from copy import deepcopy
from typing import cast
from weakref import WeakKeyDictionary

import torch
from torch import nn

_LAST_COPIES: WeakKeyDictionary[nn.Module, nn.Module] = WeakKeyDictionary()


def frozen_copy[Module: nn.Module](module: Module) -> Module:
    """The module as it is now. While its weights stay the same, all callers share one copy, and must not change it."""
    copy = _LAST_COPIES.get(module)
    if copy is None or not _have_same_weights(module, copy):
        copy = _LAST_COPIES[module] = deepcopy(module).requires_grad_(False).eval()
    return cast(Module, copy)


def _have_same_weights(a: nn.Module, b: nn.Module) -> bool:
    pairs = zip(a.state_dict().values(), b.state_dict().values(), strict=True)
    return all(x.device == y.device and x.dtype == y.dtype and torch.equal(x, y) for x, y in pairs)
