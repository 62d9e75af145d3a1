"""What a model says of its own answers: misfits, full slots, collapse and uncertainty."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from conftest import TINY, read_h5, same_weights, write_h5

import wholepart
from wholepart import InputError, MisfitWarning, Views
from wholepart.evaluation.calibrating import error_limit, measure_calibration
from wholepart.evaluation.uncertainty import fitted_weights
from wholepart.runs.record import Record
from wholepart.training.data_hash import data_hash
from wholepart.training.feed import Feed

RUN = "welis3d-clevr-mv"
STORED = Path(__file__).parent / "stored/format-1"
SHOWN = pytest.mark.filterwarnings("always::UserWarning")


def unrelated(image):
    """Smooth noise of about the same brightness."""
    noise = torch.rand(1, 3, 9, 9, generator=torch.Generator().manual_seed(0))
    return (0.2 + 0.8 * torch.nn.functional.interpolate(noise, image.shape[-3:-1], mode="bilinear"))[0].movedim(0, -1)


FAULTS = {
    "swapped": lambda given: {"pose": given["pose"][[1, 0, 2]]},
    "camera-to-world": lambda given: {"pose": given["pose"].inverse()},
    "darker": lambda given: {"image": 0.4 * given["image"]},
    "unlike": lambda given: {"image": unrelated(given["image"]).expand_as(given["image"])},
    "intrinsics": lambda given: {"intrinsics": given["intrinsics"] * torch.tensor([1.2, 1.2, 1, 1])},
}


@pytest.fixture(autouse=True)
def _no_curves(monkeypatch):
    monkeypatch.setattr("wholepart.training.monitor.RunMonitor.draw_curves", lambda self: None)


@pytest.fixture
def faulty(clevr, tmp_path):
    """Of three scenes, the second has two cameras swapped."""
    arrays = clevr.arrays(range(3), ["image", "pose", "intrinsics"], [0, 3, 6])
    arrays["pose"][1] = arrays["pose"][1, [1, 0, 2]]
    return write_h5(tmp_path / "faulty.h5", arrays | {"scene_name": np.array([b"left", b"middle", b"right"])})


@pytest.mark.parametrize(
    ("run", "cause"), [*((RUN, cause) for cause in FAULTS), *(("welis-clevr-mv", cause) for cause in list(FAULTS)[:4])]
)
def test_a_fault_is_flagged_with_its_cause(run, cause, clevr):
    given = clevr[0].select([0, 3, 6]).fields()
    del given["viewpoint"]
    with pytest.warns(MisfitWarning, match=cause):
        fit = wholepart.load(run).infer(Views(**given | FAULTS[cause](given))).fit
    assert not fit.ok
    assert cause in fit.cause


@pytest.mark.parametrize("run", [RUN, "welis-clevr-mv"])
def test_sound_scenes_fit(run, clevr):
    fit = wholepart.load(run).infer(clevr[:12].select([2, 7])).fit
    assert fit.ok.all()
    assert fit[0].cause is None


def test_dim_pictures_are_flagged_even_where_they_are_drawn_well():
    views = wholepart.read("clevr-aug")[:3].select([0, 3, 6])
    fit = wholepart.load("welis3d-clevr-aug").infer(Views(**views.fields() | {"image": views.image / 2})).fit
    assert all("darker" in one.cause for one in fit)


def test_a_true_lens_that_is_not_the_training_lens_fits(clevr):
    model, cameras = wholepart.load(RUN), clevr[0].cameras.select([0, 3, 6])
    cameras.intrinsics = cameras.intrinsics * torch.tensor([1.2, 1.2, 1, 1])
    image = model.infer(clevr[0]).render(cameras).image
    assert model.infer(Views(image, cameras.pose, cameras.intrinsics)).fit.ok


def test_a_model_of_single_images_flags_an_unrelated_picture():
    image = wholepart.read("rgb3-shapes")[:8].image
    image[5] = unrelated(image)
    assert wholepart.load("gmioo-rgb3-shapes").infer(Views(image)).fit.ok.tolist() == [i != 5 for i in range(8)]


def test_ignored_pixels_change_neither_a_scene_nor_its_fit(clevr):
    model, given = wholepart.load(RUN), clevr[0].select([0, 3, 6]).fields()
    ignore = torch.zeros(3, 64, 64, dtype=torch.bool)
    ignore[0, 48:, :24] = True
    a, b = (
        model.infer(Views(**given | {"image": given["image"].masked_fill(ignore[..., None], hand)}, ignore=ignore))
        for hand in (0, 1)
    )
    assert torch.equal(a.latent, b.latent)
    assert a.fit.ok


@SHOWN
def test_every_command_names_the_scene_that_fails(command, faulty, tmp_path):
    out = tmp_path / "out.h5"
    for words in (["infer", "--out", out, "--posterior-samples", 0], ["infer", "--out", tmp_path / "out.png"]):
        status, _, errors = command(words[0], RUN, faulty, *words[1:])
        assert (status, errors.count("warning")) == (0, 1)
        assert all(part in errors for part in ("1 of 3 scenes (33.3%)", "scene 1 'middle'", "swapped"))
    assert read_h5(out)["misfit"].tolist() == [False, True, False]
    status, printed, errors = command("eval", RUN, faulty, "--json")
    assert (status, json.loads(printed)["misfits"], "scene 1 'middle'" in errors) == (0, [1], True)
    assert wholepart.score(out, faulty).misfits == [1]

    status, printed, _ = command("export", RUN, faulty, "--out", tmp_path / "export", "--scenes", 1)
    assert (status, "swapped" in printed) == (1, True)
    assert not list(tmp_path.glob("export/middle/object-*"))


@SHOWN
def test_too_few_slots_and_collapse_are_reported_alike(command, arrays, tmp_path):
    data = write_h5(tmp_path / "crowded.h5", {"image": arrays["image"][:, :1], "count": np.full(6, 10, np.uint8)})
    run = tmp_path / "run"
    for words in (
        ["train", "gmioo", data, "--out", run, "--steps", 2, "--slots", 1, "--batch", 2, "--collages", 0],
        ["infer", run, data, "--out", tmp_path / "out.h5", "--posterior-samples", 0],
        ["eval", run, data],
    ):
        status, _, errors = command(*words)
        assert (status, errors.count("have collapsed")) == (0, 1)
        assert (
            "scenes of 10 objects, but the model's slots hold only 1; train or infer with more slots (--slots)"
            in errors
        )


@pytest.mark.parametrize(("run", "data"), [("gmioo-rgb3-shapes", "rgb3-shapes"), (RUN, "clevr-mv")])
def test_the_scenes_that_use_every_slot_are_listed(run, data):
    model, scenes = wholepart.load(run), wholepart.read(data).subset(range(6))
    model = model.adjust(slots=3) if "slots" in model.config.adjustable else model
    image = scenes[:].image[:, :1]
    if model.single_view:  # Two pictures' objects in one are more than it has room for.
        scenes = [Views(torch.cat([a[:, :24], b[:, 24:]], 1)) for a, b in zip(image, image.roll(1, 0), strict=True)]
    with pytest.warns(wholepart.SlotsFullWarning, match=r"slots are in use in \d of 6 scenes"):
        report = wholepart.evaluate(model, scenes, observe=[0], elbo=False)
    full = model.infer(wholepart.read(scenes)[:].select([0])).full
    assert report.slots_full == full.nonzero()[:, 0].tolist()


@pytest.mark.unchecked_shapes
@pytest.mark.parametrize(("run", "observe"), [(RUN, [0, 3, 6]), ("welis-clevr-mv", [0])])
def test_uncertainty_is_as_large_as_the_squared_error(run, observe, clevr, tmp_path):
    scenes = clevr.subset(range(6))
    wholepart.predict(wholepart.load(run), scenes, tmp_path / "out.h5", observe=observe, posterior_samples=2)
    found = read_h5(tmp_path / "out.h5")
    error = np.square(found["image"] / 255 - scenes[:].image.numpy()).sum(-1)
    for views in (observe, [view for view in range(10) if view not in observe]):
        assert 0.6 < error[:, views].mean() / found["uncertainty"][:, views].mean() < 1.6


def test_a_single_images_uncertainty_follows_its_own_error(tmp_path):
    image = wholepart.read("rgb3-shapes")[:4].image
    image[3] = unrelated(image)
    ignore = torch.zeros(image.shape[:-1], dtype=torch.bool)
    ignore[2, :, :4] = True
    image[ignore] = 1
    views = Views(image, ignore=ignore)
    wholepart.predict(wholepart.load("gmioo-rgb3-shapes"), views, tmp_path / "out.h5", posterior_samples=2)
    found = read_h5(tmp_path / "out.h5")
    error = np.square(found["image"] / 255 - image.numpy()).sum(-1)
    kept = ~ignore.numpy()
    means = [values.mean((1, 2, 3), where=kept) for values in (found["uncertainty"], error)]
    np.testing.assert_allclose(*means, rtol=0.05, atol=3 * (0.5 / 255) ** 2)  # The file's colours are rounded.
    assert means[0][3] > 100 * means[0][:3].min()


def test_the_weights_of_a_known_law_of_errors_are_found():
    terms = torch.cat([torch.rand(20000, 2) ** 4, torch.ones(20000, 1)], 1)
    errors = torch.randn(20000).square() * (terms @ torch.tensor([3.0, 1.0, 0.2]))
    assert fitted_weights(terms, errors) == pytest.approx([3.0, 1.0, 0.2], rel=0.1)


@pytest.mark.parametrize("scenes", [4, 16, 64])
def test_a_limit_from_few_scenes_flags_under_one_in_a_hundred(scenes):
    errors = 0.15 * (0.25 * torch.randn(300, scenes + 100)).exp()
    flagged = [(row[scenes:] > error_limit(row[:scenes])).float().mean() for row in errors]
    assert torch.stack(flagged).mean() < 0.005


def test_calibration_measures_only_the_scenes_that_it_has_time_for():
    model = wholepart.load("gmioo-rgb3-shapes")
    model.calibration = None
    views = wholepart.read("rgb3-shapes:val")[:40]
    late = measure_calibration(model, views, held_out=40, sampled=2, deadline=0)
    assert (late.scenes, late.held_out) == (16, 16)
    assert late.limits == measure_calibration(model, views[:16], held_out=16, sampled=2).limits
    assert measure_calibration(model, views, held_out=40, sampled=2).scenes == 40


@SHOWN
def test_a_run_without_a_record_says_so_and_can_be_given_one(command, refused, arrays, tmp_path):
    run = shutil.copytree(STORED / "run", tmp_path / "run")
    refused("has not finished", "calibrate", run, STORED / "scenes.h5")
    stored = json.loads((run / "run.json").read_text()) | {"finished": True}
    (run / "run.json").write_text(json.dumps(stored))
    data = write_h5(tmp_path / "data.h5", {"image": arrays["image"][:, :1]})
    assert "wholepart calibrate" in command("eval", run, data)[2]

    assert command("calibrate", run, data)[0] == 0
    assert "calibrate" not in command("eval", run, data)[2]
    amended = json.loads((run / "run.json").read_text())
    assert amended == stored | {"calibration": amended["calibration"]}
    refused("calibrated already", "calibrate", run, data)

    amended["calibration"]["limits"] = [-1.0]
    (run / "run.json").write_text(json.dumps(amended))
    refused("is damaged", "eval", run, data)


def test_an_export_says_if_its_run_cannot_judge_it(clevr, tmp_path, monkeypatch):
    monkeypatch.setattr("wholepart.exporters.folder.write_contents", lambda *_: None)
    model = wholepart.load(RUN)
    model.calibration = None
    scene = model.infer(clevr[0].select([0]))
    with pytest.warns(MisfitWarning, match="wholepart calibrate"):
        wholepart.export(scene, tmp_path / "out")


def test_a_run_is_calibrated_on_scenes_that_it_never_learns_from(tmp_path):
    image = torch.rand(160, 1, 8, 8, 3)
    feed = Feed(Views(image), 8)
    feed.hold_out(8)
    changed = image.index_fill(0, torch.tensor(feed.held_out), 0.5)
    a, b = (
        wholepart.train("nem", Views(data), tmp_path / name, steps=3, **TINY)
        for name, data in (("a", image), ("b", changed))
    )
    assert same_weights(a, b)
    assert (a.calibration.held_out, Record.read(tmp_path / "a").data["held_out"]) == (4, 8)
    assert b.calibration.brightness == [0.5, 0.5]


@pytest.mark.parametrize("form", ["file", "views"])
def test_training_never_sees_what_ignored_pixels_show(form, arrays, tmp_path):
    ignore = np.zeros(arrays["label"].shape, bool)
    ignore[:, :, 3:9, 4:12] = True

    def trained(hand):
        given = {"image": np.where(ignore[..., None], np.uint8(hand), arrays["image"]), "ignore": ignore}
        data = write_h5(tmp_path / f"{hand}.h5", given) if form == "file" else Views(**given)
        return wholepart.train("nem", data, tmp_path / str(hand), steps=2, **TINY)

    assert same_weights(trained(0), trained(255))


@pytest.mark.parametrize("form", ["file", "views", "read views", "resized arrays", "folder"])
def test_resuming_is_refused_if_a_scene_outside_the_sample_has_changed(form, monkeypatch, tmp_path):
    from PIL import Image

    monkeypatch.setattr("wholepart.data.sample_hash.HASHED_SCENES", 2)
    image = np.random.default_rng(0).integers(0, 255, (5, 1, 8, 8, 3), np.uint8)

    def data():
        if form == "read views":
            return wholepart.read(list(Views(image)))
        if form == "resized arrays":
            return wholepart.read({"image": image}).resized(16, 16)
        if form != "folder":
            return write_h5(tmp_path / "data.h5", {"image": image}) if form == "file" else Views(image)
        (tmp_path / "data").mkdir(exist_ok=True)
        for i, picture in enumerate(image):
            Image.fromarray(picture[0]).save(tmp_path / f"data/{i}.png")
        return tmp_path / "data"

    for _ in range(2):
        wholepart.train("nem", data(), tmp_path / "run", steps=1, resume=True, **TINY)
    image[2, 0, 0, 0, 0] ^= 16
    with pytest.raises(InputError, match="other data"):
        wholepart.train("nem", data(), tmp_path / "run", steps=1, resume=True, **TINY)


def test_the_hash_tells_apart_two_choices_of_a_sets_scenes():
    scenes = wholepart.read("rgb1-shapes")
    assert data_hash(scenes.subset([0, 1, 3]), "") != data_hash(scenes.subset([0, 2, 3]), "")
