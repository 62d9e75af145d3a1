"""What rendering leaves out, for speed, does not show. Each short cut is compared with drawing every pixel."""

from dataclasses import replace

import pytest
import torch
from conftest import DEVICE, RELEASED_WELIS3D

import wholepart
from wholepart.geometry.projection import extent
from wholepart.geometry.similarity import scale_of
from wholepart.rendering.part_splatting import PixelBatch, render_parts
from wholepart.rendering.pixels import pixel_grid
from wholepart.rendering.splatting import conic_boxes

GREY_LEVEL = 1 / 255


@pytest.fixture(scope="module")
def model():
    return wholepart.load("welis3d-clevr-mv", DEVICE)


@pytest.fixture(scope="module")
def scene(model, clevr):
    """It has an object of two parts, and one that reaches past the image."""
    return model.infer(clevr[0].select([0, 3, 6])).join(0, 1).scale(2, 3.0).move(3, [3.0, 3.0, 0])


def dense(scene, cameras):
    """Every part at every pixel: the image, each object's opacity and visible share, and the depth of what is seen."""
    scenes = scene.batched()
    cameras = scenes._canonical(scene._checked(cameras))
    size, background, blobs = cameras.size, scenes.background, scenes.gaussians
    camera = background.projections(cameras)
    bare, _ = background.render_projected(camera, size)
    xy = pixel_grid(size, camera.device) * extent(size, camera.device)
    pixels = PixelBatch.of(camera, cameras.pose[..., :3, 3:], xy, bare.flatten(-2))
    lamp = background.lighting, background.lamp_slant
    parts = render_parts(blobs.as_parts(), pixels, *lamp, blobs.thickness, with_depth=True)
    members = [blobs.owner[0, :: blobs.part_size] == k for k in range(len(scene.presence))]
    amodal = torch.stack([1 - (1 - parts.alpha[0, :, rows]).prod(1) for rows in members], 1)
    visible = torch.stack([parts.weight[0, :, rows].sum(1) for rows in members], 1)
    depth = (parts.weight * parts.surface_depth).sum(2)[0] / visible.sum(1)
    depth = depth * background.camera_distance * scale_of(scene.to_world).float()
    image = parts.image[0].clamp(0, 1).mT.unflatten(1, size)
    return image, *(field.unflatten(-1, size) for field in (amodal, visible, depth))


@pytest.mark.parametrize("size", [(64, 64), (37, 61), (3, 5), (90, 270)])
def test_tiles_give_what_every_pixel_gives(scene, size, monkeypatch):
    monkeypatch.setattr("wholepart.rendering.tiles.CHUNK_VALUES", 1 << 12)
    cameras = scene.cameras.select([0, 2]).resized(*size)
    image, amodal, visible, depth = dense(scene, cameras)
    rendering = scene.render(cameras)
    torch.testing.assert_close(rendering.image, image, atol=GREY_LEVEL / 4, rtol=0)
    torch.testing.assert_close(scene.images([scene], cameras)[0], image, atol=GREY_LEVEL / 2, rtol=0)
    torch.testing.assert_close(rendering.amodal, amodal, atol=GREY_LEVEL / 4, rtol=0)
    owner = (visible + 1e-6 * amodal).argmax(1) + 1
    assert (rendering.owner != owner).float().mean() < 2e-3
    assert (rendering.label != owner * (visible.sum(1) > 0.5)).float().mean() < 1e-3
    is_object = rendering.label > 0
    torch.testing.assert_close(rendering.depth[is_object], depth[is_object], rtol=1e-3, atol=0)
    is_alone = (visible > 0.999) & (amodal.sum(1, keepdim=True) < 1.001)
    shown = image[:, None].expand_as(rendering.appearance)
    torch.testing.assert_close(rendering.appearance[is_alone], shown[is_alone], atol=0.01, rtol=0)


def test_tiles_give_the_same_gradients(scene):
    cameras = scene.cameras.select([1]).resized(37, 45)
    mean = scene.gaussians.mean.clone().requires_grad_()
    texture = scene.background.texture.clone().requires_grad_()
    free = replace(
        scene, gaussians=replace(scene.gaussians, mean=mean), background=replace(scene.background, texture=texture)
    )
    rendering = free.render(cameras)
    weights = [torch.randn_like(field) for field in (rendering.image, rendering.amodal)]
    found, expected = (
        torch.autograd.grad(fields, [mean, texture], weights)
        for fields in ((rendering.image, rendering.amodal), dense(free, cameras)[:2])
    )
    for one, other in zip(found, expected, strict=True):
        assert (one - other).norm() < 1e-3 * other.norm()


