"""Gaussians, flows, mixtures, stick-breaking and GECO, each against an independent answer."""

import math

import numpy as np
import pytest
import torch
from scipy import integrate, stats
from torch import distributions as td

from wholepart.distributions.flow import PlanarFlow, through_flow
from wholepart.distributions.gaussian import Gaussian, mean_of_experts, product_of_experts
from wholepart.distributions.mixtures import GaussianMixture
from wholepart.distributions.stick_breaking import stick_breaking_kl, unordered_presence_kl
from wholepart.models.base import Constraint
from wholepart.rendering.mixture import Layers
from wholepart.training.geco import Geco


def normal(gaussian):
    return td.Independent(td.Normal(gaussian.mean, (gaussian.log_variance / 2).exp()), 1)


def bent_flow(size, steps=16):
    flow = PlanarFlow(size, steps).double().requires_grad_(False)
    flow.u.normal_(0, 0.7)
    flow.b.normal_()
    return flow


def test_product_of_experts_is_the_normalised_product_of_densities():
    experts = Gaussian.of(torch.randn(1, 3, 2, dtype=torch.float64))
    means, deviations = experts.mean.ravel().numpy(), (experts.log_variance / 2).exp().ravel().numpy()

    def moment(power):
        return integrate.quad(
            lambda z: z**power * stats.norm.pdf(z) * stats.norm.pdf(z, means, deviations).prod(), -8, 8
        )[0]

    product, mean = product_of_experts(experts, torch.ones(1, 3, dtype=torch.bool)), moment(1) / moment(0)
    assert product.mean.item() == pytest.approx(mean, abs=1e-6)
    assert product.log_variance.exp().item() == pytest.approx(moment(2) / moment(0) - mean**2, abs=1e-6)


def test_product_of_two_known_experts():
    experts = Gaussian(torch.tensor([[[1.0], [4.0]]]), torch.tensor([[[1.0], [0.5]]]).log())
    product = product_of_experts(experts, torch.ones(1, 2, dtype=torch.bool))
    assert (product.mean.item(), product.log_variance.exp().item()) == pytest.approx((9 / 4, 1 / 4))


@pytest.mark.parametrize("join", [product_of_experts, mean_of_experts])
def test_padding_is_no_expert(join):
    parameters, valid = torch.randn(2, 4, 6), torch.tensor([[True, False, True, False]] * 2)
    expected = join(Gaussian.of(parameters[:, ::2]), valid[:, ::2])
    torch.testing.assert_close(join(Gaussian.of(parameters), valid).parameters, expected.parameters)


def test_flow_log_determinant_matches_autograd():
    flow = bent_flow(5)
    for z in torch.randn(8, 1, 5, dtype=torch.float64):
        sign, expected = torch.autograd.functional.jacobian(lambda z: flow(z)[0], z)[0, :, 0].slogdet()
        assert sign == 1
        torch.testing.assert_close(flow(z)[1][0], expected)


def test_flow_is_a_chain_of_planar_steps():
    flow, z = bent_flow(4, 3), torch.randn(5, 4, dtype=torch.float64)
    expected = z
    for w, u, b in zip(flow.w, flow.u, flow.b, strict=True):
        u = u + (torch.log1p((math.e - 1) * (w @ u).exp()) - 1 - w @ u) * w / (w @ w)
        assert w @ u > -1
        expected = expected + u * (expected @ w + b).tanh()[:, None]
    torch.testing.assert_close(flow(z)[0], expected)


def test_gaussian_kls_match_monte_carlo():
    q, p = (Gaussian.of(0.6 * torch.randn(8)) for _ in range(2))
    z = normal(q).sample((400_000,))
    standard = normal(Gaussian.of(torch.zeros(8)))
    assert q.kl(p).item() == pytest.approx((normal(q).log_prob(z) - normal(p).log_prob(z)).mean().item(), rel=0.02)
    assert q.kl().item() == pytest.approx((normal(q).log_prob(z) - standard.log_prob(z)).mean().item(), rel=0.02)


def test_kl_after_the_flow_matches_a_histogram_of_its_draws():
    base = Gaussian.of(torch.tensor([0.5, -1.0], dtype=torch.float64).expand(400_000, 2))
    z, kl = through_flow(base, bent_flow(1, 4), sample=True)
    counts, edges = np.histogram(z[:, 0].numpy(), 400)
    assert kl.mean().item() == pytest.approx(
        stats.entropy(counts, np.diff(stats.norm.cdf(edges))) - np.log(np.diff(stats.norm.cdf(edges)).sum()), abs=0.01
    )


