"""Everything needed to go on training, in one file that is replaced atomically, and in a spare copy."""

import json
import shutil
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch import Tensor

from wholepart.errors import DataWarning, InputError
from wholepart.files import replacing
from wholepart.models.base import Model
from wholepart.runs.weights import restore
from wholepart.tensor_file import read_tensors, write_tensors

CHECKPOINTS = CHECKPOINT, SPARE = "checkpoint.safetensors", "checkpoint-spare.safetensors"

Moments = dict[int, dict[str, Tensor]]
"""The ``state`` part of an optimiser's `state_dict`, by parameter number."""


@dataclass(frozen=True)
class Checkpoint:
    """What the file holds beside the model's weights."""

    progress: dict[str, Any]
    """The training loop's own numbers, as JSON."""
    moments: Moments
    format: int
    """The run folder's format by which the moments are numbered."""


def write_checkpoint(folder: Path, model: Model, checkpoint: Checkpoint) -> None:
    tensors = {f"model/{name}": tensor for name, tensor in model.state_dict().items()}
    tensors |= {f"{i}/{name}": tensor for i, moments in checkpoint.moments.items() for name, tensor in moments.items()}
    plain = checkpoint.progress | {"format": checkpoint.format}
    write_tensors(folder / CHECKPOINT, tensors, {"state": json.dumps(plain)})
    with replacing(folder / SPARE) as target:
        shutil.copyfile(folder / CHECKPOINT, target)


def read_checkpoint[Parsed](folder: Path, model: Model, parse: Callable[[Checkpoint], Parsed]) -> Parsed | None:
    """Loads the checkpoint's weights into `model`, and gives the rest, parsed; None if the folder has no checkpoint.

    A checkpoint that `parse` cannot make sense of counts as damaged.
    """
    paths = [folder / name for name in CHECKPOINTS if (folder / name).is_file()]
    for path in paths:
        try:
            return _read(path, model, parse)
        except InputError:
            if path == paths[-1]:
                raise
            warnings.warn(f"{path} is damaged; going on from its spare copy", DataWarning, stacklevel=2)
    return None


def _read[Parsed](path: Path, model: Model, parse: Callable[[Checkpoint], Parsed]) -> Parsed:
    tensors, metadata = read_tensors(path)
    groups: dict[str, dict[str, Tensor]] = {}
    for key, tensor in tensors.items():
        group, _, name = key.partition("/")
        groups.setdefault(group, {})[name] = tensor
    restore(model, groups.pop("model", {}), path)
    try:
        progress = dict(json.loads(metadata["state"]))
        version = int(progress.pop("format", 1))
        return parse(Checkpoint(progress, {int(i): moments for i, moments in groups.items()}, version))
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(
            f"{path} is damaged ({error}); restore it from a copy, or go on from the run's weights with --init"
        ) from error
