"""Weights in about four bits each, for a bundle that would be too large in half precision.

Each large matrix is rounded to whole steps, with one size of step for each row, and those integers are compressed. In
the file, the tensors ``NAME:steps`` and ``NAME:step_size`` then stand for ``NAME``. Training never writes them. To
pack a run, call ``write_tensors(path, packed(model.state_dict()))``, and then calibrate it again.
"""

from collections.abc import Mapping
from compression import zstd

import numpy as np
import torch
from torch import Tensor

STEPS = ":steps"
STEP_SIZE = ":step_size"
LEAST_PACKED = 1 << 15  # numbers in a matrix. Smaller tensors are stored in half precision.
RELATIVE_STEP = 0.25  # of a row's root mean square, so that the error is 7% of that
MOST_STEPS = 127  # from zero. A row with an outlier takes longer steps, to fit in a byte.


def packed(weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """A model's state dict, as `write_tensors` should store it."""
    stored = {}
    for name, weight in weights.items():
        if not weight.is_floating_point():
            stored[name] = weight
        elif weight.ndim != 2 or weight.numel() < LEAST_PACKED:
            stored[name] = weight.half()
        else:
            typical = weight.square().mean(1, keepdim=True).sqrt()
            largest = weight.abs().amax(1, keepdim=True)
            step_size = torch.maximum(RELATIVE_STEP * typical, largest / MOST_STEPS)  # (rows, 1)
            steps = (weight / step_size).nan_to_num().round().to(torch.int8)  # A row of zeros gives 0 / 0.
            compressed = zstd.compress(steps.numpy().tobytes())
            stored[name + STEPS] = torch.tensor(np.frombuffer(compressed, np.uint8))
            stored[name + STEP_SIZE] = step_size
    return stored


def unpacked(stored: Mapping[str, Tensor], own: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """The weights that a file stands for. `own` is the model's state dict, which has their shapes.

    A matrix that does not fit its shape stays packed, so that loading reports it as any other mismatch.
    """
    weights = dict(stored)
    for name, like in own.items():
        if name + STEPS not in stored or name + STEP_SIZE not in stored:
            continue
        try:
            # One byte more than is wanted tells a longer matrix, without unpacking it all.
            raw = zstd.ZstdDecompressor().decompress(stored[name + STEPS].numpy().tobytes(), like.numel() + 1)
            steps = torch.tensor(np.frombuffer(raw, np.int8)).view(like.shape)
            weights[name] = steps * stored[name + STEP_SIZE].view(len(like), 1)
        except zstd.ZstdError, RuntimeError, TypeError:
            continue
        del weights[name + STEPS], weights[name + STEP_SIZE]
    return weights
