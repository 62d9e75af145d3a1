import json

import numpy as np
import pytest
import torch
from conftest import DEVICE, RELEASED_WELIS3D
from scipy.optimize import linear_sum_assignment
from scipy.spatial.transform import Rotation

import wholepart
from wholepart import Cameras, InputError, SlotsFullWarning, Views
from wholepart.geometry.similarity import transformed_points
from wholepart.parts.anchors import heatmap_of


@pytest.fixture
def model():
    return wholepart.load("welis3d-clevr-mv", DEVICE)


@pytest.fixture
def scene(model, clevr):
    """Has six objects."""
    return model.infer(clevr[0].select([0, 3, 6]))


def matched(found, true):
    """For each true place on the floor, the row of the nearest found one."""
    cost = np.linalg.norm(true[:, None, :2] - found.cpu().numpy()[:, :2], axis=-1)
    return linear_sum_assignment(np.nan_to_num(cost, nan=99))[1]


@pytest.mark.parametrize(
    ("run", "name", "rmse", "miou", "object_iou", "refinement"),
    [
        (RELEASED_WELIS3D, "clevr-mv", 0.0375, 0.922, 0.915, 1.07),
        ("welis3d-clevr-mv", "clevr-mv", 0.034, 0.925, 0.915, 1.06),
        ("welis3d-clevr-aug", "clevr-aug", 0.037, 0.89, 0.875, 1.07),
    ],
    ids=["0.1.0", "clevr-mv", "clevr-aug"],
)
def test_bundled_weights_find_and_count_objects(run, name, rmse, miou, object_iou, refinement):
    model, scenes = wholepart.load(run, DEVICE), wholepart.read(name).subset(range(24))
    report = wholepart.evaluate(model, scenes, observe=[0, 3, 6], elbo=False)
    assert report["rmse"] < rmse
    assert report["miou"] > miou
    assert report["object_iou"] > object_iou
    assert report["amodal_iou"] > object_iou
    assert report["count"] == 1
    unrefined = wholepart.evaluate(model.adjust(iterations=0), scenes, observe=[0, 3, 6], elbo=False)
    assert unrefined["rmse"] > refinement * report["rmse"]


@pytest.mark.unchecked_shapes
def test_it_learns_objects_from_images_alone(clevr, tmp_path, monkeypatch):
    """Without learning, the RMSE is 0.11 and the object IoU 0.46."""
    monkeypatch.setattr("wholepart.training.monitor.RunMonitor.draw_curves", lambda self: None)
    small = {"resolution": 32, "pixels": 128, "anchors": 128, "flows": 2, "batch": 4}
    small |= {"encoder_width": 64, "decoder_width": 96, "gaussians_per_sector": 3}
    small |= {"presence_beta": 6, "opacity_weight": 1.0, "huber_delta": 0.15}  # The bounds were measured with these.
    quick = {"steps": 340, "ramp_steps": 50, "background_steps": 40, "prior_share": 0.01}
    training, scenes = wholepart.read("clevr-mv:train").subset(range(100)), clevr.subset(range(24))
    model = wholepart.train("welis3d", training, tmp_path, seed=3, quiet=True, **small, **quick)

    report = wholepart.evaluate(model, scenes, observe=[0, 3, 6], views=[1, 5], elbo=False)
    assert report["rmse"] < 0.069
    assert report["object_iou"] > 0.73
    assert report["count"] > 0.7
    assert model.sample(100, seed=0).count.float().mean() < 4.9  # 4.5 in the data, and 5.5 without the presence KL
    opacity = model.infer(scenes[:].select([0, 3, 6])).render().amodal
    assert (opacity * (1 - opacity)).sum() / opacity.sum() < 0.117  # 0.144 without the opacity loss

    # The heatmap of one view predicts the true centres. Without the heatmap loss, this is between 0.40 and 0.58.
    anchors, true = model.proposer.anchors, torch.from_numpy(scenes.arrays(range(24))["position"])
    apart = (model.frame.to_world(anchors.points)[:, None, :2] - true[:, None, :, :2]).norm(dim=-1).nan_to_num(99)
    target = (-(apart.amin(2) / (model.frame.unit * anchors.object_scale)).square()).exp()
    observation = model.pipeline.observe(scenes[:].select([0]))[0]
    logit = 2 * heatmap_of(model.pipeline.posterior(observation, sample=False).of_map.latent) - 3
    assert torch.nn.functional.binary_cross_entropy_with_logits(logit, target) < 0.39


