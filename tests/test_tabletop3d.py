"""tabletop3d with its bundled weights: the contract of a model, any world, edits, and what it refuses."""

import re
from dataclasses import replace

import numpy as np
import pytest
import torch
from conftest import DEVICE, read_h5, write_h5
from scipy.spatial.transform import Rotation

import wholepart
from wholepart import InputError, Views
from wholepart.geometry.pinholes import Pinholes
from wholepart.geometry.planes import Plane
from wholepart.models.tabletop3d.capture import Capture
from wholepart.models.tabletop3d.exposure import equalised
from wholepart.models.tabletop3d.grid import Grid
from wholepart.models.tabletop3d.grounding import grounded
from wholepart.models.tabletop3d.normalisation import normalised
from wholepart.models.tabletop3d.table_filling import filled
from wholepart.models.tabletop3d.upright import likely_up
from wholepart.models.tabletop3d.volume_network import Volume

THREE = [0, 3, 6]


@pytest.fixture(scope="module")
def household():
    return wholepart.read("household")


@pytest.fixture(scope="module")
def model():
    return wholepart.load("tabletop3d-toys", DEVICE).adjust(iterations=0)


@pytest.fixture(scope="module")
def views(household):
    return household[1].select(THREE)


@pytest.fixture(scope="module")
def scene(model, views):
    return model.infer(views)


def changed(views, **fields):
    return Views(**{name: value for name, value in (views.fields() | fields).items() if value is not None})


def same_labels(first, second):
    """The share of the objects' pixels that have one label in both."""
    return (first == second)[(first > 0) | (second > 0)].float().mean()


def test_shapes_and_meanings(scene, views):
    rendering, objects = scene.render(), len(scene.presence)
    assert rendering.image.shape == rendering.background.shape == (3, 192, 256, 3)
    assert rendering.amodal.shape == (3, objects, 192, 256)
    assert (scene.count, scene.latent.shape[0], scene.full, bool(scene.fit.ok)) == (objects, objects, None, True)
    for values in (rendering.image, rendering.amodal, rendering.appearance, rendering.background, scene.presence):
        assert 0 <= values.min() <= values.max() <= 1
    assert (rendering.image.cpu() - views.image).abs().mean() < 0.04
    assert scene.up.tolist() == pytest.approx([0, 0, 1], abs=0.005)
    assert scene.support_point[2].item() == pytest.approx(0, abs=0.001)
    assert scene.box[:, 0, 2].min() > -0.002


@pytest.mark.parametrize("with_depth", [False, True])
def test_another_world_order_and_padding_give_the_same_objects(model, views, with_depth):
    model = model.adjust(use_depth=with_depth)
    plain = model.infer(views)
    turn, scale, shift = (
        torch.from_numpy(Rotation.random(random_state=1).as_matrix()),
        1000,
        torch.tensor([4e8, 5e9, 0]),
    )
    pose = views.cameras.pose.double()
    pose[:, :3] = turn @ pose[:, :3]
    pose[:, :3, 3] = scale * pose[:, :3, 3] + shift
    order = [2, 0, 0, 1]
    fields = {
        name: field[order] for name, field in changed(views, pose=pose, depth=scale * views.depth).fields().items()
    }
    moved = model.infer(Views(**fields | {"valid": [True, True, False, True]}))
    assert same_labels(moved.render().label[[1, 3, 0]], plain.render().label) > 0.97
    centres = (moved.position.cpu() - shift) @ turn / scale
    torch.testing.assert_close(centres.float(), plain.position.cpu(), atol=0.03, rtol=0)


def test_a_scene_in_a_batch_is_the_same_and_leaves_no_trace(model, scene, household):
    state = torch.get_rng_state()
    with torch.inference_mode():
        batch = model.infer(household[:2].select(THREE))
    assert torch.equal(torch.get_rng_state(), state)
    assert batch.count[1] == scene.count != batch.count[0]
    torch.testing.assert_close(batch[1].render().image, scene.render().image, atol=0.02 * (DEVICE != "cpu"), rtol=0)


