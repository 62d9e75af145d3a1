import io
import itertools
import json
import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from conftest import DEVICE, read_h5
from PIL import Image
from torch.nn.functional import affine_grid, grid_sample

import wholepart
from wholepart import InputError, Views
from wholepart.distributions.mixtures import FittedMixture
from wholepart.models.air.paper import count_kl
from wholepart.models.gmioo.fast.copy_paste import cut_out, paste
from wholepart.models.gmioo.fast.denoising import denoised, noise_level
from wholepart.models.gmioo.fast.fringes import luma_and_chroma, without_fringes
from wholepart.models.gmioo.fast.sharpening import sharpened
from wholepart.models.layered.scene import Stack
from wholepart.parts.spatial_transformer import AttentionWindow
from wholepart.rendering.compositing import best_order

RUN = "gmioo-rgb3-shapes"
pytestmark = pytest.mark.filterwarnings("ignore::wholepart.CollapseWarning")


@pytest.fixture
def model():
    return wholepart.load(RUN, DEVICE)


@pytest.fixture(scope="module")
def shapes():
    return wholepart.read("rgb3-shapes").subset(range(200))


def test_the_published_networks_bundled_weights_separate_shapes():
    model = wholepart.load("gmioo-paper-rgb1-shapes", DEVICE)
    assert model.config.networks == "paper"
    assert wholepart.evaluate(model, wholepart.read("rgb1-shapes").subset(range(200)), elbo=False)["ami"] >= 0.93


def test_a_window_is_a_spatial_transformer():
    pose, image, patch = torch.randn(3, 4), torch.rand(3, 2, 9, 13), torch.rand(3, 2, 5, 5)
    shift, scale, window = pose[:, :2].tanh(), pose[:, 2:].sigmoid(), AttentionWindow.of_pose(pose, (9, 13), 5)

    def transformed(maps, scale, shift, shape):
        theta = torch.cat([scale.diag_embed(), shift[..., None]], 2)
        return grid_sample(maps, affine_grid(theta, shape, align_corners=True), align_corners=True)

    torch.testing.assert_close(window.crop(image), transformed(image, scale, shift, patch.shape))
    torch.testing.assert_close(window.paste(patch, (9, 13)), transformed(patch, 1 / scale, -shift / scale, image.shape))
    flat = patch[..., :1, :1]
    torch.testing.assert_close(window.paste(flat, (9, 13)), window.paste(flat.expand_as(patch), (9, 13)))


def test_airs_count_kl_matches_enumeration():
    def counts(more):
        return np.append(np.cumprod([1, *more[:-1]]) * (1 - more), np.prod(more))

    logit = torch.randn(4)
    q, p = counts(logit.sigmoid().numpy()), counts(np.full(4, 0.3))
    assert count_kl(logit[None], 0.3).item() == pytest.approx((q * np.log(q / p)).sum(), rel=1e-4)


@pytest.mark.parametrize("seed", range(5))
def test_the_best_order_redraws_the_image(seed):
    torch.manual_seed(seed)
    shape, colour, present = (torch.rand(1, 5, 4, 4) < 0.4).float(), torch.rand(1, 5, 3, 1, 1), torch.ones(1, 5)
    true = Stack(shape, colour, torch.zeros(1, 3, 1, 1), torch.rand(1, 5))
    image = true.compose(present)[0]
    depth = best_order(shape.flatten(2), ((image[:, None] - colour).abs().amax(2) > 1e-3).flatten(2))
    assert sorted(depth[0].tolist()) == [0, 1, 2, 3, 4]
    torch.testing.assert_close(replace(true, depth=depth).compose(present)[0], image, atol=1e-3, rtol=0)


def test_sharpening_is_the_exact_posterior_of_the_shapes():
    """Two red objects and a green one between them, at a black, a red and a green pixel."""
    prior, colours = [0.6, 0.7, 0.8], torch.tensor([[1.0, 0, 0], [0, 1, 0], [1, 0, 0], [0, 0, 0]])
    image, expected = colours[[3, 0, 1]], torch.zeros(4, 3)
    for there in itertools.product((0, 1), repeat=3):
        chance = math.prod(p if z else 1 - p for p, z in zip(prior, there, strict=True))
        expected += chance * torch.tensor([*there, 1])[:, None] * (image == colours[[*there, 1].index(1)]).all(1)
    stack = Stack(
        torch.tensor(prior).view(1, 3, 1, 1).repeat(1, 1, 1, 3),
        colours[None, :3, :, None, None],
        torch.zeros(1, 3, 1, 1),
        torch.arange(3.0)[None],
    )
    found = sharpened(stack, torch.ones(1, 3, dtype=torch.bool), image.T[None, :, None], torch.tensor(1.0))
    torch.testing.assert_close(found.shape[0, :, 0], expected[:3] / expected[3], atol=0.04, rtol=0)


