"""Cameras, splatting, compositing and pixel sampling, each against an independent answer."""

import itertools

import pytest
import torch
from scipy.spatial.transform import Rotation
from torch.nn import functional

from wholepart import Cameras
from wholepart.cameras import is_ring, viewpoints
from wholepart.geometry.frame import Frame
from wholepart.geometry.projection import project
from wholepart.images import enlarge
from wholepart.parts.anchors import ANCHOR_CHANNELS, Anchors, noise_with_peaks
from wholepart.parts.broadcast import BroadcastDecoder
from wholepart.rendering.compositing import compositing_weights
from wholepart.rendering.pixels import foreground_probabilities, pixel_grid, sample_pixels
from wholepart.rendering.splatting import monomials, project_gaussians, splat


def test_viewpoint_rules():
    pose = torch.tensor([[-1.0, 0, 0, 0], [0, 0, 1, 5], [0, 1, 0, 2], [0, 0, 0, 1]])  # at (0, 5, 2), looking along -y
    torch.testing.assert_close(viewpoints(pose, "ring"), torch.tensor([-1.0, 1, 0]))
    torch.testing.assert_close(viewpoints(pose, "free"), torch.tensor([0.0, 5, 2, 1, 0, 0, 1]))


def test_a_ring_is_told_from_free_cameras(clevr):
    pose = clevr[0].cameras.pose
    assert is_ring(pose)
    pose[3, 2, 3] += 0.5
    assert not is_ring(pose)


def test_projections_are_opengl_pinholes(clevr):
    pose, (fx, fy, cx, cy), (height, width) = clevr[0].cameras.pose, (90.0, 70.0, 40.0, 20.0), (48, 96)
    cameras = Cameras(pose[None], [fx, fy, cx, cy], size=(height, width))
    frame = Frame.of(pose, cameras.intrinsics[0], (height, width))
    points = 0.4 * torch.randn(20, 3)
    x, y, z = (functional.pad(frame.to_world(points), (0, 1), value=1) @ pose.inverse().mT)[..., :3].unbind(-1)
    place, depth = project(frame.projections(cameras), points[None])
    pixel = place[0] * width / 2 + torch.tensor([width / 2, height / 2])
    torch.testing.assert_close(pixel, torch.stack([cx - fx * x / z, cy + fy * y / z], -1), atol=1e-3, rtol=0)
    torch.testing.assert_close(depth[0, ..., 0] * frame.unit * frame.distance, -z)


@pytest.mark.parametrize("seed", range(4))
def test_the_canonical_frame_follows_the_world(clevr, seed):
    cameras, turn, shift = (
        clevr[0].cameras,
        torch.tensor(Rotation.random(random_state=seed).as_matrix()).float(),
        torch.randn(3) * 500,
    )
    moved = cameras.pose.clone()
    moved[:, :3] = turn @ moved[:, :3]
    moved[:, :3, 3] = 100 * moved[:, :3, 3] + shift
    before, after = (Frame.of(pose, cameras.intrinsics, (64, 64)) for pose in (cameras.pose, moved))
    torch.testing.assert_close(torch.tensor(before.axes)[:, 2], torch.tensor([0.0, 0, 1]), atol=1e-3, rtol=0)
    torch.testing.assert_close(torch.tensor(after.axes)[:, 2], turn[:, 2], atol=1e-3, rtol=0)
    torch.testing.assert_close(
        torch.tensor(after.origin), 100 * turn @ torch.tensor(before.origin) + shift, atol=0.05, rtol=0
    )
    assert (after.unit, after.distance) == pytest.approx((100 * before.unit, before.distance), rel=1e-4)
    assert torch.tensor(after.axes).det() == pytest.approx(1)