def test_a_loss_on_a_rendering_or_the_elbo_trains_the_weights(model, clevr):
    views = clevr[:2].select([0, 3])
    cameras = clevr[:2].cameras.select([1])

    def without_gradient(loss):
        model.zero_grad()
        loss.backward()
        gradients = {name: weight.grad for name, weight in model.named_parameters() if weight.grad is not None}
        assert all(gradient.isfinite().all() for gradient in gradients.values())
        reached = {name.split(".")[0] for name, gradient in gradients.items() if gradient.any()}
        return {name.split(".")[0] for name, _ in model.named_parameters()} - reached

    scene, frozen = model(views), model.infer(views)
    rendering = scene.render(cameras)
    for name, field in vars(frozen.render(cameras)).items():
        assert not field.requires_grad
        torch.testing.assert_close(getattr(rendering, name), field, atol=2e-3, rtol=0)
    others = rendering.depth.mean() + rendering.appearance.mean() + scene.box.nan_to_num().mean()
    assert without_gradient((rendering.image - clevr[:2].image[:, 1:2]).square().mean() + others) == {"prior"}

    elbo = model.elbo(views)
    with torch.no_grad():
        torch.testing.assert_close(elbo, model.elbo(views), rtol=1e-5, atol=0)
    assert without_gradient(-elbo.sum()) == set()


def test_recoding_follows_the_latents_and_their_gradient(scene):
    latent = scene.latent.clone().requires_grad_()
    plain = scene.recoded(latent)
    torch.testing.assert_close(plain.position, scene.position, atol=0.1, rtol=0, equal_nan=True)
    swapped = scene.recoded(latent[[1, 0, *range(2, 8)]])
    torch.testing.assert_close(swapped.position[0], plain.position[1])
    assert torch.autograd.grad(plain.position[2, 0], latent)[0].any(1).tolist() == [k == 2 for k in range(8)]
    with pytest.raises(InputError, match="expected"):
        scene.recoded(latent[:3])


def test_positions_depths_and_order_are_in_the_users_world(scene, clevr):
    true, cameras = clevr.arrays([0])["position"][0], clevr[0].cameras
    rows = matched(scene.position, true)
    np.testing.assert_allclose(scene.position[rows, :2].cpu(), true[:, :2], atol=0.1)
    np.testing.assert_allclose(scene.box[rows, 0, 2].cpu(), 0, atol=0.21)  # they stand on the floor
    rendering = scene.render(cameras).to("cpu")
    centre_depth = ((cameras.pose[:, None, :3, 3] - scene.position[:6].cpu()) * cameras.pose[:, None, :3, 2]).sum(-1)
    for view, k in np.ndindex(10, 6):
        if (visible := rendering.label[view] == k + 1).any():
            assert -1.2 < rendering.depth[view][visible].median() - centre_depth[view, k] < 0.1
        assert (rendering.order[view, k] < rendering.order[view, :6])[
            centre_depth[view] > centre_depth[view, k] + 0.3
        ].all()
    down = cameras.pose[0, 2, :3] @ torch.tensor([0.5 / 70, -31.5 / 70, -1])
    assert rendering.depth[0, 63, 32].item() == pytest.approx((-cameras.pose[0, 2, 3] / down).item(), rel=0.02)


def test_a_scene_in_another_world_is_the_same(model, scene, clevr):
    turn, views = torch.tensor(Rotation.random(random_state=0).as_matrix()).float(), clevr[0].select([0, 3, 6])
    pose = views.cameras.pose.clone()
    pose[:, :3] = turn @ pose[:, :3]
    pose[:, :3, 3] = 100 * pose[:, :3, 3] + 70
    there, here = model.infer(Views(views.image, pose, views.cameras.intrinsics)), scene.render()
    torch.testing.assert_close(there.latent, scene.latent, atol=2e-3, rtol=0)
    torch.testing.assert_close(there.render().image, here.image, atol=2e-3, rtol=0)
    # A box lies along its world's axes, so only the Gaussians themselves move exactly with the world.
    means = [transformed_points(one.to_world, one.gaussians.mean.double()).float().cpu() for one in (scene, there)]
    torch.testing.assert_close(means[1], 100 * means[0] @ turn.T + 70, atol=0.2, rtol=0)


def test_a_crop_of_the_cameras_is_a_crop_of_the_image(scene, clevr):
    pose = clevr[0].cameras.pose[:1]
    whole = scene.render(Cameras(pose, [210, 210, 96, 96], size=(192, 192)))  # drawn in several bands
    crop = scene.render(Cameras(pose, [210, 210, 56, 36], size=(50, 100)))
    torch.testing.assert_close(crop.amodal, whole.amodal[..., 60:110, 40:140], atol=0.02, rtol=0)
    assert (crop.image - whole.image[:, 60:110, 40:140]).abs().mean() < 0.01


