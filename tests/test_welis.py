from dataclasses import asdict

import numpy as np
import pytest
import torch
from conftest import DEVICE

import wholepart
from wholepart import Cameras, InputError, Views
from wholepart.models import MODELS
from wholepart.models.rig import Rig
from wholepart.models.slots.curriculum import neighbouring_views
from wholepart.models.slots.fast.landmarks import Landmarks, triangulate
from wholepart.models.slots.model import SlotModel
from wholepart.models.slots.training import mean_over_iterations
from wholepart.models.welis.config import PRESETS
from wholepart.models.welis.paper import WeLIS
from wholepart.rendering.pixels import Pixels
from wholepart.training.schedule import Budget, Position, learning_rate


@pytest.fixture(scope="module")
def model():
    return wholepart.load("welis-clevr-mv", DEVICE)


@pytest.fixture(scope="module")
def paper(clevr):
    return WeLIS(PRESETS["paper"], Rig.of(clevr[:2].cameras, clevr[:2].cameras))


def test_the_paper_preset_has_the_layers_of_tables_3_to_7(paper):
    def weights(module):
        return [tuple(parameter.shape) for parameter in module.parameters() if parameter.ndim > 1]

    z, g, v = 16, 32, 3
    convolutions = [(32, 3, 3, 3), (32, 32, 3, 3), (64, 32, 3, 3), (64, 64, 3, 3)]
    assert weights(paper.global_encoder) == [*convolutions, (128, v), (v, 128), (256, 1024 + v), (2 * g, 256)]
    assert weights(paper.flow) == [(16, g), (16, g)]
    assert weights(paper.sequential_encoder) == [(4 * 256, 2 * z + g), (4 * 256, 256), (2 * z, 256)]
    assert weights(paper.refinement_network) == [(256, 4 * z + 2 * g), (256, 256), (8 * z, 256), (8 * z, 2 * z)]
    layer = [(3 * 256, 256), (256, 256), (1024, 256), (256, 1024)]
    assert weights(paper.prior) == [(7, 256), (256, 2 * z), *layer * 3, (2 * z, 256)]
    assert paper.prior.body[0].self_attn.num_heads == 8
    convolutions = [(32, z + 2, 3, 3), *[(32, 32, 3, 3)] * 3, (4, 32, 1, 1)]
    assert weights(paper.decoder) == [(512, z + v), (z, 512), *convolutions]


def test_the_paper_recipe(paper):
    stages = paper.stages()
    assert Budget(steps=paper.config.default_steps).stage_progress(stages, Position(step=300_000)) == 1
    assert (learning_rate(stages[0], 0, 0), learning_rate(stages[0], 300_000, 1)) == pytest.approx((2e-4, 2e-4 * 0.73))
    assert paper.prior not in stages[0].modules
    assert stages[1].modules == [paper.prior]
    np.testing.assert_allclose(mean_over_iterations(torch.eye(5).unbind()), np.arange(1, 6) / 15)


@pytest.mark.parametrize("name", ["welis", "mulmon"])
def test_the_small_preset_changes_only_what_its_doc_lists(name):
    whole, small = (asdict(MODELS[name].preset(preset)) for preset in ("paper", "paper-small"))
    changed = {setting for setting in whole if whole[setting] != small[setting]} - {"geco_target", "prior_width"}
    sizes = {"resolution", "decoder_channels", "slots"}
    schedule = {"max_observed", "queries", "default_steps", "curriculum_steps", "lr"}
    assert changed == sizes | schedule | {"optimiser", "initialisation", "per_channel"}


@pytest.mark.parametrize(("reach", "expected"), [(0.125, {9, 0, 1}), (0.4, {8, 9, 0, 1, 2}), (1, {*range(10)})])
def test_the_curriculum_widens_round_the_first_view_and_keeps_the_random_order(clevr, reach, expected):
    rig = Rig.of(clevr[:2].cameras, clevr[:2].cameras)
    orders = [torch.randperm(10, generator=torch.Generator().manual_seed(seed)).tolist() for seed in (0, 1)]
    chosen = neighbouring_views(Views.stack([clevr[i].select(order) for i, order in enumerate(orders)]), rig, reach)
    for i, order in enumerate(orders):
        kept = clevr[i].select([view for view in order if view in expected])
        assert chosen.image[i].equal(kept.image)
        assert chosen.cameras.pose[i].equal(kept.cameras.pose)


@pytest.mark.parametrize("name", ["welis", "mulmon"])
def test_a_short_run_of_the_small_preset_reaches_every_view_and_fine_tuning_skips_the_curriculum(
    name, clevr, tmp_path, monkeypatch
):
    view_counts = []
    random_observed_count = SlotModel.random_observed_count

    def counted(self, views):
        view_counts.append(views.num_views)
        return random_observed_count(self, views)

    monkeypatch.setattr(SlotModel, "random_observed_count", counted)
    small = {"resolution": 8, "batch": 2, "iterations": 2} | ({"prior": "none"} if name == "welis" else {})
    model = wholepart.train(name, clevr[:2], tmp_path / "run", preset="paper-small", steps=4, quiet=True, **small)
    assert view_counts == [2, 6, 10, 10]
    assert {stage.recipe for stage in model.stages()} == {"muon"}
    wholepart.train(name, clevr[:2], tmp_path / "tuned", init=tmp_path / "run", steps=1, quiet=True)
    assert view_counts[4:] == [model.config.max_observed + model.config.queries]