def test_splatting_matches_a_gaussian_carried_through_the_jacobian():
    camera = torch.tensor([[1.0, 0.2, 0.1, 0], [0, 1.1, -0.2, 0.1], [0.1, 0, 0.4, 1]]).double()
    geometry, gain, at = (
        0.2 * torch.randn(1, 3, 4, 6).double(),
        torch.randn(1, 6).double(),
        pixel_grid((9, 9), torch.device("cpu")).double(),
    )
    values = torch.rand(1, 1, 2, 4, 3).double()
    keys, _ = project_gaussians(camera[None, None], geometry, gain, 0.0)

    def onto_image(point):
        return project(camera[None, None], point[None, None])[0].flatten()

    weights = []
    for one, peak in zip(geometry[0].unbind(-1), gain[0], strict=True):
        axes, away = torch.autograd.functional.jacobian(onto_image, one[:, 0]) @ one[:, 1:], at - onto_image(one[:, 0])
        weights.append((peak - 0.5 * (away @ (axes @ axes.T).inverse() * away).sum(1)).exp())
    expected = values @ torch.stack(weights).view(2, 3, -1)
    torch.testing.assert_close(
        splat(keys.view(1, 1, 2, 3, 6), values, monomials(at)[None, None]), expected, atol=1e-7, rtol=1e-6
    )


def test_splatting_gradients_match_finite_differences(monkeypatch):
    monkeypatch.setattr("wholepart.rendering.splatting.CACHE_VALUES", 70)  # several pieces, the last one shorter
    keys, values = (
        torch.randn(1, 3, 2, 3, 6).double().requires_grad_(),
        torch.randn(1, 3, 2, 4, 3).double().requires_grad_(),
    )
    pixels = monomials(torch.rand(1, 3, 5, 2).double())
    assert torch.autograd.gradcheck(lambda keys, values: splat(keys, values, pixels), (keys, values))


def test_occlusion_is_the_chance_of_being_the_nearest_opaque_object():
    alpha, depth, expected = torch.rand(4).double(), torch.tensor([2.0, 0.5, 2.0, 1.0]), torch.zeros(5).double()
    for opaque in itertools.product([False, True], repeat=4):
        nearest = min((k for k in range(4) if opaque[k]), key=lambda k: depth[k], default=4)
        expected[nearest] += torch.where(torch.tensor(opaque), alpha, 1 - alpha).prod()
    torch.testing.assert_close(torch.cat(compositing_weights(alpha[:, None], depth))[:, 0], expected)


def test_sampled_pixels_estimate_the_whole_image_without_bias():
    image = torch.rand(1, 1, 3, 12, 20).expand(4000, -1, -1, -1, -1)
    pixels = sample_pixels(image, 32, foreground_probabilities(image[:, :, 0] > 0.97, 1, 0.1))
    torch.testing.assert_close(
        (pixels.area[:, :, None] * pixels.colour).sum(-1).mean(0), image[0].sum((-1, -2)), rtol=0.02, atol=0
    )
    looked_up = functional.grid_sample(image[0], pixels.uv[:1], align_corners=False)
    torch.testing.assert_close(looked_up[0, :, 0], pixels.colour[0, 0], atol=1e-5, rtol=0)


def test_enlarge_is_bilinear_interpolation():
    maps = torch.rand(2, 3, 5, 7)
    torch.testing.assert_close(enlarge(maps, (16, 20)), functional.interpolate(maps, (16, 20), mode="bilinear"))


def test_broadcast_decoder_equals_the_literal_broadcast():
    decoder, code = BroadcastDecoder(5, (6, 9)), torch.randn(3, 5)
    tiled = torch.cat([code[..., None, None].expand(-1, -1, 14, 17), decoder.grid.expand(3, -1, -1, -1)], 1)
    torch.testing.assert_close(decoder(code), decoder.rest(decoder.first(tiled)))


def test_noise_with_peaks_is_standard_normal_and_peaks_there():
    anchors = Anchors(128)
    peak = anchors.peaks(torch.randn(200, 128), 4)
    found = anchors.scaled_points[peak]
    assert (torch.cdist(found, found) + 9 * torch.eye(4)).min() >= 1.4
    noise = noise_with_peaks(peak, 128)
    assert torch.equal(anchors.peaks(noise[:, ::ANCHOR_CHANNELS], 4), peak)
    assert (noise.mean().item(), noise.std().item()) == pytest.approx((0, 1), abs=0.01)