def test_one_view_with_depth_needs_no_pose(model, household):
    posed = household[1].select([0])
    alone = model.infer(changed(posed, pose=None))
    assert same_labels(alone.render().label, model.infer(posed).render().label) > 0.97
    assert alone.up.cpu() @ posed.cameras.pose[0, 2, :3] > 0.999


def test_a_sample_from_the_occupancy_differs_on_outlines(model, scene, views):
    assert 0.6 < same_labels(model.infer(views, seed=0).render().label, scene.render().label) < 1


def test_photos_alone_give_the_objects_and_refinement_improves_them(model, household):
    rough, refined = (
        wholepart.evaluate(
            model.adjust(use_depth=False, iterations=iterations),
            household.subset([0]),
            observe=[0, 2, 4, 6, 8],
            views=[1, 5],
        )
        for iterations in (0, 24)
    )
    assert refined["count"] == 1
    assert refined["object_iou"] > 0.89
    assert refined["amodal_iou"] > 0.89
    assert refined["object_psnr"] > rough["object_psnr"] + 0.3 > 24.3
    assert refined["fg_ari"] > rough["fg_ari"]


def test_more_photos_than_the_plane_search_reads_give_the_objects(model, household):
    scene = model.adjust(use_depth=False, iterations=0).infer(household[0].select(range(8)))
    assert scene.fit.ok
    assert scene.count == household.arrays([0])["count"][0]


def test_it_is_not_generative(model, views):
    for call in (model.sample, lambda: model.elbo(views)):
        with pytest.raises(InputError, match="not a generative model"):
            call()


def test_a_given_support_and_region_are_kept_to(model, scene, views):
    low, high = scene.box[0].cpu() + torch.tensor([[-0.01], [0.01]])
    inside = ((scene.position.cpu() > low) & (scene.position.cpu() < high)).all(1)
    hinted = model.adjust(support=((0, 0, 0.001), (0, 0, -2)), region=(low, high)).infer(views)
    assert hinted.count == inside.sum() < scene.count
    assert hinted.fit.ok
    assert hinted.support_point[2].item() == pytest.approx(0.001, abs=1e-5)
    assert model.hints.region is None
    for hint, message in [
        ({"support": (0, 0, 1)}, "six finite numbers"),
        ({"support": [[0, 0, 1], [0, 0, 0]]}, "normal is zero"),
        ({"region": (high, low)}, "is not below"),
        ({"region": (low + 50, high + 50)}, "out of every view"),
    ]:
        with pytest.raises(InputError, match=message):
            model.adjust(**hint).infer(views)


def bad_captures(views, label):
    photos, pose = changed(views, depth=None), views.cameras.pose
    one_place, outward = pose.clone(), pose @ torch.diag(torch.tensor([1.0, -1, -1, 1]))
    one_place[:, :3, 3] = pose[0, :3, 3]
    nearly_still = pose[[0, 0, 0]].clone()
    nearly_still[:, :3, 3] += 0.01 * torch.eye(3)
    return {
        "1 photo without depth": photos.select([0]),
        "2 photos without depth": photos.select([0, 1]),
        "no parallax": changed(photos, pose=one_place),
        "too little parallax": changed(photos, image=photos.image[[0, 0, 0]], pose=nearly_still),
        "no common view": changed(photos, pose=outward),
        "multiplied by 0.001": changed(views, depth=1000 * views.depth),
        "multiplied by 2.5": changed(views, depth=views.depth / 2.54),
        "no support plane": changed(views.select([0]), depth=0.5 + torch.rand(1, 192, 256)),
        "agree on no flat surface": changed(photos, image=torch.where(label[..., None] > 0, views.image, 0.5)),
        "multiplied by 0.87": changed(views, depth=views.depth * torch.tensor([1.15, 0, 0])[:, None, None]),
        "the photos cannot place it": changed(
            views, pose=pose[[0, 0, 0]], depth=(views.depth * (label > 0))[[0, 0, 0]]
        ),
        "needs cameras": Views(photos.image),
    }


@pytest.mark.parametrize("case", range(12))
def test_a_capture_that_cannot_be_taken_apart_is_refused_with_its_cause(model, household, views, case):
    label = torch.from_numpy(household.arrays([1], ["label"], THREE)["label"][0])
    message, capture = list(bad_captures(views, label).items())[case]
    with pytest.raises(InputError, match=message):
        model.infer(capture)


