"""A GPU can replay the steps of static stages. Without one, these tests check what a recording relies on."""

import pytest
import torch
from conftest import DEVICE
from torch.utils._python_dispatch import TorchDispatchMode

from wholepart.models import MODELS
from wholepart.models.rig import Rig
from wholepart.randomness import seeded
from wholepart.training.gradients import Gradients, ReplayedGradients, kind_of

CASES = [
    ("gmioo", {"slots": 2, "iterations": 1}),
    ("gmioo", {"slots": 2, "iterations": 1, "textured": True}),
    ("mulmon", {"max_observed": 2, "iterations": 2}),
    ("welis", {"max_observed": 2, "iterations": 2}),
    ("welis", {"max_observed": 2, "iterations": 2, "prior_training": "both", "prior_components": 3, "slot_beta": 0.1}),
]
# These read a tensor's values into Python, or make a tensor from Python's.
UNRECORDABLE = {"_local_scalar_dense", "is_nonzero", "nonzero", "lift_fresh", "masked_select", "equal"}


class Operations(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.names = []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        self.names.append(operation.overloadpacket.__name__)
        return operation(*args, **kwargs or {})


def static_stages(name, settings, clevr):
    """Each with its parameters, which alone take gradients, and six batches."""
    views = clevr[:12].select([0] if name == "gmioo" else [0, 3, 6])
    config = MODELS[name].preset("paper").changed({"resolution": 16, **settings})
    model = MODELS[name].model_class(config)(config, Rig.of(views.cameras, views.cameras)).to(DEVICE)
    for stage in model.stages():
        assert stage.is_static
        model.requires_grad_(False)
        parameters = [one.requires_grad_() for module in stage.modules for one in module.parameters()]
        yield stage, parameters, [views[start : start + 2].to(DEVICE) for start in range(0, 12, 2)]


@pytest.mark.parametrize(("name", "settings"), CASES)
def test_steps_of_one_kind_take_the_same_operations_and_none_waits_for_python(name, settings, clevr):
    for stage, parameters, batches in static_stages(name, settings, clevr):
        Gradients(stage, parameters)(stage.prepare(batches[0], 0, 0.0), 1.0)  # This makes the constants.
        of_kind = {}
        for step, batch in enumerate(batches):
            arguments = stage.prepare(batch, 100 * step, step / 6)
            arguments = [torch.tensor(one, device=DEVICE) if isinstance(one, float) else one for one in arguments]
            with Operations() as operations:
                Gradients(stage, parameters)(arguments, 1.0)
            assert not UNRECORDABLE & set(operations.names)
            assert of_kind.setdefault(tuple(map(kind_of, arguments)), operations.names) == operations.names
        assert len(of_kind) <= 2


@pytest.mark.skipif(DEVICE != "cuda", reason="needs a CUDA GPU")
@pytest.mark.parametrize(("name", "settings"), CASES)
def test_a_replayed_step_has_the_loss_and_gradients_of_a_fresh_one(name, settings, clevr):
    for stage, parameters, batches in static_stages(name, settings, clevr):
        fresh, replayed = Gradients(stage, parameters), ReplayedGradients(stage, parameters)
        for step, batch in enumerate(batches):
            results = []
            for gradients in (fresh, replayed):
                with seeded(step, torch.device(DEVICE)):
                    terms = gradients(stage.prepare(batch, 100 * step, step / 6), 1 / (1 + step))
                flat = torch.cat([one.grad.flatten() for one in parameters if one.grad is not None])
                results.append((terms.loss.item(), flat))
            (loss, expected), (replayed_loss, found) = results
            assert replayed_loss == pytest.approx(loss, rel=1e-4)
            assert (found - expected).norm() <= 1e-2 * expected.norm()  # The decoders compute in bfloat16.
            with torch.no_grad():  # A recording must follow the weights.
                for one in parameters:
                    one.mul_(1.02)
        assert len(replayed.recordings) <= 2
