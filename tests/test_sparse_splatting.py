"""The sparse splatter against closed forms: surfels that tile spheres, and single Gaussians."""

import math

import pytest
import torch

from wholepart import Cameras
from wholepart.geometry.pinholes import Pinholes
from wholepart.rendering.sparse_splatting import PIXEL_VARIANCE, Overlaps, project, visible_splats
from wholepart.scene3d.scene import Scene3D
from wholepart.scene3d.splats import Splats
from wholepart.scene3d.table import Table

DISTANCE = 4.0


def camera(side=64):
    """Straight above the origin."""
    pose = torch.eye(4)
    pose[2, 3] = DISTANCE
    return Cameras(pose[None], [2.0 * side, 2.0 * side, side / 2, side / 2], size=(side, side))


def ball(centre, radius, colour, owner, count=3000):
    index = torch.arange(count) + 0.5
    z, turn = 1 - 2 * index / count, index * math.pi * (3 - math.sqrt(5))
    normal = torch.stack([(1 - z * z).sqrt() * turn.cos(), (1 - z * z).sqrt() * turn.sin(), z], 1)
    area = 4 * math.pi * radius**2 / count
    colours = torch.tensor(colour).float().expand(count, 3)
    return Splats.surfels(
        torch.tensor(centre) + radius * normal, area * normal, area**0.5, colours, torch.full((count,), owner)
    )


def scene_of(splats, objects):
    table = Table.plain(torch.full((3,), 0.5))
    return Scene3D(torch.ones(objects), torch.zeros(objects, 1), None, camera(), splats, table, torch.eye(4).double())


@pytest.mark.parametrize("side", [32, 64, 700])
def test_a_ball_has_its_true_silhouette_depth_and_colour_at_any_size(side):
    radius, height = 0.5, 1.0
    rendering = scene_of(ball([0, 0, height], radius, [1, 0, 0], 0), 1).render(camera(side))
    pixel_radius = 2 * side * radius / math.sqrt((DISTANCE - height) ** 2 - radius**2)
    assert rendering.amodal.sum() == pytest.approx(math.pi * pixel_radius**2, rel=0.025)
    assert (rendering.label == 1).sum() == pytest.approx(math.pi * pixel_radius**2, rel=0.035)
    middle = side // 2
    assert rendering.depth[0, middle, middle] == pytest.approx(DISTANCE - height - radius, abs=0.01)
    assert rendering.depth[0, 0, 0] == pytest.approx(DISTANCE)
    assert rendering.image[0, middle, middle].tolist() == pytest.approx([1, 0, 0], abs=1e-3)


def test_the_nearer_object_hides_the_farther_but_not_its_amodal_mask():
    far, near = ball([0, 0, 0.5], 0.5, [1, 0, 0], 0), ball([0.2, 0, 1.5], 0.25, [0, 0, 1], 1)
    both, alone = scene_of(far.joined(near), 2).render(), scene_of(far, 1).render()
    torch.testing.assert_close(both.amodal[:, 0], alone.amodal[:, 0])
    assert both.order.tolist() == [[1, 0]]
    assert (both.label[both.amodal[:, 1] > 0.6] == 2).all()
    alpha = both.amodal[0, :, ..., None]
    expected = both.background[0].lerp(both.appearance[0, 0], alpha[0]).lerp(both.appearance[0, 1], alpha[1])
    torch.testing.assert_close(both.image[0], expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("seed", range(5))
def test_pairs_and_fragments_agree_with_a_dense_evaluation(seed):
    torch.manual_seed(seed)
    cameras = Pinholes.of(camera(20))
    mean, axes, owner = torch.randn(40, 3) * 0.6, torch.randn(40, 3, 3) * 0.08, torch.randint(3, (40,))
    footprints = project(mean, axes, torch.zeros(40), cameras, visible_splats(mean, axes, cameras))
    overlaps = Overlaps.of(footprints, owner, cameras.size)
    _, opacity = overlaps.weights(footprints)

    def pixel_of(point):
        return (cameras.project(point[None]).uv[0, 0] + 1) * 10

    centres = torch.cartesian_prod(torch.arange(20), torch.arange(20)).flip(1) + 0.5
    dense = torch.zeros(3, 400)
    for i in footprints.gaussian.tolist():
        spread = torch.autograd.functional.jacobian(pixel_of, mean[i]) @ axes[i].T
        sharp = spread @ spread.T
        blurred = sharp + PIXEL_VARIANCE * torch.eye(2)
        density = torch.distributions.MultivariateNormal(pixel_of(mean[i]), blurred).log_prob(centres).exp()
        dense[owner[i]] += density * 2 * math.pi * sharp.det().sqrt()
    found = torch.zeros(3, 400).index_put((overlaps.owner, overlaps.pixel), opacity, accumulate=True)
    torch.testing.assert_close(found, (1.5 * dense - 0.25).clamp(0, 1), atol=0.05, rtol=0)


def test_the_gradient_of_the_silhouette_is_its_finite_difference():
    scene = scene_of(ball([0, 0, 1.0], 0.5, [1, 0, 0], 0), 1)

    def centroid(shift):
        amodal = scene.move(0, shift * torch.tensor([1.0, 0, 0])).render().amodal[0, 0]
        return amodal.sum(0) @ torch.arange(64.0) / amodal.sum()

    shift = torch.zeros((), requires_grad=True)
    centroid(shift).backward()
    assert shift.grad == pytest.approx(
        float(centroid(torch.tensor(0.05)) - centroid(torch.tensor(-0.05))) / 0.1, rel=0.1
    )
