"""welis3d's components and losses, each against an independent answer. Most use scenes whose truth is known."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from conftest import RELEASED_WELIS3D
from scipy import stats

import wholepart
from wholepart import InputError, Views
from wholepart.distributions.gaussian import Gaussian
from wholepart.geometry.projection import back_projection
from wholepart.models.welis3d.background import LowRankBackground
from wholepart.models.welis3d.config import PRESETS
from wholepart.models.welis3d.decoder import PartDecoder
from wholepart.models.welis3d.encoder import PartEncoder
from wholepart.models.welis3d.floor import floor_height
from wholepart.models.welis3d.foreground import BackgroundSubtraction
from wholepart.models.welis3d.grouping import Grouping, _layout, duplicates
from wholepart.models.welis3d.heatmap import anchor_colour_loss, heatmap_loss, pseudo_targets
from wholepart.models.welis3d.lamp import LampEstimator
from wholepart.models.welis3d.latents import LATENT_SIZE, SECTOR_SIZE, SHARED_SIZE, Estimate
from wholepart.models.welis3d.likelihood import Targets, gaussian_nll, robust_nll
from wholepart.models.welis3d.losses import centre_loss, code_kl, hue_excess, opacity_binarisation
from wholepart.models.welis3d.model import WeLIS3D
from wholepart.models.welis3d.prior import StructuredPrior
from wholepart.models.welis3d.proposer import MapPosterior
from wholepart.models.welis3d.refiner import Refiner
from wholepart.models.welis3d.sectors import SECTORS, sector_rotations
from wholepart.models.welis3d.visual_hulls import hull_statistics
from wholepart.parts.anchors import ANCHOR_CHANNELS, Anchors
from wholepart.parts.proposals import CONTEXT, ProposalReader, Proposals
from wholepart.rendering.floor_shadows import CASTERS, Lighting
from wholepart.rendering.part_splatting import SURFACE, Ellipsoids, PartGaussians, PixelBatch, render_parts
from wholepart.rendering.pixels import pixel_grid
from wholepart.runs.migrations import migrated_settings

CONFIG = PRESETS["fast"]
CPU = torch.device("cpu")
SUN = Lighting(torch.tensor([-0.1]), torch.zeros(1), torch.tensor([[0.6, 0]]))
CENTRES = torch.tensor([[[0.3, 0.2, 0.05], [-0.3, -0.25, 0.05]]])
COLOURS = torch.tensor([[[0.9, 0.1, 0.1], [0.1, 0.2, 0.9]]])


@pytest.fixture(scope="module")
def model():
    return wholepart.load("welis3d-clevr-mv").requires_grad_(False)


@pytest.fixture(scope="module")
def ring(model, clevr):
    """A real scene in ten views."""
    return model.pipeline.observe(clevr[:1])[0]


def balls(centre, colour, radius=0.15):
    """Parts of one round Gaussian each, half opaque at `radius`, with a caster of the same shape."""
    scenes, count = centre.shape[:2]
    axes = (radius / 2 * torch.eye(3))[:, :, None].expand(scenes, 3, 3, count)
    affine = torch.cat([centre.mT[:, :, None], axes], 2)[..., None]
    log_density, zeros = torch.full((scenes, count, 1), SURFACE + 2), torch.zeros(scenes, 3, count, 1)
    casters = Ellipsoids(affine.expand(-1, -1, -1, -1, CASTERS), torch.zeros(scenes, count, CASTERS))
    body = Ellipsoids(affine, log_density)
    return PartGaussians(
        torch.ones(scenes, count), body, casters, zeros[:, 0], zeros, colour.mT[..., None].logit(), zeros
    )


def photographed(ring, parts, slant=(0.0, 0.0), lighting=SUN, background=0.5):
    """The parts from those cameras, by default on plain grey."""
    background = torch.zeros_like(ring.image) + background
    pixels = ring.pixel_batch(pixel_grid(ring.size, CPU), background.flatten(-2))
    image = render_parts(parts, pixels, lighting, torch.tensor([slant]), 0.005).image.view_as(background)
    foreground = BackgroundSubtraction(CONFIG)(image, background, None)
    return replace(ring, image=image, background=background, foreground=foreground)


def from_above(parts, xy, slant=(0.0, 0.0), lighting=SUN):
    """Points of the plane z = 0, from so far above that there is hardly any perspective."""
    camera, eye = torch.tensor([[1.0, 0, 0, 0], [0, 1, 0, 0], [0, 0, -1e-3, 1]]), torch.tensor([[0], [0], [1e3]])
    pixels = PixelBatch.of(camera[None, None], eye[None, None], xy, torch.full((1, 1, 3, len(xy)), 0.5))
    return render_parts(parts, pixels, lighting, torch.tensor([slant]), 0.0, with_depth=True)


def test_a_part_is_half_opaque_at_its_surface_and_hides_what_is_behind_it():
    parts = balls(torch.tensor([[[0, 0, 0.0], [0, 0, 0.5]]]), COLOURS)
    rendered = from_above(parts, torch.tensor([[0.0, 0], [0.15, 0], [0.6, 0]]))
    assert rendered.alpha[0, 0, 0].tolist() == pytest.approx([1, 0.5, 0], abs=2e-3)
    assert rendered.weight[0, 0, :, 1].tolist() == pytest.approx([0.25, 0.5], abs=2e-3)
    torch.testing.assert_close(rendered.image[0, 0, :, 0], COLOURS[0, 1], atol=2e-3, rtol=0)
    torch.testing.assert_close(rendered.image[0, 0, :, 2], torch.full((3,), 0.5), atol=1e-3, rtol=0)


@pytest.mark.parametrize("lamp_height", [math.inf, 2.0])
def test_a_shadow_falls_where_the_line_from_the_lamp_meets_the_floor(lamp_height):
    centre, slant = torch.tensor([0.2, 0.0, 0.5]), torch.tensor([0.4, -0.7])
    expected = centre[:2] + 0.6 * slant
    if lamp_height < math.inf:
        lamp = -lamp_height * slant
        expected = lamp + (centre[:2] - lamp) * lamp_height / (lamp_height - 0.6)
    xy, lighting = pixel_grid((100, 100), CPU), replace(SUN, lamp_nearness=torch.tensor([1 / lamp_height]))
    rendered = from_above(balls(centre[None, None], COLOURS[:, :1], 0.05), xy, slant.tolist(), lighting)
    darkness = (0.499 - rendered.image[0, 0, 0]).relu() * (rendered.alpha[0, 0, 0] < 1e-3)
    torch.testing.assert_close(darkness @ xy / darkness.sum(), expected, atol=0.005, rtol=0)
    assert darkness.max().item() == pytest.approx(0.5 * 0.6, abs=0.01)


@pytest.mark.parametrize("slant", [(0.3, -0.15), (-0.3, 0.3)])
def test_the_lamp_is_found_from_the_shadows(ring, slant):
    centres = CENTRES + torch.tensor([0, 0, 0.35])
    observation = photographed(ring, balls(centres, COLOURS, 0.06), slant)
    estimator = LampEstimator(CONFIG).requires_grad_(False)
    estimator.gain.fill_(1)
    assert estimator(observation, centres, torch.ones(1, 2), SUN)[0].tolist() == pytest.approx(slant, abs=0.04)


def test_visual_hulls_give_the_centres_size_and_floor(ring):
    observation = photographed(ring, balls(CENTRES, COLOURS), lighting=replace(SUN, darkness=torch.zeros(1, 2)))
    config = replace(CONFIG, slots=2)
    found = hull_statistics(observation, torch.tensor(-0.4), config)
    assert torch.cdist(CENTRES[0], found.centres).amin(1).max() < 0.09  # a voxel
    # The mean distance from the centre of a ball is three quarters of its radius.
    assert found.object_scale.item() == pytest.approx(config.object_scale_factor * 0.75 * 0.15, rel=0.25)
    assert found.floor_height == -0.4
    assert hull_statistics(observation, None, config).floor_height.item() == pytest.approx(-0.1, abs=0.09)


def test_the_background_is_recovered_behind_objects_and_saved_as_it_is_rendered(model, clevr, ring):
    true = model.pipeline.observe(clevr[:1])[1]
    true = replace(true, code=true.code + 0.3 * torch.randn_like(true.code))
    image = true.image(ring.size)
    covered = image.clone()
    covered[..., 20:40, 10:40] = torch.tensor([1.0, 0, 0])[:, None, None]
    assert (model.background(covered, ring.camera, ring.valid).image(ring.size) - image).abs().mean() < 0.002

    stored = model.background.of_scenes(true.code, torch.zeros(1, 2), model.renderer.lighting, model.frame.distance)
    torch.testing.assert_close(stored.render_projected(ring.camera, ring.size)[0], image)


def test_normalising_the_basis_enlarges_the_code_and_keeps_the_background(ring):
    background = wholepart.load(RELEASED_WELIS3D).background.requires_grad_(False)
    for weight in (background.bias, *background.net[-1].parameters(), *background.pyramid):
        weight[3:] *= 10
    before = background(ring.image, ring.camera, ring.valid)
    expected = before.image(ring.size)
    background.normalise(ring.camera, ring.size)
    after = background(ring.image, ring.camera, ring.valid)
    functions = after.basis.at(pixel_grid((16, 16), CPU))[:, :, 3:]
    torch.testing.assert_close(functions.square().mean((0, 1, 3)), torch.ones(5), atol=1e-3, rtol=0)
    assert (after.image(ring.size) - expected).abs().mean() < 1e-3


def test_the_encoder_takes_a_parts_colour_from_the_views_in_which_it_is_not_hidden(ring):
    line = ring.eye[0, 0, :, 0] - CENTRES[0, 0]
    centres = torch.stack([CENTRES[0, 0], CENTRES[0, 0] + 0.5 * line / line.norm()])[None]
    observation = photographed(ring, balls(centres, COLOURS)).views(slice(0, 6, 3))
    scale = torch.tensor(0.15)
    proposals = Proposals(centres / scale, torch.zeros(1, 2), 4 * COLOURS - 2, torch.zeros(1, 2, CONTEXT))
    encoding = PartEncoder(CONFIG)(observation, proposals, scale)
    torch.testing.assert_close(encoding.contrast[..., 0], (COLOURS - 0.5).square().sum(-1), atol=0.01, rtol=0)
    to_eye = torch.nn.functional.normalize(observation.eye[0, :, :, 0] - centres[0, 0], dim=1)
    torch.testing.assert_close(encoding.ray_moments[0, 0], to_eye.T @ to_eye / 2, atol=0.01, rtol=0)


def test_turning_a_code_by_one_sector_turns_the_part():
    decoder, latent, turn = PartDecoder(CONFIG), torch.randn(1, 1, LATENT_SIZE), sector_rotations()[1]
    position, shared, sectors = latent.split([3, SHARED_SIZE - 3, SECTORS * SECTOR_SIZE], -1)
    turned = torch.cat([position @ turn.T, shared, sectors.roll(SECTOR_SIZE, -1)], -1)
    before, after = (decoder(z, torch.ones(1, 1), torch.tensor(0.2)) for z in (latent, turned))
    rim = slice(SECTORS * CONFIG.gaussians_per_sector)
    for a, b in [(before.body.affine, after.body.affine), (before.specular, after.specular)]:
        expected = torch.tensordot(turn, a[0, ..., rim], 1).roll(CONFIG.gaussians_per_sector, -1)
        torch.testing.assert_close(b[0, ..., rim], expected)


def test_an_untrained_refiner_moves_a_part_towards_where_the_images_show_it(model, ring):
    pipeline = replace(model.pipeline, refiner=Refiner(model.config))
    posterior = pipeline.posterior(ring, sample=False)
    present = posterior.initial.logit[0] > 0
    error = torch.tensor([0.3, 0, 0])
    start = replace(posterior.initial, latent=posterior.initial.latent + torch.nn.functional.pad(error, (0, 36)))
    gradient, _ = pipeline._gradient(start, Targets.sampled(ring, model.config, random=False))
    moved = pipeline.refiner(1, start, gradient, posterior.encoding.state, posterior.encoding)[0]
    assert ((moved.latent - start.latent)[0, present, 0] < -0.02).all()


def test_the_first_order_surrogate_has_the_likelihoods_gradient(ring):
    model = wholepart.load("welis3d-clevr-mv")
    pipeline, seen = model.pipeline, ring.views(slice(2))
    weights = [model.encoder.shared_input.weight, model.decoder.sector_head[0].weight, model.lamp.mean_slant]
    torch.manual_seed(0)
    posterior = pipeline.posterior(seen, sample=False, training=True)
    torch.manual_seed(0)
    targets, initial = Targets.sampled(seen, model.config, random=True), posterior.initial
    image = model.renderer(
        pipeline.decode(initial.latent, initial.logit.sigmoid()), initial.slant, targets.pixels
    ).image
    nll = robust_nll(image, targets, model.config)
    torch.testing.assert_close(posterior.initial_nll, nll)
    for found, expected in zip(
        *(torch.autograd.grad(loss, weights, retain_graph=True) for loss in (posterior.initial_nll, nll)), strict=True
    ):
        assert (found - expected).norm() < 1e-3 * expected.norm()


def test_the_likelihoods_and_the_opacity_loss(ring):
    targets = Targets.everywhere(ring.views(slice(2)))
    image = targets.colour + 0.002 * torch.randn_like(targets.colour)
    expected = -stats.norm.logpdf(targets.colour, image, CONFIG.sigma).sum()
    assert gaussian_nll(image, targets, CONFIG).item() == pytest.approx(expected, rel=1e-5)
    squared = (image - targets.colour).square().sum() / 2 / (2 * CONFIG.sigma**2)
    assert robust_nll(image, targets, CONFIG).item() == pytest.approx(squared.item(), rel=0.01)
    near, far = (robust_nll(targets.colour + error, targets, CONFIG) for error in (10, 20))
    assert (far / near).item() == pytest.approx(2, rel=0.01)
    maps = {name: getattr(ring, name)[..., ::2, ::2] for name in ("image", "background", "foreground")}
    small = Targets.everywhere(replace(ring, **maps))
    assert robust_nll(small.colour + 10, small, replace(CONFIG, resolution=32)).item() == pytest.approx(near, rel=1e-4)
    alpha = torch.tensor([0, 0.5, 1])[:, None].expand(1, 2, 3, 64 * 64)
    assert opacity_binarisation(alpha, targets).item() == 64 * 64 / 4


def test_the_code_and_centre_losses_count_present_parts():
    parts, logit = Gaussian(*torch.randn(2, 1, 2, LATENT_SIZE)), torch.tensor([[20.0, -20]])
    normal = torch.distributions.Normal(parts.mean, (parts.log_variance / 2).exp())
    kl = torch.distributions.kl_divergence(normal, torch.distributions.Normal(0, 1))[0, :, 7:].sum(1)
    each = kl - normal.scale[0, :, :7].log().sum(1)
    torch.testing.assert_close(code_kl(parts, logit)[0], 1.05 * each[0] + 0.05 * each[1])
    estimate = Estimate(parts.mean, torch.zeros(1, 20, 2, 34), logit, torch.zeros(1, 2))
    assert centre_loss(parts.mean[..., :3] + torch.tensor([3, 4, 0]), estimate).item() == pytest.approx(5, abs=0.01)


def test_heatmap_targets_mark_the_found_part_and_the_missed_one(ring):
    anchors = Anchors(3)
    anchors.points.copy_(torch.cat([CENTRES[0], torch.tensor([[0.4, -0.5, 0.05]])]))
    truth = photographed(ring, balls(CENTRES, COLOURS)).views(slice(0, 9, 3))
    rendered = photographed(ring, balls(CENTRES[:, :1], COLOURS[:, :1])).views(slice(0, 9, 3))
    targets = Targets.sampled(truth, CONFIG, random=False)
    image = Targets.sampled(replace(truth, image=rendered.image), CONFIG, random=False).colour
    latent = torch.nn.functional.pad(anchors.scaled_points[None, [0, 2]], (0, LATENT_SIZE - 3))
    estimate = Estimate(latent, torch.zeros(1, 20, 2, 34), torch.tensor([[9.0, -9]]), torch.zeros(1, 2))
    target = pseudo_targets(estimate, anchors, truth, targets, image)
    assert target[0].tolist() == pytest.approx([1, 1, 0], abs=0.01)

    # An expert of precision 1 counts half against N(0, I), so both heatmaps are 2 everywhere, and their logits 1.
    experts = Gaussian(torch.full((1, 3, 3 * ANCHOR_CHANNELS), 4.0), torch.zeros(1, 3, 3 * ANCHOR_CHANNELS))
    posterior = MapPosterior(experts.mean[:, 0] / 2, torch.zeros(1), experts)
    expected = -2 * stats.bernoulli.logpmf([1, 1, 0], 1 / (1 + math.exp(-1))).sum()
    assert heatmap_loss(posterior, truth.valid, target.round()).item() == pytest.approx(expected, rel=1e-5)


def test_the_objective_is_the_weighted_sum_of_the_losses_that_it_logs(model, clevr):
    model = model.adjust()
    settings = {"presence_beta": 1.5, "opacity_weight": 0.6, "hue_weight": 100, "anchor_colour_weight": 3}
    model.config = replace(model.config, **settings)
    terms = model.stages()[1].objective(clevr[:2].select(range(6)), 200, 0.1)
    regularisers = {"presence_kl": 1.5, "logit_penalty": 0.01, "code_kl": 0.02, "opacity": 0.6}
    regularisers |= {"centre": 5, "heatmap": 5, "anchor_colour": 3}
    regularisers |= {f"initial_{name}": 0.3 * regularisers[name] for name in ("presence_kl", "logit_penalty")}
    weights = {"nll": 1, "initial_nll": 0.3, "hue": 100} | {name: weight / 2 for name, weight in regularisers.items()}
    assert terms.notes.keys() == {*weights, "parts"}
    assert all(terms.notes[name] > 0 for name in weights)
    torch.testing.assert_close(terms.loss, sum(weight * terms.notes[name] for name, weight in weights.items()))


def test_a_part_pays_for_a_second_hue_but_not_for_shading():
    def of_one_part(first, second, visible=1.0):
        colour = torch.tensor([first, second]).T.repeat(1, 500)[None, None, None]
        return hue_excess(colour, torch.tensor([1.0, visible]).repeat(500)[None, None, None]).item()

    assert of_one_part([0.8, 0.2, 0.2], [0.5, 0.125, 0.125]) == 0
    assert of_one_part([1.0, 0, 0], [0.0, 0, 1]) == pytest.approx((0.5**0.5 - 0.1) ** 2, rel=0.02)
    assert of_one_part([1.0, 0, 0], [0.0, 0, 1], visible=0) == 0


def test_two_near_peaks_are_two_proposals_only_if_their_colours_differ():
    anchors = Anchors(3)
    anchors.points.copy_(anchors.object_scale * torch.tensor([[0.0, 0, 0], [0, 0, 1.1], [4, 0, 0]]))
    values = torch.zeros(2, 3, ANCHOR_CHANNELS)
    values[..., 0] = torch.tensor([3, 2.5, -3])
    values[1, :2, 1:4] = 4 * COLOURS[0] - 2
    position = ProposalReader(CONFIG.nms_colour)(values.flatten(1), anchors, 2).position
    torch.testing.assert_close(position[0, 1], anchors.scaled_points[2])
    torch.testing.assert_close(position[1], anchors.scaled_points[:2])

    latent = torch.nn.functional.pad(position, (0, LATENT_SIZE - 3))
    estimate = Estimate(latent, torch.zeros(2, 20, 2, 34), torch.full((2, 2), 20.0), torch.zeros(2, 2))
    posterior = MapPosterior(values.flatten(1), torch.zeros(2), Gaussian(*torch.zeros(2, 2, 1, 3 * ANCHOR_CHANNELS)))
    loss = anchor_colour_loss(posterior, estimate, COLOURS.expand(2, -1, -1), anchors)
    assert loss[1].item() == pytest.approx(2 * 0.1, abs=1e-3)  # the smoothing of two distances of 0
    assert loss[0] > 3


@pytest.mark.parametrize(
    ("offset", "radius", "objects"),
    [((0, 0, 0.28), 0.15, 1), ((0, 0, 0.24), 0.1, 2), ((0.28, 0, 0), 0.15, 2), ((0, 0, 0.5), 0.15, 2)],
    ids=["flush", "narrower", "beside", "floating"],
)
def test_parts_of_two_colours_are_one_object_only_if_one_continues_the_other(offset, radius, objects):
    parts = balls(torch.tensor([[(0, 0, 0.0), offset]]), COLOURS).scaled(torch.tensor([[1, radius / 0.15]]))
    assert len(Grouping()(parts, CONFIG.flush_tolerance).unique()) == objects
    assert len(Grouping()(parts, 0).unique()) == 2


@pytest.mark.parametrize("height", [-0.3, 0.0])
def test_a_plain_floor_is_found_by_its_shadows(model, clevr, ring, height):
    centres = torch.tensor([[[0.4, 0.3, 0.3], [-0.4, 0.2, 0.25], [0, -0.5, 0.35]]]) + torch.tensor([0, 0, height])
    parts = balls(centres, COLOURS[:, [0, 1, 0]], 0.12)

    def found(darkness):
        lighting = Lighting(torch.tensor([height]), torch.zeros(1), torch.tensor([[darkness, 0]]))
        image = photographed(
            ring, replace(parts, presence=torch.full((1, 3), float(darkness > 0))), (0.4, 0.2), lighting
        ).image
        return floor_height(Views(**clevr[:1].fields() | {"image": image.movedim(2, -1).clamp(0, 1)}), model.frame)

    assert found(0.6) == pytest.approx(height, abs=0.01)
    assert found(0.0) is None


def test_a_floors_own_pattern_is_inferred_without_the_objects_on_it(ring):
    eye, to_ray = back_projection(ring.camera)
    rays = to_ray @ torch.nn.functional.pad(pixel_grid(ring.size, CPU), (0, 1), value=1).T
    x, y, _ = (eye - rays * eye[:, :, 2:] / rays[:, :, 2:]).unbind(2)
    cloth = (0.5 + 0.09 * torch.stack([(5 * x).sin(), (4 * y).cos(), (3 * (x + y)).sin()], 2)).view_as(ring.image)
    is_card = ((x.abs() < 0.2) & ((y - 0.5).abs() < 0.15)).view_as(ring.foreground)
    is_near = (x.hypot(y) < 0.9).view_as(is_card) & (rays[:, :, 2] < 0).view_as(is_card)
    carded = torch.where(is_card, torch.tensor([0.1, 0.9, 0.1])[:, None, None], cloth)
    shadowless = replace(SUN, darkness=torch.zeros(1, 2))
    parts = balls(CENTRES + torch.tensor([0, 0, 0.1]), COLOURS)
    image = photographed(ring, parts, lighting=shadowless, background=carded).image[:, [0, 3, 6, 1]]
    camera, valid = ring.camera[:, [0, 3, 6, 1]], ring.valid[:, :3]

    background = LowRankBackground(CONFIG).requires_grad_(False)
    background.net[-1].weight.zero_()
    background.init_from_data(torch.full_like(image, 0.4), camera, ring.valid[:, :4])
    assert not background.has_patterns
    background.init_from_data(image, camera, ring.valid[:, :4])
    assert background.has_patterns
    error = (background(image, camera, valid).image(ring.size)[:, 3] - cloth[:, 1]).norm(dim=1, keepdim=True)
    assert error[is_near[:, 1]].median() < 0.025  # in a view that it has not seen; the pattern's own size is 0.11
    assert error[is_card[:, 1]].mean() < 0.15  # The card is 0.7 from the cloth.


@pytest.mark.parametrize("views", [[0, 3], [0, 1, 2]])
def test_the_measured_floor_is_kept_however_far_hulls_reach_under_it(model, clevr, views):
    fresh, scenes = WeLIS3D(replace(CONFIG, anchors=64), model.rig), clevr[:24].select(views)
    fresh.background.load_state_dict(model.background.state_dict(), strict=False)
    with torch.no_grad():
        for stage in fresh.stages()[:2]:
            stage.begin(scenes)
    height = fresh.frame.to_world(torch.tensor([0, 0, fresh.renderer.floor_height]))[2]
    assert height.item() == pytest.approx(0, abs=0.15)  # a pixel


def test_a_floor_that_cannot_be_measured_is_warned_of(model, clevr):
    fresh = WeLIS3D(replace(CONFIG, anchors=64), model.rig).requires_grad_(False)
    background, scenes, _ = fresh.stages()
    background.begin(clevr[:2].select([0]))
    with pytest.warns(wholepart.DataWarning, match="agree on no floor"):
        scenes.begin(clevr[:2].select([0]))


def test_a_pattern_keeps_no_stain_of_the_objects_and_its_scenes_stack_with_samples(model, clevr):
    patterned = WeLIS3D(replace(model.config, floor_patterns=True), model.rig).requires_grad_(False)
    changes = {"background.has_patterns": torch.tensor(True), "background.ground_height": model.renderer.floor_height}
    patterned.load_state_dict(model.state_dict() | changes)
    views = clevr[0].select([0, 3, 6])
    scene, plain = patterned.infer(views), model.infer(views)
    assert scene.count == plain.count
    background = scene.render().background
    assert (background - plain.render().background).abs().mean() < 0.02
    assert background.std(-1).max() < 0.04  # The floor is grey, and the objects are not.
    assert (
        len(wholepart.Scene3D.stack([replace(scene, cameras=clevr[0].cameras, fit=None), patterned.sample()[0]])) == 2
    )


def test_fine_tuning_at_a_tiny_rate_changes_nothing(model, clevr, tmp_path, monkeypatch):
    monkeypatch.setattr("wholepart.training.monitor.RunMonitor.draw_curves", lambda self: None)
    training = wholepart.read("clevr-mv:train").subset(range(24))
    tuned = wholepart.train(
        "welis3d", training, tmp_path, init="welis3d-clevr-mv", lr=1e-8, steps=20, batch=1, quiet=True
    )
    for name, weight in model.state_dict().items():
        if not name.startswith(("grouping", "prior")):
            torch.testing.assert_close(tuned.state_dict()[name], weight, atol=1e-5, rtol=0, msg=name)
    torch.testing.assert_close(tuned.prior.code_head.modes, model.prior.code_head.modes, atol=1e-5, rtol=0)


def test_grouping_learns_to_join_touching_parts_of_one_colour():
    """Each scene has an object of two parts, and as near to it a third part of another colour."""
    centres = torch.tensor([[0.0, 0, 0], [0.33, 0, 0], [0, 0.33, 0]]).expand(200, 3, 3)
    hues = torch.rand(200, 2, 3) * 0.9 + 0.05
    parts = balls(centres, hues[:, [0, 0, 1]])
    torch.testing.assert_close(_layout(parts.body)[0][0, 0, 1], torch.tensor(0.33 - 2 * 0.15))
    grouping = Grouping()
    assert (grouping(parts) == torch.tensor([0, 1, 2])).all()
    grouping.init_from_data(parts, torch.tensor(0.15))
    assert (grouping(parts) == torch.tensor([0, 0, 2])).all(1).float().mean() > 0.95


def test_grouping_does_not_join_neighbours_that_only_tint_each_other():
    """After a short run, a part has some of its neighbour's colour, so the two agree more often than strangers do."""
    centres = torch.tensor([[0.0, 0, 0], [0.33, 0, 0]]).expand(300, 2, 3)
    colours = torch.rand(300, 2, 3) * 0.4 + 0.2
    parts = balls(centres, colours.lerp(colours.flip(1), 0.15))
    grouping = Grouping()
    grouping.init_from_data(parts, torch.tensor(0.15))
    assert (grouping(parts) == torch.tensor([0, 1])).all()


