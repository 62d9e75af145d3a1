"""Each published model's `elbo`, against the same bound written out with `torch.distributions`.

The tests listen to the samples that the model takes, so that both sides score the same latents.
"""

import itertools
import math

import pytest
import torch
from torch.distributions import Categorical, Independent, MixtureSameFamily, Normal, kl_divergence

from wholepart import InputError, Views, evaluate
from wholepart.distributions.gaussian import Gaussian
from wholepart.distributions.stick_breaking import stick_breaking_kl, unordered_presence_kl
from wholepart.models import MODELS
from wholepart.models.rig import Rig
from wholepart.rendering.pixels import Pixels

SIZE = (12, 16)
STANDARD = Normal(0.0, 1.0)
both_presets = pytest.mark.parametrize("preset", ["fast", "paper"])


@pytest.fixture(autouse=True)
def _no_gradients():
    with torch.no_grad():
        yield


@pytest.fixture
def views(clevr):
    two = clevr[:2].select([0, 4])
    return Views(two.image[:, :, 8:56:4, ::4], viewpoint=two.cameras.viewpoint)


@pytest.fixture
def samples(monkeypatch):
    """Each Gaussian that is sampled, as a `Normal`, with the value that it gave."""
    heard, original = [], Gaussian.sample

    def sample(self, temperature=1.0):
        heard.append((normal(self.parameters), original(self, temperature)))
        return heard[-1][1]

    monkeypatch.setattr(Gaussian, "sample", sample)
    return heard


def normal(parameters):
    mean, log_variance = parameters.chunk(2, -1)
    return Normal(mean, (log_variance / 2).exp())


def build(name, preset, views, **settings):
    config = MODELS[name].preset(preset).changed({"resolution": 16, "slots": 3, **settings})
    return MODELS[name].model_class(config)(config, Rig.of(views.cameras, views.cameras))


def outputs_of(module):
    outputs = []
    module.register_forward_hook(lambda module, inputs, output: outputs.append(output))
    return outputs


def assert_same_nats(found, expected):
    torch.testing.assert_close(found, expected, rtol=1e-5, atol=0.01)


def spatial_mixture_log_likelihood(model, slots, views):
    layers = model.decoder.for_views(views.cameras.viewpoint, Pixels.grid(SIZE, slots.device))(slots)
    logits, colours = layers.logit.permute(0, 1, 3, 2), layers.colour.permute(0, 1, 4, 2, 3)  # (B, V, P, K, 3)
    if model.config.per_channel:
        choice = Categorical(logits=logits[..., None, :].expand_as(colours.mT))
        mixture = MixtureSameFamily(choice, Normal(colours.mT, model.config.sigma))
    else:
        mixture = MixtureSameFamily(Categorical(logits=logits), Independent(Normal(colours, model.config.sigma), 1))
    return mixture.log_prob(views.image.flatten(2, 3)).flatten(1).sum(1)


@pytest.mark.parametrize(("preset", "settings"), [("fast", {"global_latent": 44}), ("paper", {})])
def test_welis_gives_equation_7(preset, settings, views, samples):
    model = build("welis", preset, views, **settings)
    model.flow.u.normal_(0, 0.3)  # An untrained flow is too near the identity to show a mistake.
    found = model.elbo(views)
    q_start, start = samples[0]
    q_slots, slots = samples[model.config.iterations]

    end = model.flow(start)[0]
    jacobians = [torch.autograd.functional.jacobian(lambda z: model.flow(z[None])[0][0], z) for z in start]
    change = (STANDARD.log_prob(start) - STANDARD.log_prob(end)).sum(1) - torch.stack(jacobians).slogdet().logabsdet
    global_kl = kl_divergence(q_start, STANDARD).sum(1) + change

    prior = model.prior(model.initial_slots(end))
    components = normal(prior.components.parameters)
    if preset == "paper":
        slot_kl = kl_divergence(q_slots, Normal(components.loc[:, :, 0], components.scale[:, :, 0])).sum((1, 2))
    else:
        mixture = MixtureSameFamily(Categorical(logits=prior.logits), Independent(components, 1))
        slot_kl = -q_slots.entropy().sum((1, 2)) - mixture.log_prob(samples[-1][1]).sum(1)
    assert change.abs().min() > 0.05
    assert_same_nats(found, spatial_mixture_log_likelihood(model, slots, views) - global_kl - slot_kl)


@both_presets
def test_mulmon_gives_the_bound_under_its_learned_prior(preset, views, samples, monkeypatch):
    model = build("mulmon", preset, views, iterations=2)
    monkeypatch.setattr(model, "mask_floor", 0.0)  # It is the source's, and leaves the mixture not quite normalised.
    found = model.elbo(views)
    q, slots = samples[-1]
    kl = kl_divergence(q, normal(model.prior())).sum((1, 2))
    assert_same_nats(found, spatial_mixture_log_likelihood(model, slots, views) - kl)


