"""What several models share, each against an independent answer."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from jaxtyping import TypeCheckError
from scipy import stats

from wholepart.distributions.concrete import relaxed_bernoulli
from wholepart.geometry.clustering import k_means
from wholepart.geometry.look_at import meeting_point, pose_of
from wholepart.geometry.nms import highest_cell, non_maximum_suppression
from wholepart.geometry.projection import back_projection, project
from wholepart.parts.anchor_encoder import AnchorEncoder
from wholepart.parts.anchors import ANCHOR_CHANNELS, Anchors, heatmap_of
from wholepart.parts.backgrounds import FlatBackground
from wholepart.parts.foreground import foreground_mask
from wholepart.parts.mixture_density import MixtureDensityNetwork
from wholepart.parts.proposals import ProposalReader
from wholepart.parts.refinement import refine
from wholepart.rendering.low_rank import curvature, fit_code, paint

FROM_ABOVE = torch.tensor([[1.0, 0, 0, 0], [0, 1, 0, 0], [0, 0, 0, 1]])[None, None]


def test_annotated_shapes_are_enforced():
    with pytest.raises(TypeCheckError, match="points"):
        project(FROM_ABOVE, torch.zeros(1, 5, 2))


@given(st.integers(0, 999), st.integers(1, 12), st.floats(0.05, 0.9))
def test_suppression_keeps_what_a_plain_loop_keeps(seed, count, radius):
    generator = torch.Generator().manual_seed(seed)
    points, score = torch.rand(20, 3, generator=generator), torch.randn(20, generator=generator)
    kept = []
    for i in score.argsort(descending=True).tolist():
        if all((points[i] - points[j]).norm() >= radius for j in kept):
            kept.append(i)
    picks, is_apart = non_maximum_suppression(score[None], points, torch.tensor(radius), count)
    assert picks[is_apart].tolist() == kept[:count]


def test_the_highest_cell_is_given_as_column_and_row():
    heatmap = torch.zeros(1, 3, 5)
    heatmap[0, 1, 4] = 2
    assert [part.tolist() for part in highest_cell(heatmap)] == [[2], [[4, 1]]]


def test_k_means_finds_clusters_and_leaves_an_empty_one_alone():
    true = torch.tensor([[0.0, 0], [5, 0], [0, 5]])
    points = (true + 0.1 * torch.randn(200, 3, 2)).flatten(0, 1)
    centres, distance = k_means(points, torch.cat([true + 1, torch.full((1, 2), 99.0)]), 3)
    torch.testing.assert_close(centres[:3], points.view(200, 3, 2).mean(0), atol=1e-3, rtol=0)
    assert centres[3].tolist() == [99, 99]
    assert distance.mean().item() == pytest.approx(stats.rayleigh.mean(scale=0.1), rel=0.05)


def test_cameras_that_look_at_a_point_meet_there():
    target, eye = np.array([1.0, -2, 0.5]), np.random.default_rng(0).normal(size=(4, 3)) * 5
    back = (eye - target) / np.linalg.norm(eye - target, axis=1, keepdims=True)
    right = np.cross([0, 0, 1], back)
    pose = torch.tensor(pose_of(right / np.linalg.norm(right, axis=1, keepdims=True), back, eye))
    torch.testing.assert_close(pose.det(), torch.ones(4).double())
    point, firmness = meeting_point(pose[:, :3, 3], pose[:, :3, 2], torch.zeros(3).double(), pull=1e-9)
    np.testing.assert_allclose(point, target, atol=1e-6)
    assert firmness > 0.05
    assert meeting_point(pose[:, :3, 3], pose[[0] * 4, :3, 2], point, pull=1e-9)[1] == pytest.approx(0, abs=1e-9)


def test_back_projection_undoes_projection():
    camera, points = FROM_ABOVE + 0.2 * torch.randn(1, 1, 3, 4) + torch.eye(3, 4) / 2, 0.2 * torch.randn(1, 6, 3)
    (xy, depth), (eye, to_ray) = project(camera, points), back_projection(camera)
    rays = torch.nn.functional.pad(xy, (0, 1), value=1) @ to_ray.mT
    torch.testing.assert_close((eye.mT + depth * rays)[0], points)


def test_a_relaxed_bernoulli_has_the_concrete_distribution():
    logit = torch.full((20000,), 0.7)
    expected = torch.distributions.RelaxedBernoulli(torch.tensor(0.5), logits=logit).sample()
    assert stats.ks_2samp(relaxed_bernoulli(logit, 0.5), expected).pvalue > 0.01
    hard = relaxed_bernoulli(logit, 0.0)
    assert hard.unique().tolist() == [0, 1]
    assert hard.mean().item() == pytest.approx(logit[0].sigmoid().item(), abs=0.01)


def test_a_background_code_is_recovered_in_spite_of_objects():
    basis, code = torch.randn(2, 3 + 4, 400), torch.randn(2, 12)
    colour = paint(basis, code)
    colour[..., :80] += 0.5
    torch.testing.assert_close(fit_code(basis, colour), code, atol=0.02, rtol=0)
    colour[..., :300] = 0.5
    torch.testing.assert_close(fit_code(basis, colour, torch.arange(400) >= 300), code, atol=0.01, rtol=0)


def test_curvature_is_that_of_a_parabola():
    rows, columns = torch.meshgrid(torch.arange(5.0), torch.arange(7.0), indexing="ij")
    assert curvature(torch.stack([3 * rows + columns, rows**2 - 2 * columns**2])[:, None]).tolist() == [0, 6]


def test_a_flat_background_and_its_foreground():
    image = torch.tensor([0.2, 0.4, 0.6])[None, :, None, None].repeat(1, 1, 12, 12)
    image[0, 0, :3] += torch.tensor([0.05, 0.15, 0.5])[:, None]
    background = FlatBackground()
    mask = foreground_mask(image - background(background.infer(image)))
    assert mask[0, 0, :4, 0].tolist() == pytest.approx([0, 0.5, 1, 0], abs=1e-5)


@pytest.mark.parametrize("learning", [False, True])
def test_refinement_with_a_fixed_rate_is_gradient_descent_in_any_grad_mode(learning):
    start, rate = torch.ones(2, 1, 3), torch.tensor(0.25, requires_grad=True)

    def evaluate(step, x):
        return 0.5 * x.square().sum((1, 2)), step

    with torch.set_grad_enabled(learning):
        end, steps = refine(start, 3, evaluate, lambda x, gradient, result, state: (-rate * gradient, state))
    torch.testing.assert_close(end, start * 0.75**3)
    assert (steps, end.requires_grad) == ([0, 1, 2], learning)
    if learning:  # The gradients that it follows are constants.
        assert torch.autograd.grad(end.mean(), rate)[0].item() == pytest.approx(-(1 + 0.75 + 0.75**2))


def test_a_mixture_density_network_starts_at_its_data_and_is_normalised():
    values = torch.randn(4000, 2) @ torch.tensor([[2.0, 2], [-0.2, 0.2]]) + 5
    network, given = MixtureDensityNetwork(1, 2, 32), torch.ones(1, 1)
    with torch.no_grad():
        network.init_from_data(values)
        grid = torch.cartesian_prod(*[torch.linspace(-5, 15, 200)] * 2)
        mass = network.log_prob(grid, given.expand(len(grid), 1)).exp().sum() * (20 / 199) ** 2
        samples = network.sample(given.expand(4000, 1), 1.0)
    assert mass.item() == pytest.approx(1, abs=0.01)
    torch.testing.assert_close(samples.mean(0), values.mean(0), atol=0.6, rtol=0)
    assert samples.T.corrcoef()[0, 1] > 0.95


def test_untrained_networks_propose_a_disc_where_it_is_and_in_its_colour():
    anchors, line = Anchors(15 * 15), torch.linspace(-0.7, 0.7, 15)
    anchors.points.copy_(torch.cartesian_prod(line, line, torch.zeros(1)))
    v, u = torch.meshgrid(*[(torch.arange(64) + 0.5) / 32 - 1] * 2, indexing="ij")
    is_inside = (u - 0.33).hypot(v + 0.42) < 0.15
    image = torch.where(is_inside, torch.tensor([1.0, 0, 0])[:, None, None], 0.5)[None, None]
    expert = AnchorEncoder(16, (16,))(image, image - 0.5, foreground_mask(image - 0.5), FROM_ABOVE, anchors)
    assert heatmap_of(expert.mean).shape == (1, 1, expert.mean.shape[-1] // ANCHOR_CHANNELS)
    proposals = ProposalReader()(expert.mean[:, 0], anchors, 3)
    assert (0.15 * proposals.position[0, 0]).tolist() == pytest.approx([0.33, -0.42, 0], abs=0.04)
    assert proposals.colour[0, 0].tolist() == pytest.approx([2, -2, -2], abs=0.4)
    assert proposals.objectness[0].argmax() == 0


def test_anchors_spread_over_where_objects_were():
    centres = torch.cat([torch.rand(300, 2) - 0.5, torch.full((300, 1), 0.2)], 1)
    anchors = Anchors(64)
    anchors.init_from_data(torch.cat([centres, centres + 9]), (torch.arange(600) < 300).float(), torch.tensor(0.1))
    assert torch.cdist(centres, anchors.points).amin(1).max() < 0.13
    assert (anchors.points[:, 2] - 0.2).abs().max() < 0.05