@pytest.mark.parametrize("with_depth", [False, True])
def test_swapped_cameras_do_not_fit(model, views, with_depth):
    swapped = changed(views, pose=views.cameras.pose[[1, 0, 2]], depth=views.depth * with_depth)
    with pytest.warns(wholepart.MisfitWarning):
        assert not model.adjust(support=((0, 0, 0), (0, 0, 1))).infer(swapped).fit.ok


def test_a_wrong_focal_length_is_named(model, household):
    photos = changed(household[2].select(THREE), depth=None)
    assert model.infer(photos).fit.ok
    with pytest.warns(wholepart.MisfitWarning, match="the intrinsics do not fit"):
        model.infer(changed(photos, intrinsics=photos.cameras.intrinsics * torch.tensor([1.4, 1.4, 1, 1])))


@pytest.mark.parametrize("turns", [1, 2, 3])
def test_up_is_found_however_the_photos_lie(views, turns):
    cameras = Pinholes.of(views.cameras)
    roll = torch.eye(4)
    roll[:3, :3] = torch.from_numpy(Rotation.from_euler("z", 90 * turns, degrees=True).as_matrix())
    assert likely_up(replace(cameras, pose=cameras.pose @ roll))[2] > 0.995


def test_depth_may_be_missing_from_some_views(model, household):
    views = household[1].select([0, 2, 4, 6, 8])
    scene = model.infer(changed(views, depth=views.depth * (torch.arange(5)[:, None, None] == 3)))
    assert scene.fit.ok
    assert scene.support_point[2].item() == pytest.approx(0, abs=0.003)


@pytest.mark.parametrize("is_sparse", [False, True])
def test_depth_that_is_sparse_or_misses_the_table_gives_way_to_the_photos(model, household, views, is_sparse):
    is_object = torch.from_numpy(household.arrays([1], ["label"], THREE)["label"][0]) > 0
    is_known = torch.rand(views.depth.shape) < 0.03 if is_sparse else is_object
    with pytest.warns(wholepart.DataWarning, match="only the photos are used"):
        scene = model.infer(changed(views, depth=views.depth * is_known))
    assert scene.fit.ok
    assert scene.support_point[2].item() == pytest.approx(0, abs=0.003)


@pytest.mark.parametrize("degrees", [30, 120])
def test_the_unit_of_depth_is_checked_on_a_ring_of_cameras(model, scene, degrees):
    """Cameras at one height agree on the table in any unit."""
    turns = torch.eye(4).repeat(3, 1, 1)
    turns[:, :3, :3] = torch.from_numpy(Rotation.from_euler("z", [[0], [degrees], [2 * degrees]], True).as_matrix())
    cameras = wholepart.Cameras(turns @ scene.cameras.pose[0].cpu(), scene.cameras.intrinsics.cpu(), size=(192, 256))
    rendering = scene.render(cameras)

    def checked(factor):
        views = Views(rendering.image, cameras.pose, cameras.intrinsics, depth=factor * rendering.depth)
        return normalised(Capture.of(views, model.config))

    checked(1)
    for factor in (0.5, 2, 1000):
        with pytest.raises(InputError, match="other units") as refusal:
            checked(factor)
        assert float(re.search(r"multiplied by (.*);", str(refusal.value))[1]) * factor == pytest.approx(1, abs=0.11)


def test_ignored_pixels_do_not_count_against_the_fit(model, views):
    ignore = (torch.arange(256) < 128).expand(3, 192, 256)
    assert model.infer(changed(views, ignore=ignore)).fit.error < 0.15


def test_what_ignored_pixels_show_has_no_effect(model, views):
    ignore = torch.zeros(3, 192, 256, dtype=torch.bool)
    ignore[0, :, :90] = True
    black, white = (
        model.infer(changed(views, image=views.image.masked_fill(ignore[..., None], value), ignore=ignore)).render()
        for value in (0, 1)
    )
    assert black.label.any()
    assert ((black.label > 0) != (white.label > 0)).float().mean() < 0.002
    assert (black.image - white.image).abs().mean() < 0.01