@pytest.mark.parametrize("name", ["welis", "mulmon"])
def test_under_hes_first_weights_the_viewpoint_reaches_the_image(name, clevr):
    def spread_over_viewpoints(initialisation):
        torch.manual_seed(0)
        config = MODELS[name].preset("paper-small").changed({"initialisation": initialisation})
        model = MODELS[name].model_class(config)(config, Rig.of(clevr[:1].cameras, clevr[:1].cameras)).eval()
        decode = model.decoder.for_views(model.rig.viewpoint(clevr[:1].cameras), Pixels.grid(model.size, model.device))
        return decode(torch.randn(1, 4, 16)).colour.std(1).mean()

    assert spread_over_viewpoints("he") > 30 * spread_over_viewpoints("pytorch")


def test_the_curriculum_takes_padding_last(clevr):
    rig = Rig.of(clevr[:2].cameras, clevr[:2].cameras)
    views = Views.stack([clevr[0].select([5]), clevr[1].select([5, 1, 4, 0])])
    chosen = neighbouring_views(views, rig, 0)
    assert chosen.valid.tolist() == [[True, False], [True, True]]
    assert chosen.image[1].equal(clevr[1].select([1, 0]).image)


def test_the_best_guess_refines_as_training_does_with_a_gradient_for_each_log_variance(clevr):
    views = clevr[:1].select([0, 5])
    model = WeLIS(PRESETS["paper-small"].changed({"resolution": 8}), Rig.of(views.cameras, views.cameras))
    gradients = []
    model.refinement_network.register_forward_pre_hook(lambda module, inputs: gradients.append(inputs[1]))
    assert torch.equal(model.infer(views).latent, model.infer(views).latent)
    assert torch.stack(gradients)[..., model.config.latent :].all()


@pytest.mark.parametrize("preset", ["fast", "paper-small"])
def test_joint_training_first_differs_from_separate_training_only_by_the_slots_kl(preset, clevr):
    views = clevr[:2].select([0, 3, 6])
    configs = (PRESETS[preset].changed({"resolution": 8, "prior_training": how}) for how in ("separate", "both"))
    rig = Rig.of(views.cameras, views.cameras)
    apart, joint = (MODELS["welis"].model_class(config)(config, rig) for config in configs)
    for a, b in zip(apart.stages(), joint.stages(), strict=True):
        assert (a.name, a.share, a.objective.__name__, a.views) == (b.name, b.share, b.objective.__name__, b.views)
    assert joint.prior in joint.stages()[-2].modules

    with torch.no_grad():
        episode = joint.episode(joint.observe(views), 2)
        a, b = (model.terms(episode, ramp=1.0) for model in (apart, joint))
    assert a.loss == b.loss
    assert a.kl == episode.posterior.of_global.kl.mean() < b.kl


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


def test_bundled_weights_have_their_documented_scores_and_gain_from_views(model, clevr):
    one, three = (wholepart.evaluate(model, clevr.subset(range(24)), observe=views) for views in ([0], [0, 3, 6]))
    assert three["rmse"] < 0.038
    assert three["miou"] > 0.895
    assert three["object_iou"] > 0.885
    assert three["count"] > 0.95
    assert three["rmse"] < one["rmse"] < 0.073
    assert three["miou"] > one["miou"] > 0.76


def test_refinement_improves_the_likelihood(model, clevr):
    observation = model.observe(clevr[:8].select([0, 3, 6]).to(DEVICE))
    with torch.no_grad():
        decodings = model.posterior(observation, sample=False, training=True).decodings
    assert len(decodings) == 4
    assert (torch.stack([decoding.nll.mean() for decoding in decodings]).diff() < 0).all()


def test_the_learned_camera_recovers_the_true_cameras_projections(model, clevr):
    """Its world is arbitrary, but three views of a true point must still meet in it, and predict the other seven."""
    cameras = clevr[0].cameras
    points = torch.from_numpy(clevr.arrays(range(8), ["position"])["position"]).flatten(0, 1)
    points = points[points.isfinite().all(1)]
    x, y, z, _ = (cameras.pose.inverse() @ torch.nn.functional.pad(points, (0, 1), value=1).T).unbind(1)
    fx, fy, cx, cy = cameras.intrinsics.T[..., None]
    true = (torch.stack([cx + fx * x / -z, cy - fy * y / -z], -1)[None] - 32) / 32
    with torch.no_grad():
        learned = model.decoder.projections(cameras.viewpoint[None].to(DEVICE)).cpu()
    weight = torch.zeros(true.shape[:3]).index_fill(1, torch.tensor([0, 3, 6]), 1)
    _, squared_error, _ = triangulate(learned, Landmarks(true, weight, weight))
    assert 32 * squared_error.sqrt().median() < 1  # pixel


def test_the_structured_prior_samples_solid_objects(model):
    noise = torch.randn(32, model.config.global_latent)
    with_prior, without = (model.generate(noise, structured=structured, seed=0) for structured in (True, False))
    assert 3.5 < with_prior.count.float().mean() < 5.5
    undecided = [((scenes.presence - 0.5).abs() < 0.45).float().mean() for scenes in (with_prior, without)]
    assert undecided[0] < 0.05
    assert undecided[0] < undecided[1]


def test_scenes_share_one_frozen_decoder_which_moves_with_them(model, clevr):
    first, second = (model.infer(clevr[i].select([0])) for i in range(2))
    assert first.decoder is second.decoder is not model.decoder
    assert {tensor.device.type for tensor in first.to("meta").decoder.state_dict().values()} == {"meta"}
    assert first.render().image.isfinite().all()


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
