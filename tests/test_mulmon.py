import pytest
import torch
from torch.distributions import Normal
from torch.nn.functional import layer_norm

from wholepart.models.mulmon.config import PRESETS
from wholepart.models.mulmon.paper import MulMON, image_inputs
from wholepart.models.rig import Rig
from wholepart.rendering.mixture import Layers


def build(clevr, **settings):
    return MulMON(PRESETS["paper"].changed(settings), Rig.of(clevr[:2].cameras, clevr[:2].cameras))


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
    found = image_inputs(Layers(mean[:, None], logit[:, None, :, 0]), image, sigma, per_channel=True)
    torch.testing.assert_close(found, torch.cat(parts, 2), atol=1e-3, rtol=1e-3)


def test_each_view_starts_from_the_posterior_of_the_one_before(clevr, monkeypatch):
    model, noise = build(clevr, resolution=16), torch.randn(5, 7, 16)
    observation = model.observe(clevr[:2].select([0, 4]))
    with torch.no_grad():
        both, first = (model.posterior(observation.select(slice(n)), noise=noise)[0].parameters for n in (2, 1))
        monkeypatch.setattr(model, "prior", lambda: first)
        second = model.posterior(observation.select(slice(1, 2)), noise=noise)[0].parameters
    torch.testing.assert_close(second, both)
    assert (both - first).abs().max() > 0.01


def test_the_objective_weights_views_and_decodings_as_the_official_code_does(clevr):
    model = build(clevr, resolution=8, iterations=3)
    episode = model.episode(model.observe(clevr[:1].select([0, 2, 4, 6])), 2)
    expected = episode.queries.nll.mean()
    for t, iterations in enumerate(episode.iterations, 1):
        for i, iteration in enumerate(iterations, 1):
            expected = expected + 2 * t / (2 * 3) * 2 * i / (3 * 4) * (iteration.decoding.nll + iteration.kl).sum()
        assert iterations[0].kl == 0
    terms = model.terms(episode, ramp=0.0)
    assert [len(iterations) for iterations in episode.iterations] == [3, 3]
    torch.testing.assert_close(terms.loss + terms.kl, expected)


def test_sampled_slots_are_independent_samples_of_lambda_0(clevr, monkeypatch):
    model = build(clevr, resolution=8)
    monkeypatch.setattr(model, "scene", lambda slots: slots)  # Decoding so many would take long.
    slots, (mean, log_variance) = model.sample(4000), model.lambda_0.detach().chunk(2)
    white = ((slots - mean) / (log_variance / 2).exp()).flatten(1)
    torch.testing.assert_close(white.T @ white / len(white), torch.eye(7 * 16), atol=0.1, rtol=0)
    assert float(model.sample_standard(200, seed=0).std()) == pytest.approx(1, abs=0.03)