def test_a_plain_floor_is_placed_by_its_shadows(model):
    scene = model.infer(wholepart.read("clevr-aug")[0].select([0, 2, 4, 6, 8]))
    assert scene.up.tolist() == pytest.approx([0, 0, 1], abs=1e-3)
    assert scene.support_point[2].item() == pytest.approx(0, abs=0.12)  # The smallest objects are 0.7 tall.


def test_exposures_are_evened_out_on_the_table(model, views):
    capture = Capture.of(views, model.config)
    gains = torch.tensor([[0.55, 0.5, 0.6], [1, 1, 1], [0.75, 0.7, 0.7]])[..., None, None]
    table = Plane(torch.tensor([0.0, 0, 1]), torch.tensor(0.0))
    even = equalised(replace(capture, image=capture.image * gains), table)
    left = even.image.mean((2, 3)) / capture.image.mean((2, 3))
    assert (left.amax(0) / left.amin(0) < 1.2).all()


@pytest.mark.parametrize("centre", [(100, 90), (30, 165)])
def test_a_tables_pattern_is_continued_under_an_object(centre):
    row, column = torch.meshgrid(torch.arange(200), torch.arange(200), indexing="ij")
    check = (row // 6 + column // 6) % 2 - 0.5
    table = (0.3 + 0.001 * column + 0.2 * check).expand(3, -1, -1)
    hole = ((row - centre[0]) ** 2 + (column - centre[1]) ** 2 < 16**2)[None]
    error = (filled(table.masked_fill(hole, 1), 1 - hole.float(), hole.float()) - table).abs()
    assert error[:, ~hole[0]].max() == 0
    assert error[:, hole[0]].mean() < 0.03  # A blur would be off by 0.1.


def test_only_what_stands_on_the_table_is_kept():
    grid = Grid((16, 16, 16))
    logit = torch.full((12, *grid.shape), -6.0)
    standing, floating, beyond = np.s_[0, 1:4, 1:4, 2:8], np.s_[0, 1:4, 8:11, 10:13], np.s_[0, 13:16, 1:4, 2:8]
    overhanging, faint_overhang = np.s_[0, 4:14, 13:15, 2:4], np.s_[0, 14:16, 13:15, 2:4]
    for box in (standing, floating, beyond, faint_overhang):
        logit[box] = 1.0
    logit[overhanging] = 5.0
    support = torch.where(torch.arange(8) < 4, 4.0, -4.0)[:, None].expand(8, 8)
    volume = Volume(grid, logit, logit, torch.zeros(1, 8, 8, 8), support, torch.zeros(5, 16**3))
    kept = torch.zeros_like(logit, dtype=torch.bool)
    kept[standing] = kept[overhanging] = True
    assert torch.equal(grounded(volume).values > 0, kept)


@pytest.mark.parametrize("with_depth", [False, True])
def test_an_empty_table_has_no_objects(model, scene, with_depth):
    empty = scene
    for k in range(len(scene.presence)):
        empty = empty.remove(k)
    rendering, cameras = empty.render(), scene.cameras
    found = model.infer(Views(rendering.image, cameras.pose, cameras.intrinsics, depth=rendering.depth * with_depth))
    assert (found.count, bool(found.fit.ok)) == (0, True)
    assert not found.render().label.any()


def test_scenes_with_different_counts_share_a_prediction_file(command, household, tmp_path):
    data = write_h5(tmp_path / "data.h5", household.arrays(range(3)))
    options = "--observe", "0,3,6", "--iterations", 0, "--posterior-samples", 0
    assert command("infer", "tabletop3d-toys", data, "--out", tmp_path / "out.h5", *options)[0] == 0
    found = read_h5(tmp_path / "out.h5")
    assert len(set(found["count"])) > 1
    assert found["amodal"].shape[2] == found["count"].max()
    np.testing.assert_array_equal(found["amodal"].any((1, 3, 4)).sum(1), found["count"])
    np.testing.assert_array_equal(np.isfinite(found["position"][..., 0]).sum(1), found["count"])
    report = wholepart.score(tmp_path / "out.h5", data, views=[1, 2, 4])
    assert report["object_iou"] > 0.8
    assert report["centre_error"] < 0.015
    assert report["depth_error"] < 0.005
