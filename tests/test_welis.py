import numpy as np
import pytest
import torch
from conftest import DEVICE

import wholepart
from wholepart import Cameras, InputError, Views
from wholepart.models.rig import Rig
from wholepart.models.slots.training import rising_weights
from wholepart.models.welis.config import PRESETS
from wholepart.models.welis.model import WeLIS
from wholepart.training.schedule import Budget, Position, learning_rate


@pytest.fixture(scope="module")
def model():
    return wholepart.load("welis-clevr-mv", DEVICE)


@pytest.fixture(scope="module")
def paper(clevr):
    return WeLIS(PRESETS["paper"], Rig.of(clevr[:2].cameras, clevr[:2].cameras))


def test_the_paper_preset_has_the_layers_of_tables_3_to_7(paper):
    def weights(*modules):
        return [tuple(p.shape) for module in modules for p in module.parameters() if p.ndim > 1]

    nets, z, g, v = paper.networks, 16, 32, 3
    assert weights(nets.cnn) == [(32, 3, 3, 3), (32, 32, 3, 3), (64, 32, 3, 3), (64, 64, 3, 3)]
    assert weights(nets.embedding, nets.expert, paper.flow) == [
        (128, v),
        (v, 128),
        (256, 1024 + v),
        (2 * g, 256),
        (16, g),
        (16, g),
    ]
    assert weights(nets.sequence, nets.slot) == [(4 * 256, 2 * z + g), (4 * 256, 256), (2 * z, 256)]
    assert weights(nets.evidence, nets.update) == [
        (256, 4 * z + 2 * g),
        (256, 256),
        (4 * 2 * z, 256),
        (4 * 2 * z, 2 * z),
    ]
    layer = [(3 * 256, 256), (256, 256), (1024, 256), (256, 1024)]
    assert weights(paper.prior) == [(7, 256), (256, 2 * z), *layer * 3, (2 * z, 256)]
    assert paper.prior.body[0].self_attn.num_heads == 8
    assert weights(nets.projector, nets.broadcast) == [
        (512, z + v),
        (z, 512),
        (32, z + 2, 3, 3),
        *[(32, 32, 3, 3)] * 3,
        (4, 32, 1, 1),
    ]


def test_the_paper_recipe(paper):
    stages = paper.stages()
    assert Budget(steps=paper.config.default_steps).stage_progress(stages, Position(step=300_000)) == 1
    assert (learning_rate(stages[0], 0, 0), learning_rate(stages[0], 300_000, 1)) == pytest.approx((2e-4, 2e-4 * 0.73))
    assert paper.prior not in stages[0].modules
    assert stages[1].modules == [paper.prior]
    assert rising_weights(5) == pytest.approx(np.arange(1, 6) / 15)


@pytest.mark.unchecked_shapes
def test_the_paper_preset_overfits_two_scenes(clevr, tmp_path):
    scenes = clevr[:2].select([0, 5])
    image = torch.nn.functional.avg_pool2d(scenes.image[:, :, 14:46, 16:48].flatten(0, 1).movedim(-1, 1), 4)
    views = Views(image.movedim(1, -1).unflatten(0, (2, 2)), viewpoint=scenes.cameras.viewpoint)
    small = {"resolution": 8, "batch": 8, "slots": 3, "iterations": 2, "flows": 2, "lr": 1e-3, "prior": "none"}
    small |= {"geco": False, "beta": 0.01}  # so few pixels hardly outweigh the whole KL
    model = wholepart.train("welis", views, tmp_path, preset="paper", steps=700, quiet=True, **small)
    error = (model.infer(views).render().image - views.image).square().mean()
    assert error < 0.3 * (views.image - views.image.mean(0)).square().mean()  # of ignoring which scene it is


def test_bundled_weights_meet_their_targets_and_gain_from_views(model, clevr):
    one, three = (wholepart.evaluate(model, clevr.subset(range(24)), observe=views) for views in ([0], [0, 3, 6]))
    assert three["rmse"] < min(0.065, one["rmse"])
    assert three["miou"] > max(0.76, one["miou"])
    assert three["object_iou"] > 0.72


def test_refinement_improves_the_likelihood(model, clevr):
    seen = model.observe(clevr[:8].select([0, 3, 6]).to(DEVICE))
    with torch.no_grad():
        costs = model.posterior(seen, model.pixels(seen, training=False), draw=False).costs
    assert (torch.stack([cost.nll.mean() for cost in costs]).diff() < 0).all()


def test_the_structured_prior_invents_solid_objects(model):
    whole = torch.randn(32, model.config.global_latent)
    with_prior, without = (model.generate(whole, structured=structured, seed=0) for structured in (True, False))
    assert 3.5 < with_prior.count.float().mean() < 5.5
    undecided = [((scenes.presence - 0.5).abs() < 0.45).float().mean() for scenes in (with_prior, without)]
    assert undecided[0] < 0.05
    assert undecided[0] < undecided[1]


def test_poses_stand_in_for_viewpoint_vectors(model, clevr):
    views = clevr[0]
    derived = model.infer(Views(views.image, views.cameras.pose))
    torch.testing.assert_close(derived.latent, model.infer(views).latent, atol=1e-3, rtol=0)
    assert derived.render(Cameras(viewpoint=[[0, 0, 0]])).image.shape == (1, 64, 64, 3)


def test_views_that_the_model_cannot_read_are_named(model, clevr):
    image, viewpoint = clevr[0].image, clevr[0].cameras.viewpoint
    for views, message in [
        (Views(image), "'viewpoint' vector or a 'pose'"),
        (Views(image, viewpoint=np.zeros((10, 7))), "7 numbers"),
        (Views(image[:, :32], viewpoint=viewpoint), "aspect ratio"),
        (Views(image, viewpoint=viewpoint, valid=[False] * 10), "only padding"),
        (image, "expected Views"),
    ]:
        with pytest.raises(InputError, match=message):
            model.infer(views)