def test_an_ex_post_prior_finds_clusters_and_conditions_on_them():
    side = (torch.rand(600, 1) < 0.25).float()
    density = FittedMixture(2, 4)
    density.fit(torch.cat([4 * side, -6 * side], 1) + 0.1 * torch.randn(600, 2))
    assert (density.sample(torch.zeros(2000, 0), 1)[:, 0] > 2).float().mean() == pytest.approx(0.25, abs=0.06)
    given = density.sample(torch.full((500, 1), 4.0), 1)
    assert (given.mean().item(), given.std().item()) == pytest.approx((-6, 0.12), abs=0.05)


def test_collages_hold_whole_true_shapes(model, shapes):
    image = model.images(shapes[:32].to(DEVICE))
    with torch.no_grad():
        (posterior,) = model.posteriors(image, 1, sample=False)
    made = paste(
        cut_out(image, posterior, model.networks.contrast, model.networks.window_side, 1.0), posterior, 40, 1.0
    )
    cutouts = made.stack.shape[made.present]
    inside = cutouts[(cutouts.sum((1, 2)) - cutouts[:, 1:-1, 1:-1].sum((1, 2))) < 0.5]
    assert set(inside.sum((1, 2)).round().tolist()) == {134, 160}


def test_the_bundled_model_of_shapes_has_its_documented_scores(model, shapes):
    report = wholepart.evaluate(model, shapes)
    assert report["ami"] > 0.995
    assert report["layer_mse"] < 1.5e-4
    assert report["count"] > 0.98
    assert report["sampled_count"] > 0.96
    assert report["order"] > 0.98
    assert wholepart.evaluate(model.adjust(iterations=0), shapes)["layer_mse"] > report["layer_mse"]


def test_the_bundled_model_of_digits_has_its_documented_scores(mnist):
    report = wholepart.evaluate(
        wholepart.load("gmioo-rgb3-mnist", DEVICE), wholepart.read("rgb3-mnist").subset(range(200))
    )
    assert report["ami"] > 0.92
    assert report["layer_mse"] < 8.5e-4
    assert report["count"] > 0.95


def test_more_slots_count_more_objects(model):
    four = wholepart.read("rgb1-shapes:four").subset(range(100))
    assert wholepart.evaluate(model.adjust(slots=7), four)["count"] > 0.93


def test_a_wide_image_is_taken_as_it_is(model, shapes):
    one = shapes[0]
    wide = model.adjust(slots=8).infer(Views(one.image.repeat(1, 1, 2, 1)))
    assert wide.count == 2 * model.infer(one).count
    assert wide.render().image.shape == (1, 48, 96, 3)


def test_sampled_scenes_have_the_datas_counts_and_shapes(model):
    scenes = model.sample(200, seed=0)
    assert scenes.count.float().mean().item() == pytest.approx(2.5, abs=0.15)
    rendering = scenes.render()
    area = (rendering.amodal[:, 0] > 0.5).sum((2, 3))[scenes.present]
    assert ((area > 110) & (area < 185)).float().mean() > 0.85
    contrast = (rendering.appearance[:, 0, :, 0, 0] - rendering.background[:, :1, 0, 0]).abs().amax(2)[scenes.present]
    assert (contrast > 0.5).float().mean() > 0.95


def test_the_updates_that_inference_skips_are_the_same_with_gradients(model, shapes):
    with torch.no_grad():
        frozen = model.elbo(shapes[:8]), model(shapes[:8]).render().amodal
    torch.testing.assert_close((model.elbo(shapes[:8]), model(shapes[:8]).render().amodal), frozen)


def test_collages_are_pasted_with_a_single_slot(model, shapes):
    terms = model.adjust(slots=1).objective(model.images(shapes[:32].to(DEVICE)), step=0, progress=0.0)
    assert terms.notes["collages"] > 0
    assert terms.loss.isfinite()


def test_several_views_are_refused_by_name(model, clevr):
    with pytest.raises(InputError, match="one image of a scene, not 10"):
        model.infer(clevr[0])


