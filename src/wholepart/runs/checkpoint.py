"""Everything needed to go on training, in one file that is replaced atomically, and in a spare copy."""

import json
import shutil
import warnings
from dataclasses import asdict, dataclass, field
from itertools import chain
from pathlib import Path

import torch
from torch import Tensor
from torch.optim import Optimizer

from wholepart.errors import DataWarning, InputError
from wholepart.files import replacing
from wholepart.models.base import Model
from wholepart.runs import migrations
from wholepart.runs.weights import restore
from wholepart.tensor_file import read_tensors, write_tensors
from wholepart.training.geco import Geco
from wholepart.training.schedule import Position

CHECKPOINTS = CHECKPOINT, SPARE = "checkpoint.safetensors", "checkpoint-spare.safetensors"


@dataclass
class State:
    """The state of training beside the model's weights."""

    position: Position = field(default_factory=Position)
    geco: Geco | None = None
    optimiser: dict[int, dict[str, Tensor]] = field(default_factory=dict)
    """The ``state`` part of the current stage's optimiser, by parameter number."""
    stored_format: int | None = None
    """Of the checkpoint that those numbers come from, until an optimiser has taken them."""

    def take_moments(self, model: Model, optimiser: Optimizer) -> dict[int, dict[str, Tensor]]:
        """`optimiser`, numbered as this optimiser numbers its parameters, and laid out in memory as they are."""
        if self.stored_format is not None:
            name_of = {parameter: name for name, parameter in model.named_parameters()}
            groups = [[name_of[parameter] for parameter in group["params"]] for group in optimiser.param_groups]
            number = {name: i for i, name in enumerate(chain(*groups))}
            stored = (migrations.in_stored_order(model.name, vars(model.config), g, self.stored_format) for g in groups)
            names = enumerate(chain(*stored))
            self.optimiser = {number[name]: self.optimiser[i] for i, name in names if i in self.optimiser}
            self.stored_format = None
        # A file holds contiguous tensors. A fused optimiser walks a parameter and its moments in memory order, so it
        # would give the weights of a channels-last convolution each other's moments.
        for i, parameter in enumerate(chain(*(group["params"] for group in optimiser.param_groups))):
            for name, moment in self.optimiser.get(i, {}).items():
                if moment.ndim > 1 and moment.shape == parameter.shape:
                    self.optimiser[i][name] = torch.empty_like(parameter, dtype=moment.dtype).copy_(moment)
        return self.optimiser


def write_checkpoint(folder: Path, model: Model, state: State) -> None:
    tensors = {f"model/{name}": tensor for name, tensor in model.state_dict().items()}
    tensors |= {f"{i}/{name}": tensor for i, moments in state.optimiser.items() for name, tensor in moments.items()}
    plain: dict[str, object] = {"position": asdict(state.position), "geco": state.geco and asdict(state.geco)}
    plain["format"] = state.stored_format or migrations.FORMAT
    write_tensors(folder / CHECKPOINT, tensors, {"state": json.dumps(plain)})
    with replacing(folder / SPARE) as target:
        shutil.copyfile(folder / CHECKPOINT, target)


def read_checkpoint(folder: Path, model: Model) -> State | None:
    """Loads the checkpoint's weights into `model`, and gives the rest; None if the folder has no checkpoint."""
    paths = [folder / name for name in CHECKPOINTS if (folder / name).is_file()]
    for path in paths:
        try:
            return _read(path, model)
        except InputError:
            if path == paths[-1]:
                raise
            warnings.warn(f"{path} is damaged; going on from its spare copy", DataWarning, stacklevel=2)
    return None


def _read(path: Path, model: Model) -> State:
    tensors, metadata = read_tensors(path)
    groups: dict[str, dict[str, Tensor]] = {}
    for key, tensor in tensors.items():
        group, _, name = key.partition("/")
        groups.setdefault(group, {})[name] = tensor
    restore(model, groups.pop("model", {}), path)
    try:
        plain = json.loads(metadata["state"])
        geco = plain["geco"] and Geco(**plain["geco"])
        optimiser = {int(i): moments for i, moments in groups.items()}
        return State(Position(**plain["position"]), geco, optimiser, int(plain.get("format", 1)))
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(
            f"{path} is damaged ({error}); restore it from a copy, or delete it to start afresh"
        ) from error
