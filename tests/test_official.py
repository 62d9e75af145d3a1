"""The ``paper`` presets of MulMON and GMIOO give what their authors' code gives, at the published widths.

``stored/official`` has the inputs, and the outputs in float64 of NanboLi/MulMON (commit 2175dcf) and of
jinyangyuan/infinite-occluded-objects (47f8c8e, with the corner-aligned grids of PyTorch 1.0). That code had the weights
and the noise that this file draws. Never write them from our own models. The weights follow from the parameters' names,
so a renamed parameter must keep its old name here.

Ours run in float64 too. In float32, rounding may tip a ReLU, and with it the gradient that MulMON's refinement reads.
"""

import math
import zlib
from pathlib import Path

import numpy as np
import pytest
import torch

from wholepart import Views
from wholepart.models import MODELS
from wholepart.models.rig import Rig

STORED = Path(__file__).parent / "stored/official"
MULMON = {"resolution": 48, "slots": 4}  # Its images are 48x32, so that a swap of the axes shows.
OBSERVED = 2  # of its four views
PROGRESS = (0.2, 0.7)  # of GMIOO's training: one in each half of its schedule


def normal(name, shape):
    """NumPy promises that this generator's stream never changes."""
    return torch.from_numpy(np.random.RandomState(zlib.crc32(name.encode())).standard_normal(shape))


def drawn_weights(model):
    """Larger than at the start of training, so that slots differ and every layer matters."""
    weights = {}
    for name, parameter in model.named_parameters():
        noise = normal(name, parameter.shape)
        is_gain = parameter.ndim == 1 and name.endswith("weight")
        weights[name] = noise / math.sqrt(parameter[0].numel()) if parameter.ndim > 1 else is_gain + 0.1 * noise
    return weights


def build(name, views, **settings):
    config = MODELS[name].preset("paper").changed(settings)
    model = MODELS[name].model_class(config)(config, Rig.of(views.cameras, views.cameras)).double()
    model.load_state_dict(drawn_weights(model), strict=False)
    return model


def summary(gradients):
    """For each parameter, by name: its gradient's length, and its component along a random direction."""
    rows = []
    for name, gradient in sorted(gradients.items()):
        direction = normal(f"direction {name}", gradient.shape)
        rows.append([gradient.norm().item(), (gradient * direction).sum().item()])
    return np.array(rows)


def in_float64(views):
    return views.map(lambda field: field.double() if field.is_floating_point() else field)


def assert_same_gradients(model, expected, tolerance):
    found = summary({name: parameter.grad for name, parameter in model.named_parameters()})
    lengths = expected[:, :1]
    np.testing.assert_allclose(found / lengths, expected / lengths, atol=tolerance, rtol=0)


@pytest.fixture
def restart_noise(monkeypatch):
    """The n-th draw of Gaussian noise since the last restart is the same as the official code's."""
    draws = []

    def randn_like(tensor):
        draws.append(tensor.shape)
        return normal(f"noise {len(draws)}", tensor.shape).to(tensor)

    monkeypatch.setattr(torch, "randn_like", randn_like)
    return draws.clear


def test_mulmon_has_the_official_posterior_loss_and_gradients(restart_noise, monkeypatch):
    stored = dict(np.load(STORED / "mulmon.npz"))
    views = Views(stored["image"], viewpoint=stored["viewpoint"])
    model = build("mulmon", views, **MULMON)
    monkeypatch.setattr(model, "random_observed_count", lambda views: OBSERVED)
    restart_noise()
    observation, observed, ramp = model.prepare(in_float64(views), step=0, progress=0)
    episode = model.episode(observation, observed)
    terms = model.terms(episode, ramp)
    (terms.loss + terms.kl).backward()

    layers = episode.iterations[-1][-1].decoding.layers
    np.testing.assert_allclose(layers.colour[0, 0, ..., ::37].detach(), stored["colour"], atol=1e-5)
    np.testing.assert_allclose(layers.logit[0, 0, ..., ::37].detach(), stored["logit"], atol=1e-5)
    np.testing.assert_allclose(episode.slots.parameters[0].detach(), stored["posterior"], atol=1e-5)
    assert (terms.loss + terms.kl).item() == pytest.approx(stored["loss"].item(), rel=1e-7)
    assert_same_gradients(model, stored["gradients"], 1e-4)


def test_gmioo_has_the_official_layers_losses_and_gradients(restart_noise):
    stored = dict(np.load(STORED / "gmioo.npz"))
    views = Views(stored["image"])
    model = build("gmioo", views)
    views = in_float64(views)
    image = model.images(views)
    (stage,) = model.stages()
    restart_noise()
    with torch.no_grad():
        passes = model.posteriors(image, sample=True)
    found = {
        "logit": [one.logit for one in passes],
        "shape": [one.stack.shape[..., ::5, ::5] for one in passes],
        "colour": [one.stack.colour[..., ::5, ::5] for one in passes],
        "background": [one.stack.background for one in passes],
    }
    for name, values in found.items():
        np.testing.assert_allclose(torch.stack(values), stored[name], atol=1e-5, err_msg=name)

    # The official code reports the negative ELBO, whichever error it descends. Ours ends as that, but for a constant.
    restart_noise()
    with torch.no_grad():
        loss = stage.terms(views, step=0, progress=1).loss + model.gaussian_nll(torch.zeros(2), image).mean()
    assert loss.item() == pytest.approx(stored["loss"].item(), rel=1e-5)

    for progress in PROGRESS:
        restart_noise()
        stage.terms(views, step=0, progress=progress).loss.backward()
    assert_same_gradients(model, stored["gradients"], 1e-3)