@pytest.mark.parametrize(("name", "share"), [("gmioo", 0.78), ("air", 0.62), ("nem", 0.5)])
@pytest.mark.unchecked_shapes
def test_the_paper_preset_learns(name, share, tmp_path):
    """It comes to fit four squares better than any flat colour can: its error is at most `share` of theirs."""
    image = torch.zeros(4, 1, 8, 8, 3)
    for i, (top, left) in enumerate(itertools.product((0, 4), repeat=2)):
        image[i, 0, top : top + 4, left : left + 4, i % 3] = 1
    small = {"batch": 8, "slots": 1, "latent": 4, "lr": 1e-3, "sigma": 0.05, "steps": 300}
    small |= {"gmioo": {"patch": 8, "iterations": 0}, "nem": {"slots": 2, "iterations": 2, "steps": 60}}.get(name, {})
    if name == "air":  # It may rest near the bound for a while, and how long depends on the processor's rounding.
        small |= {"steps": 500, "seed": 2}
    wholepart.train(name, Views(image), tmp_path, preset="paper", quiet=True, **small)
    errors = [json.loads(line)["error"] for line in (tmp_path / "metrics.jsonl").read_text().splitlines()]
    assert min(errors) < share * image.var((2, 3), correction=0).mean()


class TestCommands:
    @pytest.fixture(autouse=True)
    def _commands(self):
        pytest.importorskip("tyro")

    def test_infer_takes_a_photo_or_a_folder(self, command, shapes, tmp_path):
        arrays = shapes.arrays(range(3))
        for i, image in enumerate(arrays["image"][:, 0]):
            Image.fromarray(image).resize((240, 240), Image.Resampling.NEAREST).save(
                tmp_path / f"photo {i}.JPG", quality=90
            )
        assert command("infer", RUN, tmp_path, "--out", tmp_path / "all.h5")[0] == 0
        found = read_h5(tmp_path / "all.h5")
        assert (found["label"].shape, found["count"].tolist()) == ((3, 1, 240, 240), arrays["count"].tolist())
        assert ((found["label"][:, :, 2::5, 2::5] > 0) == (arrays["label"] > 0)).mean() > 0.99
        assert command("infer", RUN, tmp_path / "photo 1.JPG", "--out", tmp_path / "one.png")[0] == 0

    def test_each_observed_view_is_taken_apart_on_its_own(self, command, shapes, tmp_path):
        for scene in "ab":
            (tmp_path / scene).mkdir()
            for view in range(3):
                Image.fromarray(shapes.arrays([view])["image"][0, 0]).save(tmp_path / scene / f"{view}.png")
        assert command("infer", RUN, tmp_path, "--observe", "2,0", "--out", tmp_path / "out.h5")[0] == 0
        found, true = read_h5(tmp_path / "out.h5"), shapes.arrays(range(3))
        assert (found["valid"].tolist(), found["count"].tolist()) == ([[True, False, True]] * 2, [true["count"][2]] * 2)
        np.testing.assert_allclose(found["image"][1, ::2], true["image"][::2, 0], atol=40)

    def test_eval_prints_the_count_table(self, command, tmp_path):
        command("data", "make", "rgb3-shapes:four", "--scenes", 20, "--out", tmp_path / "four.h5")
        assert "truly 4" in command("eval", RUN, tmp_path / "four.h5")[1]
        table = json.loads(command("eval", RUN, tmp_path / "four.h5", "--slots", 1, "--json")[1])["count_table"]
        assert (list(table), max(table["4"]), sum(table["4"].values())) == (["4"], "1", 20)

    def test_the_table_resumes(self, command, refused, tmp_path):
        words = ["reproduce", "gmioo-table", "--out", tmp_path, "--steps", 2, "--scenes", 5, "--sets", "rgb1-shapes"]
        assert command(*words, "--models", "gmioo,gmioo-plain")[0] == 0
        plain = wholepart.load(tmp_path / "gmioo-plain-rgb1-shapes").config
        assert (plain.collages, plain.sharpen) == (0, False)
        before = (tmp_path / "gmioo-rgb1-shapes/scores.json").stat().st_mtime_ns
        status, table, _ = command(*words, "--quiet")
        assert (status, (tmp_path / "gmioo-rgb1-shapes/scores.json").stat().st_mtime_ns) == (0, before)
        assert all(published in table for published in ("`gmioo-plain`", "(98.3)", "(95.3)", "(81.8)"))
        assert table.strip() == (tmp_path / "table.md").read_text().partition("-->")[2].strip()
        refused("choose from gray-shapes", *words[:-1], "clevr-mv")