def occluded_log_likelihood(stack, presence, image, sigma):
    """Its expectation over every outcome of z^ind z^dep at each pixel, which shows the nearest object that is there."""
    colours = torch.cat([stack.colour.expand(-1, -1, -1, *SIZE), stack.background.expand_as(image)[:, None]], 1)
    log_densities = Normal(colours, sigma).log_prob(image[:, None]).sum(2)  # (B, K + 1, H, W)
    total = torch.zeros(len(image))
    for scene, opacity in enumerate(presence[..., None, None] * stack.shape):
        nearest_first = stack.depth[scene].argsort(stable=True).tolist()
        for is_there in itertools.product((False, True), repeat=len(opacity)):
            chance = math.prod(alpha if there else 1 - alpha for alpha, there in zip(opacity, is_there, strict=True))
            shown = next((k for k in nearest_first if is_there[k]), -1)
            total[scene] += (chance * log_densities[scene, shown]).sum()
    return total


def test_gmioos_paper_preset_gives_the_bound_of_its_last_pass(views, samples):
    views = views.select([0])
    model = build("gmioo", "paper", views, patch=8)
    presence_outputs = outputs_of(model.encoder.presence_head)
    found = model.elbo(views)
    (q_background, background), *objects = samples[-7:]
    poses, whats = objects[::2], objects[1::2]
    tau1, tau2, logit = torch.stack(presence_outputs[-3:], 1).unbind(2)

    kl = kl_divergence(q_background, STANDARD).sum(1)
    kl += sum(kl_divergence(q, Normal(0.0, 0.5)).sum(1) for q, _ in poses)
    kl += sum(kl_divergence(q, STANDARD).sum(1) for q, _ in whats)
    kl += stick_breaking_kl(logit, tau1.exp().log1p(), tau2.exp().log1p(), 1e-3)  # test_probability.py checks it.
    latent = torch.stack([torch.cat([pose, what], 1) for (_, pose), (_, what) in zip(poses, whats, strict=True)], 1)
    stack = model.decode(latent, background)
    assert_same_nats(found, occluded_log_likelihood(stack, logit.sigmoid(), model.images(views), 0.3) - kl)


def test_gmioos_fast_preset_scores_the_sample_that_infer_gives(views):
    views = views.select([0])
    model = build("gmioo", "fast", views, sharpen=False)
    image = model.images(views)
    torch.manual_seed(5)
    (posterior,) = model.posteriors(image, model.config.iterations, sample=True)
    presence = posterior.logit.sigmoid()
    kl = (presence * posterior.kl).sum(1) + unordered_presence_kl(posterior.logit, 1e-3)
    kl += kl_divergence(Normal(posterior.background_latent, math.exp(-4)), STANDARD).sum(1)
    assert torch.equal(model.infer(views, seed=5).latent, posterior.latent)
    assert_same_nats(model.elbo(views, seed=5), occluded_log_likelihood(posterior.stack, presence, image, 0.3) - kl)


@both_presets
def test_air_pays_for_the_count_and_for_the_objects_that_exist(preset, views, samples):
    views = views.select([0])
    model = build("air", preset, views, more=0.3)
    found = model.elbo(views, seed=1)
    (q_background, background), *objects = samples
    torch.manual_seed(1)
    posterior = model.posterior(model.images(views), sample=True)

    where_prior = Normal(torch.tensor([0, 0, -0.4, -0.4]), torch.tensor([0.5, 0.5, 0.2, 0.2]))
    mean = model.background(background)
    kl = kl_divergence(q_background, STANDARD).sum(1)
    for exists, (q_where, where), (q_what, what) in zip(posterior.exists.T, objects[::2], objects[1::2], strict=True):
        mean = mean + exists[:, None, None, None] * model.pasted_patch(torch.cat([where, what], 1))
        kl += exists * (kl_divergence(q_where, where_prior).sum(1) + kl_divergence(q_what, STANDARD).sum(1))

    def counts(more):
        reached = torch.nn.functional.pad(more.cumprod(1), (1, 0), value=1)
        return Categorical(reached * torch.nn.functional.pad(1 - more, (0, 1), value=1))

    kl += kl_divergence(counts(posterior.logit.sigmoid()), counts(torch.full((2, 3), 0.3)))
    assert posterior.exists.any()
    assert_same_nats(found, Normal(mean, 0.3).log_prob(model.images(views)).sum((1, 2, 3)) - kl)


@both_presets
def test_nem_gives_the_likelihood_of_its_fitted_mixture_and_pays_nothing_for_the_fit(preset, views):
    views = views.select([0])
    model = build("nem", preset, views, iterations=2)
    scenes = model.infer(views, seed=1)
    means = model.component_mean(scenes.latent.flatten(0, 1)).unflatten(0, (2, 3)).permute(0, 3, 4, 1, 2)
    components = Independent(Normal(means + scenes.background_latent[:, None, None, None], 0.25), 1)
    mixture = MixtureSameFamily(Categorical(torch.ones(means.shape[:4])), components)
    assert_same_nats(model.fitted_log_likelihood(views, seed=1), mixture.log_prob(views.image[:, 0]).sum((1, 2)))
    assert model.fitted_log_likelihood(views[0]).shape == ()
    with pytest.raises(InputError, match="call fitted_log_likelihood"):
        model.elbo(views)
    assert {"elbo", "fitted_log_likelihood"} & evaluate(model, views).means.keys() == {"fitted_log_likelihood"}
