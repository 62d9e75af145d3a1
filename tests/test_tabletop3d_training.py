"""tabletop3d's training on the one loop."""

import numpy as np
import pytest
import torch
from conftest import DEVICE, same_weights

import wholepart
from wholepart import InputError
from wholepart.data.generators.toy_set import ToyRecipe, ToySet
from wholepart.models.tabletop3d import examples
from wholepart.models.tabletop3d.grid import Grid
from wholepart.models.tabletop3d.losses import WEIGHTS
from wholepart.models.tabletop3d.networks import Networks
from wholepart.training.muon import Muon, orthogonalised

pytest.importorskip("embreex")

NARROW = {"image_width": 4, "volume_width": 4, "surface_width": 8, "grouping_width": 8, "batch": 1, "quiet": True}


@pytest.fixture
def toys(monkeypatch):
    """Small scenes, in small grids."""
    monkeypatch.setattr("wholepart.models.tabletop3d.networks.GRID_SHAPES", {(16, 16, 16): 1})
    return ToySet(ToyRecipe("train", 1, views=3, size=(48, 64), objects=[4]))


def test_an_examples_views_show_the_geometry_that_it_is_taught(toys):
    rng = np.random.default_rng(3)
    example = examples.draw_example(toys.draw_scene(rng), Grid((32, 32, 16)), 3, True, rng, torch.device("cpu"))
    is_object = (example.label > 0) & (example.cover > 0.99)
    distance, label = example.nearest_object(example.views.cameras.unproject(example.true_depth)[is_object])
    assert is_object.sum() > 1000
    assert distance.quantile(0.9) < 0.3
    assert (label == example.label[is_object]).float().mean() > 0.95


def test_every_parameter_gets_a_gradient_and_one_example_is_learned(toys):
    networks = Networks(8, 8, 16, 8).to(DEVICE)
    optimiser, scene = Muon(networks.parameters(), 0.03), toys.draw_scene(np.random.default_rng(0))
    untrained, history = {name for name, _ in networks.named_parameters()}, []
    for _ in range(32):
        losses = networks.losses([scene], np.random.default_rng(1), np.random.default_rng(0))
        optimiser.zero_grad()
        sum(WEIGHTS[name] * loss for name, loss in losses.items()).backward()
        optimiser.step()
        untrained -= {
            name for name, weight in networks.named_parameters() if weight.grad is not None and weight.grad.any()
        }
        history.append(losses)
    assert not untrained
    for name in ("foreground", "occupancy", "overlap"):
        assert history[-1][name] < 0.5 * history[0][name], name


def test_the_seed_decides_the_weights(toys, tmp_path):
    first, again, other = (
        wholepart.train("tabletop3d", toys, tmp_path / str(run), steps=2, seed=seed, **NARROW)
        for run, seed in enumerate([0, 0, 1])
    )
    assert same_weights(first, again) or DEVICE != "cpu"
    assert not same_weights(first, other)


def test_it_learns_from_no_other_data(tmp_path):
    with pytest.raises(InputError, match="train it on 'toys'"):
        wholepart.train("tabletop3d", "household:test", tmp_path / "run", steps=1, **NARROW)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("shape", [(5, 40), (40, 5)])
def test_muon_keeps_the_singular_vectors_and_evens_the_values(shape):
    matrix = torch.randn(shape) * torch.rand(shape[1])
    left, _, right = torch.linalg.svd(matrix, full_matrices=False)
    torch.testing.assert_close(left.T @ orthogonalised(matrix) @ right.T, torch.eye(5), atol=0.35, rtol=0)
