"""Seeded randomness that leaves the caller's own random state alone."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from wholepart.errors import InputError


@contextmanager
def seeded(seed: int | None, device: torch.device) -> Iterator[None]:
    """Random numbers inside the block follow from `seed`. With None they come from PyTorch's global state, as usual."""
    if seed is None:
        yield
        return
    if not 0 <= seed < 2**63:
        raise InputError(f"a seed must lie between 0 and 2**63 - 1, not {seed}")
    with torch.random.fork_rng([] if device.type == "cpu" else [device], device_type=device.type):
        torch.default_generator.manual_seed(seed)
        if device.type != "cpu":
            torch.get_device_module(device).manual_seed(seed)
        yield
