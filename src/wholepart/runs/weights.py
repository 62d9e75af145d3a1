"""Model weights on disk, as safetensors. Nothing is ever unpickled."""

from collections.abc import Mapping
from os import PathLike
from pathlib import Path

import torch
from torch import Tensor

from wholepart.errors import InputError
from wholepart.models import family
from wholepart.models.base import Model
from wholepart.models.calibration import Calibration
from wholepart.models.rig import Rig
from wholepart.randomness import seeded
from wholepart.runs.migrations import migrated_tensors
from wholepart.runs.packing import unpacked
from wholepart.runs.record import RECORD, Record, find_run
from wholepart.tensor_file import read_tensors

WEIGHTS = "weights.safetensors"


@torch.inference_mode(False)  # inference takes gradients through the weights
def load(run: str | PathLike[str], device: torch.device | str = "cpu") -> Model:
    """The model of a run folder, or bundled weights such as ``welis-clevr-mv``."""
    folder = find_run(run)
    record = Record.read(folder)
    try:
        model = build(record)
        model.training_data = record.data
        model.calibration = Calibration.of(record.calibration) if record.calibration else None
    except (TypeError, LookupError, ValueError) as error:
        raise InputError(f"{folder / RECORD} is damaged ({error}); restore it from a copy") from error
    if not (folder / WEIGHTS).is_file():
        raise InputError(f"{folder} has no {WEIGHTS}; if its training was cut short, go on with 'train --resume'")
    restore(model, read_tensors(folder / WEIGHTS)[0], folder / WEIGHTS)
    return model.to(device).eval()


def best_device() -> str:
    return "cuda" if torch.cuda.is_available() else "cpu"


def build(record: Record) -> Model:
    """The run's model before training."""
    with seeded(record.seed, torch.device("cpu")):
        return family(record.model).model_class(record.config)(record.config, Rig(**record.rig))


def restore(model: Model, weights: Mapping[str, Tensor], origin: Path) -> None:
    """Loads weights of any format."""
    own = model.state_dict()
    weights = migrated_tensors(model.name, vars(model.config), unpacked(weights, own), own)
    for name in sorted(own.keys() | weights.keys()):
        if name not in own or name not in weights or own[name].shape != weights[name].shape:
            raise InputError(
                f"{origin} does not fit this {model.name} model at '{name}': it is of another model or other settings"
            )
    model.load_state_dict(weights)
