import pytest
import torch
from torch.distributions import Normal
from torch.nn.functional import layer_norm

from wholepart.models.mulmon.config import PRESETS
from wholepart.models.mulmon.model import MulMON
from wholepart.models.mulmon.networks import evidence
from wholepart.models.rig import Rig
from wholepart.rendering.mixture import Layers


def build(clevr, preset="paper", **settings):
    return MulMON(PRESETS[preset].changed(settings), Rig.of(clevr[:2].cameras, clevr[:2].cameras))


def test_the_paper_preset_has_the_official_codes_number_of_parameters(clevr):
    assert sum(parameter.numel() for parameter in build(clevr).parameters()) == 471_671


def test_the_refinements_inputs_match_autograd_and_their_definitions():
    sigma, image = 0.3, torch.rand(2, 1, 3, 50, dtype=torch.float64)
    mean, logit = torch.rand(2, 4, 3, 50, dtype=torch.float64).requires_grad_(), torch.randn(2, 4, 1, 50).double()
    mask, density = logit.softmax(1).requires_grad_(), Normal(mean, sigma).log_prob(image).exp()
    likelihood, whole = ((mask + 1e-6) * density).sum(1, keepdim=True), density.prod(2, keepdim=True)
    gradients = torch.autograd.grad(-likelihood.log().sum(), [mean, mask])
    without = torch.stack([sum((mask * whole)[:, j] for j in range(4) if j != k) for k in range(4)], 1)

    def standard(maps):
        return layer_norm(maps, maps.shape[2:], eps=0)

    parts = [image.expand_as(mean), mean, mask, logit, *map(standard, gradients), whole / whole.sum(1, keepdim=True)]
    parts += [standard(likelihood.prod(2, keepdim=True)).expand_as(mask), standard(without / (1 - mask + 1e-5))]
    found = evidence(Layers(mean[:, None], logit[:, None, :, 0]), image, sigma, per_channel=True)
    torch.testing.assert_close(found, torch.cat(parts, 2), atol=1e-3, rtol=1e-3)


def test_each_view_starts_from_the_posterior_of_the_one_before(clevr, monkeypatch):
    model, noise = build(clevr, resolution=16), torch.randn(5, 7, 16)
    seen = model.observe(clevr[:2].select([0, 4]))
    with torch.no_grad():
        both, first = (model.posterior(seen.views(slice(n)), noise=noise).slots.parameters for n in (2, 1))
        monkeypatch.setattr(model.networks, "start", lambda slots: first)
        second = model.posterior(seen.views(slice(1, 2)), noise=noise).slots.parameters
    torch.testing.assert_close(second, both)
    assert (both - first).abs().max() > 0.01


def test_invented_slots_are_independent_draws_of_the_learned_start(clevr):
    model = build(clevr, resolution=8)
    slots, (mean, log_variance) = model.networks.draw(4000, 7, 1.0), model.networks.first.chunk(2)
    white = ((slots - mean) / (log_variance / 2).exp()).flatten(1)
    torch.testing.assert_close(white.T @ white / len(white), torch.eye(7 * 16), atol=0.1, rtol=0)
    assert float(model.sample_standard(200, seed=0).latent.std()) == pytest.approx(1, abs=0.03)