@pytest.mark.parametrize("deviation", [0.03, 0.1])
def test_noise_is_measured_and_filtered_and_an_outline_stays_sharp(deviation):
    clean = torch.full((8, 3, 64, 64), 0.2)
    clean[:, :, 21:43, 18:40] = 0.9
    noisy = clean + deviation * torch.randn(clean.shape, generator=torch.Generator().manual_seed(0))
    assert noise_level(noisy).mean() == pytest.approx(deviation, rel=0.05)
    filtered = denoised(torch.cat([noisy, clean]))
    assert filtered[8:].equal(clean)
    error = filtered[:8] - clean
    assert error.std() < 0.4 * deviation
    assert error[:, :, 21, 18:40].mean().abs() < 0.01  # A plain blur would be wrong by 0.28 on this outline.


def test_shapes_are_counted_under_heavy_noise(model, shapes):
    image = shapes.views(range(100)).image
    noisy = (image + 0.3 * torch.randn(image.shape, generator=torch.Generator().manual_seed(0))).clamp(0, 1)
    truth = shapes.arrays(range(100), ["count"])["count"]
    with pytest.warns(wholepart.MisfitWarning):
        counts = [model.adjust(denoise=denoise).infer(Views(noisy)).count.cpu().numpy() for denoise in (True, False)]
    filtered, unfiltered = ((count == truth).mean() for count in counts)
    assert filtered >= 0.93 > unfiltered


def through_jpeg(image, **options):
    """Of views (B, 1, H, W, 3)."""
    files = [io.BytesIO() for _ in image]
    for one, file in zip(image, files, strict=True):
        Image.fromarray((255 * one[0]).round().byte().numpy()).save(file, "JPEG", **options)
    return torch.tensor(np.stack([Image.open(file) for file in files]))[:, None] / 255


@pytest.mark.parametrize(("quality", "subsampling"), [(90, "4:2:0"), (75, "4:2:0"), (90, "4:2:2"), (90, "4:4:4")])
def test_shapes_are_counted_in_jpegs(model, shapes, quality, subsampling):
    image = through_jpeg(shapes.views(range(100)).image, quality=quality, subsampling=subsampling)
    truth = shapes.arrays(range(100), ["count"])["count"]
    assert (model.infer(Views(image)).count.cpu().numpy() == truth).mean() >= 0.95


def test_a_turned_jpeg_is_counted_too(model, shapes):
    image = shapes.views(range(100)).image
    turned = through_jpeg(image.transpose(2, 3), quality=90, subsampling="4:2:2").transpose(2, 3)
    truth = shapes.arrays(range(100), ["count"])["count"]
    assert (model.infer(Views(turned)).count.cpu().numpy() == truth).mean() >= 0.95


@pytest.mark.parametrize(
    ("side", "method", "least"),
    [(40, "BICUBIC", 0.8), (40, "NEAREST", 0.93), (50, "NEAREST", 0.93), (64, "BICUBIC", 0.93), (160, "BICUBIC", 0.93)],
)
def test_shapes_are_counted_at_any_size(model, shapes, side, method, least):
    arrays = shapes.arrays(range(60), ["image", "count"])
    pictures = [Image.fromarray(one[0]).resize((side, side), Image.Resampling[method]) for one in arrays["image"]]
    count = model.infer(Views(np.stack(pictures)[:, None])).count
    assert (count.cpu().numpy() == arrays["count"]).mean() >= least


def test_fringes_are_taken_out_and_images_without_them_are_left_alone(shapes):
    views = shapes.views(range(50)).image
    clean, fringed = (image[:, 0].movedim(-1, 1) for image in (views, through_jpeg(views, quality=90)))
    assert (without_fringes(fringed) - clean).square().mean() < 0.5 * (fringed - clean).square().mean()
    blurred = torch.nn.functional.avg_pool2d(clean, 3, 1)  # Its luma is blurred as well, which seldom looks like JPEG.
    assert (without_fringes(blurred) == blurred).flatten(1).all(1).float().mean() >= 0.9
    grey = fringed.mean(1, keepdim=True).expand_as(fringed)
    for image in (clean, grey, torch.zeros_like(clean), clean[..., :2]):
        assert without_fringes(image).equal(image)


def test_luma_and_chroma_are_pillows():
    colours = torch.randint(256, (8, 8, 3), dtype=torch.uint8)
    expected = np.asarray(Image.fromarray(colours.numpy()).convert("YCbCr")) - [0, 128, 128]
    found = luma_and_chroma(colours.float().movedim(-1, 0)[None].contiguous())[0].movedim(0, -1)
    np.testing.assert_allclose(found, expected, atol=1.1)  # Pillow rounds down.