def test_grouping_keeps_objects_apart_that_all_have_one_colour():
    parts = balls(torch.tensor([[0.0, 0, 0], [0.4, 0, 0]]).expand(100, 2, 3), COLOURS[:, [0, 0]].expand(100, 2, 3))
    grouping = Grouping()
    grouping.init_from_data(parts, torch.tensor(0.15))
    assert (grouping(parts) == torch.tensor([0, 1])).all()


def test_only_a_part_in_the_place_of_an_earlier_one_of_its_object_is_a_duplicate():
    centres = torch.tensor([[[0.0, 0, 0], [0.25, 0, 0], [0.05, 0, 0], [0.05, 0, 0], [0, 0.05, 0]]])
    parts = balls(centres, COLOURS[:, [0, 0, 0, 1, 0]])
    parts = replace(parts, presence=torch.tensor([[1.0, 1, 1, 1, 0]]))
    assert duplicates(parts, Grouping()(parts), torch.tensor(0.15)).tolist() == [[False, False, True, False, False]]


def test_spare_slots_do_not_shrink_the_object_scale(ring):
    eight, twelve = (hull_statistics(ring, None, replace(CONFIG, slots=slots)).object_scale for slots in (8, 12))
    assert eight == twelve


def test_enlarged_images_give_the_same_proposals_at_a_higher_resolution(model, clevr):
    views, positions, sides = clevr[:4].select([0, 3, 6]), [], []
    for resolution in (64, 128):
        sharper = WeLIS3D(replace(model.config, resolution=resolution), model.rig)
        sharper.load_state_dict(model.state_dict())
        sharper.proposer.expert.cnn.register_forward_pre_hook(lambda _, inputs: sides.append(inputs[0].shape[-1]))
        proposals, _ = sharper.proposer(sharper.pipeline.observe(views)[0], 3, sample=False)
        positions.append(proposals.position)
    assert torch.cdist(*positions).amin(2).median() < 0.05
    assert sides == [64, 64]
    assert sharper.config.scored_pixels == 2 * model.config.scored_pixels