def test_copying_and_bringing_in_objects(model, scene, clevr):
    other = model.infer(clevr[1].select([0, 3, 6]))
    grown = scene.copy(0, by=[0, 0, 2.5]).insert(other, 1)
    assert grown.count == 8
    torch.testing.assert_close(
        grown.position[-2], scene.position[0] + scene.position.new_tensor([0, 0, 2.5]), atol=1e-3, rtol=0
    )
    torch.testing.assert_close(grown.render().amodal[:, -1], other.render().amodal[:, 1], atol=1e-3, rtol=0)


def test_touching_parts_of_one_colour_are_one_object(model, scene):
    """A chain of three overlapping copies is one object, though its ends are apart; nothing else joins it."""
    step = scene.box[0].diff(dim=0)[0] * scene.box.new_tensor([0, 0, 0.7])
    chain = scene.copy(0, by=2 * step).copy(0, by=step)
    leader = model.grouping(chain.gaussians.batched().as_parts())[0]
    assert leader.tolist() == [*range(6), 0, 0]


def test_more_slots_count_more_objects_and_full_ones_are_reported(model, clevr):
    scene = model.infer(clevr[0])
    crowded = scene
    for k in range(6):
        crowded = crowded.remove(k)
    for i, (x, y) in enumerate((x, y) for x in (-2.6, 0, 2.6) for y in (-2.6, 0, 2.6)):
        crowded = crowded.insert(
            scene,
            i % 6,
            by=(scene.position.new_tensor([x, y, 0]) - scene.position[i % 6]) * scene.position.new_tensor([1, 1, 0]),
        )
    views = Views(crowded.render().image, scene.cameras.pose, scene.cameras.intrinsics)
    with pytest.warns(SlotsFullWarning, match="all 8 slots"):
        assert model.infer(views).full
    roomy = model.adjust(slots=14).infer(views)
    assert (roomy.count, roomy.full) == (9, False)


def test_sampled_scenes_are_plausible(model):
    scenes = model.sample(400, seed=0)
    position = scenes.position
    apart = (position[:, :, None] - position[:, None]).norm(dim=-1).nan_to_num(9) + 9 * torch.eye(8, device=DEVICE)
    bad = (apart.amin((1, 2)) < 1.2) | (scenes.box[..., 0, 2].abs() > 0.4).any(1)
    assert bad.float().mean() <= 0.01
    shares = scenes.count.bincount(minlength=9).cpu() / 400
    assert (shares - torch.tensor([0, 0, 0, 0.25, 0.25, 0.25, 0.25, 0, 0])).abs().sum() / 2 < 0.1


def test_a_scene_with_one_view_does_not_change_its_batch(model, clevr):
    scenes = [clevr[0].select([0]), clevr[1].select([0, 3])]
    together = model.infer(wholepart.Views.stack(scenes))
    for i, views in enumerate(scenes):
        torch.testing.assert_close(together[i].position, model.infer(views).position, atol=1e-3, rtol=0, equal_nan=True)


def test_sampled_scenes_are_not_copies_of_training_scenes(model):
    """A training scene's own reconstruction is far nearer to it than a sampled scene is to any."""
    training = wholepart.read("clevr-mv:train").views(range(300), [0, 3, 6]).to(DEVICE)
    images, camera = training.image[:, 0].flatten(1), training.cameras[0].select([0])
    sampled, copies = (
        torch.cdist(scenes.render(camera).image.flatten(1), images).amin(1)
        for scenes in (model.sample(50, seed=0), model.infer(training[:10]))
    )
    assert sampled.min() > 1.5 * copies.max()


def test_uncertainty_falls_with_more_views(model, clevr):
    from wholepart.evaluation.uncertainty import uncertainty

    views = clevr[:4]
    one, five = (
        uncertainty([model.infer(views.select(observed), seed=seed) for seed in range(4)], views.cameras).mean()
        for observed in ([0], [0, 2, 4, 6, 8])
    )
    assert 0 < five < one / 2


def test_exported_objects_have_their_true_colours(scene, clevr, tmp_path):
    plyfile = pytest.importorskip("plyfile")
    wholepart.export(scene, tmp_path)
    objects = json.loads((tmp_path / "scene.json").read_text())["objects"]
    blue = objects[matched(scene.position, clevr.arrays([0])["position"][0])[1]]
    splats = plyfile.PlyData.read(tmp_path / blue["splat"])["vertex"]
    assert np.argmax([splats[f"f_dc_{i}"].mean() for i in range(3)]) == 2
