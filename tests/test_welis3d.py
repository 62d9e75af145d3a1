import json

import numpy as np
import pytest
import torch
from conftest import DEVICE
from scipy.optimize import linear_sum_assignment
from scipy.spatial.transform import Rotation

import wholepart
from wholepart import Cameras, InputError, SlotsFullWarning, Views
from wholepart.geometry.frame import Frame
from wholepart.models.welis3d.sectors import SECTORS, turns
from wholepart.models.welis3d.shapes import LATENT, LOCAL, SHARED, ShapeDecoder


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


@pytest.mark.parametrize(("name", "rmse", "miou"), [("clevr-mv", 0.042, 0.89), ("clevr-aug", 0.052, 0.82)])
def test_bundled_weights_find_and_count_objects(name, rmse, miou):
    model, scenes = wholepart.load(f"welis3d-{name}", DEVICE), wholepart.read(name).subset(range(24))
    report = wholepart.evaluate(model, scenes, observe=[0, 3, 6])
    assert (
        report["rmse"] < rmse,
        report["miou"] > miou,
        report["amodal_iou"] > miou - 0.02,
        report["count"] > 0.9,
    ) == (True,) * 4
    assert wholepart.evaluate(model.adjust(iterations=0), scenes, observe=[0, 3, 6])["rmse"] > report["rmse"]


def test_positions_depths_and_order_are_in_the_users_world(scene, clevr):
    true, cameras = clevr.arrays([0])["position"][0], clevr[0].cameras
    rows = matched(scene.position, true)
    np.testing.assert_allclose(scene.position[rows, :2].cpu(), true[:, :2], atol=0.2)
    np.testing.assert_allclose(scene.box[rows, 0, 2].cpu(), 0, atol=0.25)  # they stand on the floor
    rendering = scene.render(cameras).to("cpu")
    centre_depth = ((cameras.pose[:, None, :3, 3] - scene.position[:6].cpu()) * cameras.pose[:, None, :3, 2]).sum(-1)
    for view, k in np.ndindex(10, 6):
        if (visible := rendering.label[view] == k + 1).any():
            assert -1.2 < rendering.depth[view][visible].median() - centre_depth[view, k] < 0.1
        assert (rendering.order[view, k] < rendering.order[view, :6])[
            centre_depth[view] > centre_depth[view, k] + 0.3
        ].all()
    down = cameras.pose[0, 2, :3] @ torch.tensor([0.5 / 70, -31.5 / 70, -1])
    assert rendering.depth[0, 63, 32].item() == pytest.approx((-cameras.pose[0, 2, 3] / down).item(), rel=0.05)


def test_a_model_in_another_world_sees_the_same(model, scene, clevr):
    turn, views = torch.tensor(Rotation.random(random_state=0).as_matrix()).float(), clevr[0].select([0, 3, 6])
    pose = views.cameras.pose.clone()
    pose[:, :3] = turn @ pose[:, :3]
    pose[:, :3, 3] = 100 * pose[:, :3, 3] + 70
    moved, position, frame = Views(views.image, pose, views.cameras.intrinsics), scene.position.cpu(), model.frame
    with pytest.raises(InputError, match="world that the model was trained in"):
        model.infer(moved)
    origin, axes = 100 * turn @ torch.tensor(frame.origin) + 70, turn @ torch.tensor(frame.axes)
    model.frame = Frame(origin.tolist(), axes.tolist(), 100 * frame.unit, frame.distance)
    torch.testing.assert_close(
        model.infer(moved).position.cpu(), 100 * position @ turn.T + 70, atol=20, rtol=0, equal_nan=True
    )


def test_a_crop_of_the_cameras_is_a_crop_of_the_image(scene, clevr):
    pose = clevr[0].cameras.pose[:1]
    whole = scene.render(Cameras(pose, [210, 210, 96, 96], size=(192, 192)))  # drawn in several bands
    crop = scene.render(Cameras(pose, [210, 210, 56, 36], size=(50, 100)))
    torch.testing.assert_close(crop.amodal, whole.amodal[..., 60:110, 40:140], atol=0.02, rtol=0)
    assert (crop.image - whole.image[:, 60:110, 40:140]).abs().mean() < 0.01


def test_turning_a_code_by_one_sector_turns_the_shape():
    decoder, latent = ShapeDecoder(3), torch.randn(1, 1, LATENT)
    turned = torch.cat(
        [latent[..., :3] @ turns()[1].T, latent[..., 3:SHARED], latent[..., SHARED:].roll(LOCAL, -1)], -1
    )
    a, b = (
        decoder(z, decoder.traits(z), torch.ones(1, 1), torch.tensor(0.2)).body.affine[0, ..., : 3 * SECTORS]
        for z in (latent, turned)
    )
    torch.testing.assert_close(torch.tensordot(turns()[1], a, 1).roll(a.shape[-1] // SECTORS, -1), b)


def test_copying_and_bringing_in_objects(model, scene, clevr):
    other = model.infer(clevr[1].select([0, 3, 6]))
    grown = scene.copy(0, by=[0, 0, 2.5]).insert(other, 1)
    assert grown.count == 8
    torch.testing.assert_close(
        grown.position[-2], scene.position[0] + scene.position.new_tensor([0, 0, 2.5]), atol=1e-3, rtol=0
    )
    torch.testing.assert_close(grown.render().amodal[:, -1], other.render().amodal[:, 1], atol=1e-2, rtol=0)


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


def test_invented_scenes_are_plausible(model):
    scenes = model.sample(400, seed=0)
    position = scenes.position
    apart = (position[:, :, None] - position[:, None]).norm(dim=-1).nan_to_num(9) + 9 * torch.eye(8, device=DEVICE)
    bad = (apart.amin((1, 2)) < 1.2) | (scenes.box[..., 0, 2].abs() > 0.4).any(1)
    assert bad.float().mean() <= 0.02
    shares = scenes.count.bincount(minlength=9).cpu() / 400
    assert (shares - torch.tensor([0, 0, 0, 0.25, 0.25, 0.25, 0.25, 0, 0])).abs().sum() / 2 < 0.1


def test_a_scene_with_one_view_does_not_change_its_batch(model, clevr):
    scenes = [clevr[0].select([0]), clevr[1].select([0, 3])]
    together = model.infer(wholepart.Views.stack(scenes))
    for i, views in enumerate(scenes):
        torch.testing.assert_close(together[i].position, model.infer(views).position, atol=0.01, rtol=0, equal_nan=True)


def test_invented_scenes_are_not_copies_of_training_scenes(model):
    """A training scene's own reconstruction is far nearer to it than an invented scene is to any."""
    training = wholepart.read("clevr-mv:train").views(range(300), [0, 3, 6]).to(DEVICE)
    images, camera = training.image[:, 0].flatten(1), training.cameras[0].select([0])
    invented, copies = (
        torch.cdist(scenes.render(camera).image.flatten(1), images).amin(1)
        for scenes in (model.sample(50, seed=0), model.infer(training[:10]))
    )
    assert invented.min() > 1.5 * copies.max()


def test_uncertainty_falls_with_more_views(model, clevr):
    from wholepart.evaluation.predict import uncertainty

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