def test_an_earlier_run_at_128_pixels_keeps_its_networks_input_and_its_sample():
    config = replace(CONFIG, **migrated_settings("welis3d", {"resolution": 128}, 3))
    assert config.feature_resolution >= 128
    assert config.scored_pixels == config.pixels


def test_the_prior_starts_with_its_datas_counts_heights_and_distances():
    config, anchors = replace(CONFIG, slots=3, anchors=64, global_latent="map"), Anchors(64)
    grid = torch.cartesian_prod(*[torch.tensor([-3.0, 0, 3])] * 2, torch.ones(1))
    latent = 0.1 * torch.randn(300, 3, LATENT_SIZE)
    latent[..., :3] += grid[torch.rand(300, 9).argsort(1)[:, :3]]
    count, prior = torch.tensor([1, 3, 3]).repeat(100), StructuredPrior(config, 4).requires_grad_(False)
    anchors.init_from_data(0.15 * latent[..., :3].flatten(0, 1), torch.ones(900), torch.tensor(0.15))
    prior.init_from_data(latent, count, torch.randn(300, 4) + 7, torch.rand(700), anchors)

    sampled, present, scene_latent = prior.sample(300, torch.randn(300, 64), anchors, 1.0)
    np.testing.assert_allclose(present.sum(1).bincount() / 300, [0, 1 / 3, 0, 2 / 3], atol=0.07)
    assert sampled[..., 2].mean().item() == pytest.approx(1, abs=0.1)
    assert scene_latent.mean().item() == pytest.approx(7, abs=0.3)
    assert (sampled[:, 0, :3] - sampled[:, 1, :3]).norm(dim=1).min() > 2.4
    np.testing.assert_allclose(prior.bottom_range, [0.1, 0.9], atol=0.04)

    def log_prob(latent):
        return prior.log_prob(latent, count, scene_latent, torch.zeros(300, 64), anchors)

    changed = torch.cat([latent[:, :2], latent[:, :1]], 1)  # The third part stands in the first.
    torch.testing.assert_close(log_prob(changed)[count == 1], log_prob(latent)[count == 1])
    assert (log_prob(latent) - log_prob(changed))[count == 3].mean() > 8