@pytest.mark.parametrize("components", [1, 3])
def test_kl_to_a_mixture_matches_monte_carlo(components):
    mixture, q = (
        GaussianMixture(torch.randn(components), Gaussian.of(0.5 * torch.randn(components, 4))),
        Gaussian.of(0.5 * torch.randn(4)),
    )
    truth = td.MixtureSameFamily(td.Categorical(logits=mixture.logits), normal(mixture.components))
    z = normal(q).sample((200_000,))
    estimate = mixture.kl_from(Gaussian.of(q.parameters.expand(200_000, -1))).mean()
    assert estimate.item() == pytest.approx((normal(q).log_prob(z) - truth.log_prob(z)).mean().item(), abs=0.03)
    many = GaussianMixture(
        mixture.logits.expand(200_000, -1), Gaussian.of(mixture.components.parameters.expand(200_000, -1, -1))
    ).sample()
    torch.testing.assert_close((many.mean(0), many.var(0)), (truth.mean, truth.variance), atol=0.03, rtol=0)


@pytest.mark.parametrize("per_channel", [False, True])
def test_spatial_mixture_matches_torch_distributions(per_channel):
    layers, target = Layers(torch.rand(2, 3, 4, 3, 5), 3 * torch.randn(2, 3, 4, 5)), torch.rand(2, 3, 3, 5)
    logit, colour = layers.logit.transpose(2, 3), layers.colour.permute(0, 1, 4, 2, 3)
    if per_channel:
        mixture = td.MixtureSameFamily(
            td.Categorical(logits=logit[..., None, :].expand(-1, -1, -1, 3, -1)), td.Normal(colour.mT, 0.1)
        )
        expected = -mixture.log_prob(target.mT).sum(-1)
    else:
        mixture = td.MixtureSameFamily(td.Categorical(logits=logit), td.Independent(td.Normal(colour, 0.1), 1))
        expected = -mixture.log_prob(target.mT)
    torch.testing.assert_close(layers.nll(target, 0.1, per_channel=per_channel), expected, atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(layers.blend(), mixture.mean.mT)


@pytest.mark.parametrize(("slots", "slack"), [(1, 0.01), (4, 1.0)])
def test_stick_breaking_kl_bounds_monte_carlo_and_is_exact_for_one_slot(slots, slack):
    logit, tau1, tau2 = torch.randn(slots).double(), 2 + 4 * torch.rand(slots).double(), 1 + torch.rand(slots).double()
    sticks, presence = td.Beta(tau1, tau2), td.Bernoulli(logits=logit)
    nu, z = sticks.sample((300_000,)), presence.sample((300_000,))
    prior = td.Beta(torch.tensor(2.5).double(), 1.0).log_prob(nu) + td.Bernoulli(nu.cumprod(1)).log_prob(z)
    truth = (sticks.log_prob(nu) + presence.log_prob(z) - prior).sum(1).mean().item()
    assert truth - 0.01 < stick_breaking_kl(logit, tau1, tau2, 2.5).item() < truth + slack


def test_each_further_object_costs_more_in_any_order():
    logits = torch.where(torch.arange(6) < torch.arange(6)[:, None], 12.0, -12.0)
    costs = unordered_presence_kl(logits, 1e-3)
    assert (costs.diff() > 5).all()
    torch.testing.assert_close(unordered_presence_kl(logits[:, torch.randperm(6)], 1e-3), costs)


@pytest.mark.parametrize("target", [0.04, 0.25])
def test_geco_reaches_its_constraint_at_the_true_multiplier(target):
    """Minimise x^2 such that (x - 1)^2 <= target: then x = 1 - sqrt(target), and beta = (1 - x) / x."""
    geco, constraint, x = Geco.starting_at(0.5), Constraint(target, 0.1, (1e-3, 100), delay=10), 0.0
    for step in range(20_000):
        x -= 0.1 * (2 * (x - 1) + geco.beta * 2 * x)
        geco.update(constraint, (x - 1) ** 2, step)
    assert (x - 1) ** 2 == pytest.approx(target, rel=0.01)
    assert geco.beta == pytest.approx(target**0.5 / (1 - target**0.5), rel=0.02)


@pytest.mark.parametrize(("error", "beta"), [(9.0, 0.01), (-9.0, 2.0)])
def test_geco_waits_and_then_stays_in_its_range(error, beta):
    geco, constraint = Geco.starting_at(0.5), Constraint(0, 1, (0.01, 2), delay=5)
    for step in range(500):
        assert step > 5 or geco.beta == pytest.approx(0.5)
        geco.update(constraint, error, step)
    assert geco.beta == pytest.approx(beta)
