"""The 3D scene's edits, file and meshes, for each kind of Gaussians."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch
import trimesh
from conftest import DEVICE
from made_scenes import SPACING, cup, in_another_world, splat_scene, surfels_of
from scipy.spatial.transform import Rotation

import wholepart
from wholepart import Cameras, InputError, Scene3D
from wholepart.geometry.similarity import similarity
from wholepart.scene3d.splats import Splats
from wholepart.tensor_file import read_tensors, write_tensors
from wholepart.visualise.turntable import scene_orbit


@pytest.fixture(scope="module")
def model():
    return wholepart.load("welis3d-clevr-mv", DEVICE)


@pytest.fixture(scope="module")
def scenes(model, clevr):
    """One of each kind, in a world with z up."""
    views = clevr[0].select([0, 3, 6])
    to_world = similarity(torch.eye(3).double(), 5.0, torch.tensor([0.5, 0, 0]).double())
    return {"blobs": model.infer(views), "splats": splat_scene(views.cameras, to_world).to(DEVICE)}


@pytest.fixture(params=["blobs", "splats"])
def scene(request, scenes):
    return scenes[request.param]


def assert_same_rendering(a, b):
    for name, field in vars(a).items():
        torch.testing.assert_close(getattr(b, name), field, atol=0 if DEVICE == "cpu" else 1e-4, rtol=0)


def test_both_kinds_are_the_one_type_and_hold_no_module(scene):
    assert type(scene) is Scene3D
    for bundle in (scene, scene.gaussians, scene.background):
        assert not [name for name, value in vars(bundle).items() if isinstance(value, torch.nn.Module)]
    assert not scene.requires_grad
    assert {tensor.device.type for tensor in scene.to("meta").background.tensors().values()} == {"meta"}


def test_removing_an_object_shows_what_it_hid(scene):
    before, after = scene.render(), scene.remove(1).render()
    assert scene.remove(1).count == scene.count - 1
    assert (before.label == 2).any()
    assert not (after.label == 2).any()
    assert not after.amodal[:, 1].any()
    assert scene.remove(1).position[1].isnan().all()
    torch.testing.assert_close(after.amodal[:, 2:], before.amodal[:, 2:], atol=1e-3, rtol=0)
    for k in range(scene.count):
        scene = scene.remove(k)
    empty = scene.render()
    torch.testing.assert_close(empty.image, before.background)  # shadows go too
    assert not empty.label.any()


def test_moving_turning_and_scaling(scene):
    box, image = scene.box[2], scene.render().image
    shift = box.new_tensor([1, -2, 0.5])
    torch.testing.assert_close(scene.move(2, shift).box[2], box + shift, atol=1e-4, rtol=0)
    quarter, double = scene.turn(2, 90), scene.scale(2, 2)
    torch.testing.assert_close(quarter.box[2].diff(dim=0), box.diff(dim=0)[:, [1, 0, 2]], atol=1e-3, rtol=0)
    torch.testing.assert_close(quarter.position[2], scene.position[2], atol=1e-3, rtol=0)
    torch.testing.assert_close(quarter.turn(2, -90).render().image, image, atol=2e-3, rtol=0)
    torch.testing.assert_close(double.box[2].diff(dim=0), 2 * box.diff(dim=0), atol=0, rtol=0.04)
    assert double.box[2, 0, 2].item() == pytest.approx(box[0, 2].item(), abs=0.04)
    torch.testing.assert_close(double.box[:2], scene.box[:2])
    torch.testing.assert_close(scene.render().image, image)  # the original is untouched


def test_turning_an_object_is_turning_the_camera_the_other_way(scene):
    """So what depends on the view turns with it."""
    turn = torch.eye(4)
    turn[:3, :3] = torch.tensor(Rotation.from_euler("z", 70, degrees=True).as_matrix())
    turn[:3, 3] = scene.position[0].cpu() - turn[:3, :3] @ scene.position[0].cpu()
    cameras = scene.cameras.to("cpu")
    alone = scene.remove(1).remove(2)
    before = alone.render()
    after = alone.turn(0, 70).render(Cameras(turn @ cameras.pose, cameras.intrinsics, size=cameras.size))
    torch.testing.assert_close(after.amodal[:, 0], before.amodal[:, 0], atol=0.02, rtol=0)
    visible = (before.label == 1) & (after.label == 1) & (before.amodal[:, 0] > 0.9)
    assert (after.appearance[:, 0] - before.appearance[:, 0])[visible].abs().mean() < 1e-3


def test_copying_and_bringing_in_objects(scene):
    grown = scene.copy(0, by=[0, 0, 2.5]).insert(scene.move(1, [0, 1, 0]), 1)
    assert grown.count == scene.count + 2
    expected = scene.position[:2] + scene.position.new_tensor([[0, 0, 2.5], [0, 1, 0]])
    torch.testing.assert_close(grown.position[-2:], expected, atol=1e-4, rtol=0)
    torch.testing.assert_close(
        grown.render().amodal[:, -1], scene.move(1, [0, 1, 0]).render().amodal[:, 1], atol=1e-3, rtol=0
    )


def closed_volume(scene, k):
    mesh = scene.gaussians_of(k).mesh(0.7)
    solid = trimesh.Trimesh(mesh.vertices, mesh.faces)
    assert solid.is_volume
    assert solid.body_count == 1
    return solid.volume


def test_a_cut_gives_two_closed_pieces_which_join_to_the_whole_again(scene):
    scene, change = in_another_world(scene)
    normal = change[:3, :3] @ change.new_tensor([1, 0.2, 0.3])
    cut = scene.cut(0, scene.position[0], normal)
    joined = cut.join(0, -1)
    assert (cut.count, joined.count) == (scene.count + 1, scene.count)
    assert (cut.position[-1] - cut.position[0]).double() @ normal > 0
    whole = closed_volume(scene, 0)
    lost = 0.03 if isinstance(scene.gaussians, Splats) else 0.15  # Large Gaussians give a cut rounded edges.
    assert [closed_volume(cut, k) / whole for k in (0, -1)] == pytest.approx([0.5, 0.5], abs=lost)
    assert closed_volume(joined, 0) == pytest.approx(whole, rel=0.05)
    before, after = scene.render(), joined.render()
    assert (after.image - before.image).abs().mean() < 1e-3
    assert ((after.label == 1) != (before.label == 1)).sum() < 0.1 * (before.label == 1).sum()
    for edited in (cut, joined):
        edited._check()


def test_joining_changes_only_the_labels(scene):
    before, after = scene.render(), scene.join(2, 0).render()
    assert torch.equal(after.label == 3, (before.label == 1) | (before.label == 3))
    torch.testing.assert_close(after.image, before.image, atol=0.02, rtol=0)


def test_a_cut_through_a_cup_closes_its_wall_and_not_its_hollow(scenes):
    scene = replace(scenes["splats"].to("cpu").remove(1).remove(2), gaussians=surfels_of(cup(0.05)))
    cut = scene.cut(0, [0, 0, 1.0], [0, 0, 1])  # at 0.2 in the canonical frame
    face = cut.gaussians_of(-1).mean[(cut.gaussians_of(-1).mean[:, 2] - 0.2).abs() < 1e-6]
    assert len(face) * SPACING**2 == pytest.approx(math.pi * (0.15**2 - 0.1**2), rel=0.1)
    assert face[:, :2].norm(dim=1).min() > 0.09
    assert closed_volume(cut, -1) == pytest.approx(math.pi * (0.15**2 - 0.1**2) * 0.1, rel=0.15)


def test_a_cut_blob_has_the_moments_of_its_samples_beyond_the_plane(scenes):
    blobs = scenes["blobs"].gaussians_of(0).to("cpu")
    normal = torch.tensor([0.6, 0, 0.8])
    point = blobs.mean[0] + 0.5 * (blobs.axes[0] @ normal).norm() * normal
    ahead = blobs.halves(point, normal)[1]
    samples = blobs.mean[0] + torch.randn(200_000, 3, generator=torch.Generator().manual_seed(0)) @ blobs.axes[0]
    samples = samples[(samples - point) @ normal > 0]
    size = float(blobs.axes[0].norm())
    torch.testing.assert_close(ahead.mean[0], samples.mean(0), atol=0.02 * size, rtol=0)
    torch.testing.assert_close(ahead.axes[0].T @ ahead.axes[0], samples.T.cov(), atol=0.02 * size**2, rtol=0)
    mass_before, mass_after = (own.log_density[0].exp() * own.axes[0].det() for own in (blobs, ahead))
    assert float(mass_after / mass_before) == pytest.approx(len(samples) / 200_000, abs=0.01)


def test_an_object_from_another_world_keeps_its_size_and_stands_on_the_support(scene):
    other, _ = in_another_world(scene)
    other = replace(other, to_world=other.to_world * other.to_world.new_tensor([0.01, 0.01, 0.01, 1]))
    torch.testing.assert_close(scene.insert(other, 1).box[-1], scene.box[1], atol=1e-3, rtol=0)


def test_a_scene_looks_the_same_in_any_world(scene):
    other, change = in_another_world(scene)
    here, there = scene.render(), other.render()
    assert (there.image - here.image).abs().mean() < 1e-4
    assert (there.depth / here.depth).median().item() == pytest.approx(100, rel=1e-4)
    torch.testing.assert_close(other.up, change[:3, :3].float() @ scene.up / 100)
    displacement = change[:3, :3] @ change.new_tensor([1, 0, 0.5])
    moved = other.move(0, displacement).render().image
    assert (moved - scene.move(0, [1, 0, 0.5]).render().image).abs().mean() < 1e-4


def test_the_orbit_goes_round_the_scenes_own_vertical(scene):
    other, _ = in_another_world(scene)
    here, there = (one.batched().render(scene_orbit(one.batched(), [0, 2.0])).image[0] for one in (scene, other))
    assert (here[0] - scene.render().image[0]).abs().mean() < 1e-4
    assert (here - there).abs().mean() < 1e-4 < 0.01 < (here[0] - here[1]).abs().mean()


def test_a_batch_of_unequal_scenes_renders_as_each_alone(scene):
    scenes = [scene.remove(0), scene.copy(1, [0, 1, 0])]
    batch = Scene3D.stack(scenes)
    together, slim = batch.render(), batch.render(layers=False)
    for i, one in enumerate(scenes):
        torch.testing.assert_close(together.image[i], one.render().image, atol=1e-3, rtol=0)
        torch.testing.assert_close(batch.box[i, : len(one.presence)], one.box, equal_nan=True)
    assert slim.amodal.shape[2] == slim.appearance.shape[2] == 0
    torch.testing.assert_close(slim.image, together.image)


def test_bad_edits_and_cameras_are_named(scene, scenes):
    foreign = next(other for other in scenes.values() if other is not scene)
    pose, intrinsics = scene.cameras.pose, scene.cameras.intrinsics
    for edit, message in [
        (lambda: scene.remove(7), r"objects \[0, 1, 2"),
        (lambda: scene.remove(1).move(1, [0, 0, 0]), "no object 1"),
        (lambda: scene.move(0, [1, 2]), "three finite"),
        (lambda: scene.join(1, 1), "with itself"),
        (lambda: scene.cut(0, [0, 0, 90], [0, 0, 1]), "misses the object"),
        (lambda: scene.cut(0, [0, 0, 0], [0, 0, 0]), "must not be zero"),
        (lambda: scene.turn(0, math.nan), "finite"),
        (lambda: scene.scale(0, 0), "positive"),
        (lambda: scene.batched().remove(0), "one scene"),
        (lambda: scene.insert(foreign, 0), "same model"),
        (lambda: scene.render(Cameras(viewpoint=[[0.0, 1, 0]])), "needs cameras"),
        (lambda: scene.render(Cameras(pose, intrinsics * pose.new_tensor([[1], [1], [-1]]))), "view 2 is impossible"),
    ]:
        with pytest.raises(InputError, match=message):
            edit()


def test_a_pose_is_fitted_through_render(scene):
    cameras = scene.cameras.select([0])
    target = scene.render(cameras).image
    offset = torch.tensor([0.2, 0.15, -0.2], device=DEVICE, requires_grad=True)
    optimiser = torch.optim.Adam([offset], 0.04, betas=(0.6, 0.9))
    for step in range(25):
        optimiser.param_groups[0]["lr"] = 0.04 * 0.9**step
        pose = cameras.pose + torch.nn.functional.pad(offset[:, None], (3, 0, 0, 1))
        loss = (scene.render(Cameras(pose, cameras.intrinsics), layers=False).image - target).square().mean()
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
    assert offset.norm() < 0.06


def test_an_edit_carries_gradients(scene):
    shift = torch.zeros(3, device=DEVICE, requires_grad=True)
    columns = torch.arange(64, device=DEVICE)

    def column(shift):
        amodal = scene.move(1, shift).render(scene.cameras.select([0])).amodal[0, 1]
        return (amodal * columns).sum() / amodal.sum()

    column(shift).backward()
    tolerance = 0.35 if isinstance(scene.gaussians, Splats) else 0.1  # Culling surfels has no gradient.
    step = torch.tensor([0.3, 0, 0], device=DEVICE)
    assert shift.grad[0].item() == pytest.approx((column(step) - column(-step)).item() / 0.6, rel=tolerance)


def test_a_saved_scene_opens_with_identical_renderings(scene, tmp_path):
    edited = scene.remove(0).copy(1, [0, 1, 0])
    for saved in (Scene3D.stack([scene, edited]), edited):
        saved.save(tmp_path / "scene.safetensors", force=True)
        opened = wholepart.load_scene(tmp_path / "scene.safetensors", DEVICE)
        assert_same_rendering(saved.render(), opened.render())
        torch.testing.assert_close(opened.box, saved.box, equal_nan=True)
    assert_same_rendering(edited.turn(1, 30).render(), opened.turn(1, 30).render())
    with pytest.raises(InputError, match="no decoder"):
        opened.recoded(opened.latent)
    with pytest.raises(InputError, match="exists already"):
        scene.save(tmp_path / "scene.safetensors")


@pytest.mark.unchecked_shapes
def test_a_file_whose_tensors_do_not_fit_together_is_refused(scene, tmp_path):
    scene.save(path := tmp_path / "scene.safetensors")
    tensors, metadata = read_tensors(path)
    faults = [(name, tensor[None, None]) for name, tensor in tensors.items()]
    faults += [(name, tensor[1:]) for name, tensor in tensors.items() if tensor.ndim and "global" not in name]
    owner, to_world = tensors["scene.gaussians.owner"], tensors["scene.to_world"]
    faults += [("scene.gaussians.owner", wrong) for wrong in (owner + 9, owner - 9, owner.float(), 0 * owner)]
    faults += [("scene.to_world", to_world * torch.tensor(wrong)) for wrong in (0, [1, 1, 2, 1], [-1, 1, 1, 1])]
    for name, tensor in faults:
        write_tensors(path, tensors | {name: tensor}, metadata)
        with pytest.raises(InputError, match=r"scene\.safetensors is damaged \(.+\)"):
            wholepart.load_scene(path)
    write_tensors(path, tensors | {"scene.gaussians.mean": tensors["scene.gaussians.mean"].double()}, metadata)
    assert_same_rendering(wholepart.load_scene(path, DEVICE).render(), scene.render())


@pytest.mark.unchecked_shapes
def test_a_file_with_a_wrong_header_is_refused(scenes, tmp_path):
    scenes["blobs"].save(path := tmp_path / "scene.safetensors")
    tensors, metadata = read_tensors(path)
    for old, new, message in [
        ('"format": 1', '"format": 2', "upgrade"),
        ('"Blobs"', '"Voxels"', "holds a Voxels"),
        ('"value": 42', '"value": 41', "whole parts"),
        ('"value": 42', '"value": "42"', "is damaged"),
        ('"decoder": {"value": null}', '"decoder": {"value": "print"}', "is damaged"),
        ("}}}", "", "is damaged"),
    ]:
        assert old in metadata["wholepart_scene"]
        write_tensors(path, tensors, {"wholepart_scene": metadata["wholepart_scene"].replace(old, new)})
        with pytest.raises(InputError, match=message):
            wholepart.load_scene(path)
    with pytest.raises(InputError, match="was not written: Blobs need the lamp"):
        replace(scenes["blobs"], background=scenes["splats"].background).save(tmp_path / "mixed")
    with pytest.raises(InputError, match="not a saved scene"):
        wholepart.load_scene(wholepart.runs.record.find_run("welis3d-clevr-mv") / "weights.safetensors")


def test_further_training_changes_no_scene(clevr):
    model = wholepart.load("welis3d-clevr-mv", DEVICE)
    scene = model.infer(clevr[0].select([0, 3]))
    before = scene.render(), scene.recoded(scene.latent).render()
    with torch.no_grad():
        for tensor in filter(torch.is_floating_point, model.state_dict().values()):
            tensor.mul_(0.5)
    assert_same_rendering(before[0], scene.render())
    assert_same_rendering(before[1], scene.recoded(scene.latent).render())
    assert not before[1].requires_grad


def test_a_ply_of_surfels_is_opaque_within_its_outline_under_alpha_blending(scenes, tmp_path):
    """Seen from above without perspective, by the formulas of 3D Gaussian Splatting."""
    plyfile = pytest.importorskip("plyfile")
    wholepart.export(scenes["splats"].remove(0).remove(2), tmp_path)
    splats = plyfile.PlyData.read(tmp_path / "object-2.ply")["vertex"]
    xy = np.stack([splats["x"], splats["y"]], 1) - [-1, 1.5]  # The ball has the radius 0.75 there.
    rotation = Rotation.from_quat(np.stack([splats[f"rot_{i}"] for i in range(4)], 1), scalar_first=True)
    axes = (rotation.as_matrix() * np.exp(np.stack([splats[f"scale_{i}"] for i in range(3)], 1))[:, None])[:, :2]
    precision = np.linalg.inv(axes @ axes.mT + 1e-6 * np.eye(2))

    def cover(radius, which):
        away = radius * np.array([[np.cos(angle), np.sin(angle)] for angle in range(40)])[:, None] - xy
        alpha = np.exp(-0.5 * np.einsum("pni,nij,pnj->pn", away, precision, away)) / (1 + np.exp(-splats["opacity"]))
        return 1 - (1 - alpha[:, which]).prod(1)

    assert np.median(cover(0.4, splats["z"] > 0.75)) > 0.97  # The near side alone hides the far one.
    assert cover(0.72, slice(None)).min() > 0.9
    assert cover(0.82, slice(None)).max() < 0.1
    np.testing.assert_allclose(0.5 + 0.2821 * splats["f_dc_1"], 0.8, atol=1e-3)


@pytest.mark.parametrize(
    ("solid", "tolerance"),
    [
        (trimesh.creation.icosphere(3, 0.2), 0.03),
        (trimesh.creation.box([0.4, 0.25, 0.2]), 0.05),
        (trimesh.creation.torus(0.2, 0.06), 0.06),
        (cup(0.03), 0.12),
    ],
    ids=["ball", "box", "ring", "cup"],
)
def test_a_mesh_of_surfels_has_the_solids_volume_and_holes(solid, tolerance):
    found = surfels_of(solid).mesh()
    mesh = trimesh.Trimesh(found.vertices, found.faces)
    assert mesh.is_watertight
    assert mesh.euler_number == solid.euler_number
    assert mesh.volume == pytest.approx(solid.volume, rel=tolerance)
    np.testing.assert_allclose(mesh.bounds, solid.bounds, atol=SPACING)
    np.testing.assert_allclose(found.colour, np.broadcast_to([0.8, 0.2, 0.2], found.colour.shape), atol=1e-6)


def test_a_wall_thinner_than_a_voxel_stays_whole_and_keeps_its_two_colours():
    splats = surfels_of(cup(0.003))
    faces_in = (splats.axes[:, 2, :2] * splats.mean[:, :2]).sum(1) < 0
    found = replace(splats, colour=faces_in[:, None].expand(-1, 3).float()).mesh()
    mesh = trimesh.Trimesh(found.vertices, found.faces, process=False)
    assert (mesh.is_watertight, mesh.euler_number) == (True, 2)
    assert 0 < mesh.volume < 0.15 * mesh.convex_hull.volume
    outwards = (mesh.vertex_normals[:, :2] * mesh.vertices[:, :2]).sum(1) / 0.15
    assert found.colour[outwards < -0.9].mean() > 0.9 > 0.1 > found.colour[outwards > 0.9].mean()


def test_a_hole_among_the_surfels_does_not_empty_the_solid():
    ball = trimesh.creation.icosphere(3, 0.2)
    splats = surfels_of(ball)
    found = splats.pick((splats.mean - torch.tensor([0, 0, 0.2])).norm(dim=1) > 3 * SPACING).mesh()
    assert trimesh.Trimesh(found.vertices, found.faces).volume == pytest.approx(ball.volume, rel=0.03)


def test_a_round_splat_is_meshed_as_a_ball():
    ball = Splats.round(torch.tensor([[0.2, 0, 0.1]]), torch.tensor([0.1]), torch.rand(1, 3), torch.tensor([0]))
    distance = (ball.mesh().vertices - ball.mean).norm(dim=1)
    np.testing.assert_allclose(distance, 0.1, atol=0.001)