def test_a_component_is_swapped_in_a_subclass(model, clevr):
    class FromDepth(BackgroundSubtraction):
        def forward(self, image, background, views):
            return (views.depth > 0).float()[:, :, None]

    class Swapped(WeLIS3D):
        foreground_type = FromDepth

    swapped = Swapped(model.config, model.rig)
    swapped.load_state_dict(model.state_dict())
    views, label = clevr[0], torch.from_numpy(clevr.arrays([0])["label"][0])
    observation = swapped.pipeline.observe(Views(**views.fields() | {"depth": label.float()}).batched())[0]
    assert torch.equal(observation.foreground[0, :, 0], (label > 0).float())
    assert swapped.infer(Views(**views.fields() | {"depth": label.float()})).count == 6


def test_other_sizes_of_every_component_train_and_load(data, tmp_path, monkeypatch):
    monkeypatch.setattr("wholepart.training.monitor.RunMonitor.draw_curves", lambda self: None)
    sizes = {"background_rank": 2, "anchors": 64, "feature_channels": 8, "encoder_width": 9, "decoder_width": 11}
    sizes |= {"gaussians_per_sector": 1, "prior_components": 2, "slots": 2, "resolution": 16, "batch": 2, "pixels": 16}
    trained = wholepart.train("welis3d", data, tmp_path, steps=3, quiet=True, **sizes)
    assert trained.config == replace(CONFIG, **sizes)
    trained.sample(seed=0).save(tmp_path / "scene")
    assert wholepart.load_scene(tmp_path / "scene").render().image.isfinite().all()
    with pytest.raises(InputError, match="less than foreground_high"):
        replace(CONFIG, foreground_low=0.5)
