"""What the training loop carries from step to step, and from one job to the next."""

from dataclasses import asdict, dataclass, field
from itertools import chain

import torch
from torch.optim import Optimizer

from wholepart.models.base import Model
from wholepart.runs import migrations
from wholepart.runs.checkpoint import Checkpoint, Moments
from wholepart.training.geco import Geco
from wholepart.training.schedule import Position


@dataclass
class State:
    """The state of training beside the model's weights."""

    position: Position = field(default_factory=Position)
    geco: Geco | None = None
    optimiser: Moments = field(default_factory=dict)
    """Of the current stage."""
    stored_format: int | None = None
    """Of the checkpoint that the moments come from, until an optimiser has taken them."""

    @staticmethod
    def of(checkpoint: Checkpoint) -> "State":
        progress = checkpoint.progress
        geco = progress["geco"] and Geco(**progress["geco"])
        return State(Position(**progress["position"]), geco, checkpoint.moments, checkpoint.format)

    def checkpoint(self) -> Checkpoint:
        progress = {"position": asdict(self.position), "geco": self.geco and asdict(self.geco)}
        return Checkpoint(progress, self.optimiser, self.stored_format or migrations.FORMAT)

    def take_moments(self, model: Model, optimiser: Optimizer) -> Moments:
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