def test_a_view_without_objects_still_has_a_gradient(scene):
    shift = torch.tensor([0.0, 0, -500], device=DEVICE, requires_grad=True)
    alone = scene
    for k in scene.present.nonzero()[1:, 0].tolist():
        alone = alone.remove(k)
    rendering = alone.move(0, shift).render()
    assert not rendering.label.any()
    assert torch.autograd.grad(rendering.image.sum(), shift)[0].isfinite().all()


def test_a_box_is_the_smallest_that_holds_a_density_above_the_level():
    root = torch.randn(20, 2, 2, dtype=torch.float64)
    covariance = root @ root.mT + 0.01 * torch.eye(2)
    mean = torch.randn(20, 2, dtype=torch.float64)
    peak = 3 * torch.randn(20, dtype=torch.float64)
    form = -covariance.inverse() / 2
    slope = -2 * (form @ mean[..., None])[..., 0]
    constant = peak - (slope * mean).sum(1) / 2
    conics = torch.stack([form[:, 0, 0], form[:, 1, 1], 2 * form[:, 0, 1], *slope.T, constant], 1)
    centre, reach = conic_boxes(conics, 1.0)
    torch.testing.assert_close(centre, mean.T)
    torch.testing.assert_close(reach, (2 * peak * covariance.diagonal(0, 1, 2).T).sqrt().nan_to_num(-torch.inf))


def test_an_enlarged_background_differs_only_on_its_sharpest_lines(scene):
    cameras = scene.cameras.select([0]).resized(120, 700)
    scenes = scene.batched()
    exact, _ = scenes.background.render(scenes._canonical(scene._checked(cameras)), bare=True)
    error = (scene.render(cameras, layers=False).background - exact[0]).abs()
    assert (error > GREY_LEVEL).float().mean() < 0.003
    assert error.max() < 8 * GREY_LEVEL


def test_a_large_view_of_slots_is_as_if_every_pixel_were_decoded(clevr, monkeypatch):
    scene = wholepart.load("welis-clevr-mv", DEVICE).infer(clevr[0].select([0, 3, 6]))
    cameras = clevr[0].cameras.select([1]).resized(401, 401)
    found = scene.render(cameras)
    monkeypatch.setattr("wholepart.models.slots.scene.LARGEST_EXACT", 401)
    exact = scene.render(cameras)
    for name in ("image", "background", "amodal"):
        assert (getattr(found, name) - getattr(exact, name)).abs().max() < 2 * GREY_LEVEL, name
    assert ((found.appearance - exact.appearance) * exact.amodal[..., None]).abs().mean() < GREY_LEVEL / 100
    assert (found.label != exact.label).float().mean() < 1e-5
    assert (found.owner != exact.owner)[exact.label > 0].float().mean() < 1e-4
    # In the background, a boundary between two owners may move by half a cell.
    assert (found.owner != exact.owner).float().mean() < 0.03
    latent = scene.latent.clone().requires_grad_()
    expected = torch.autograd.grad(scene.recoded(latent).render(cameras).image.square().sum(), latent)[0]
    monkeypatch.undo()
    gradient = torch.autograd.grad(scene.recoded(latent).render(cameras).image.square().sum(), latent)[0]
    assert (gradient - expected).norm() < 0.02 * expected.norm()


def test_the_images_of_scenes_in_other_settings_are_their_own(scene, model):
    variants = [scene, scene.remove(2), model.sample(1, seed=0)[0]]
    for some in (variants[:2], variants):
        for one, image in zip(some, scene.images(some, scene.cameras), strict=True):
            torch.testing.assert_close(image, one.render(scene.cameras).image, atol=GREY_LEVEL / 2, rtol=0)


@pytest.mark.parametrize("observed", [[0], [0, 3, 6]])
def test_a_sampler_follows_its_seed_and_leaves_the_best_guess_alone(model, clevr, observed):
    seen = clevr[1].select(observed)
    best, sample = model.infer_with_sampler(seen)
    first, again, other = map(sample, [0, 0, 1])
    assert torch.equal(best.latent, model.infer(seen).latent)
    assert torch.equal(first.latent, again.latent)
    assert not torch.equal(first.latent, other.latent)
    if len(observed) == 1:
        assert torch.equal(first.latent, model.infer(seen, seed=0).latent)


def test_only_the_scenes_of_one_view_in_a_batch_are_inferred_anew_for_a_sample(clevr):
    model = wholepart.load(RELEASED_WELIS3D, DEVICE)  # Its global latent is the anchor map, which shows that.
    seen = wholepart.Views.stack([clevr[0].select([0]), clevr[1].select([0, 3, 6])])
    best, sample = model.infer_with_sampler(seen)
    scenes = sample(0)
    assert (scenes.global_latent == best.global_latent).all(1).tolist() == [False, True]
    assert (scenes.render().image - best.render().image)[seen.valid].abs().mean() < 0.02
