import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
from conftest import DEVICE, read_h5, write_h5
from PIL import Image

from wholepart.runs.record import BUNDLED

pytest.importorskip("tyro")
RUN = "welis3d-clevr-mv"


@pytest.fixture
def scenes(clevr, tmp_path):
    return write_h5(tmp_path / "scenes.h5", clevr.arrays(range(3)))


@pytest.mark.parametrize(
    "words", [["--help"], ["train", "--help"], ["train", "welis", "--help"], ["data", "show", "--help"]]
)
def test_help_does_not_import_torch(words):
    result = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "wholepart", *words], capture_output=True, text=True, check=True
    )
    assert "usage: wholepart" in result.stdout
    assert "torch" not in result.stderr


def test_the_library_needs_no_tyro_and_the_demo_no_extra(tmp_path):
    extras = "av coacd dm_control embreex google_crc32c mujoco pillow_heif pycolmap sklearn transformers viser"
    code = f"""
import sys, wholepart
sys.modules |= dict.fromkeys(["tyro", "accelerate", *{extras.split()}])
[getattr(wholepart, name) for name in wholepart.__all__]
del sys.modules["tyro"]
import wholepart.cli.export_job
sys.exit(wholepart.cli.main(["demo"]))
"""
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)


def test_demo_draws_a_picture_and_keeps_an_earlier_one(command, refused, tmp_path):
    assert command("demo", "--out", tmp_path)[0] == 0
    with Image.open(tmp_path / "demo.png") as picture:
        assert np.asarray(picture).std() > 20
    refused("--force", "demo", "--out", tmp_path)
    assert command("demo", "--out", tmp_path, "--force")[0] == 0


@pytest.mark.parametrize("run", ["welis-clevr-mv", RUN])
def test_eval_is_infer_then_score(command, scenes, tmp_path, run):
    assert (
        command("infer", run, scenes, "--out", tmp_path / "found.h5", "--observe", "0,3,6", "--posterior-samples", 0)[0]
        == 0
    )
    scored = json.loads(command("score", tmp_path / "found.h5", scenes, "--json")[1])
    evaluated = json.loads(command("eval", run, scenes, "--observe", "0, 3, 6", "--json", "--per-scene")[1])
    assert scored.keys() >= {"rmse", "psnr", "count", "miou", "object_iou", "fg_ari", "amodal_iou", "miou_se"}
    assert scored.pop("count_table") == evaluated["count_table"]
    assert scored.pop("views") == evaluated["views"] == [1, 2, 4, 5, 7, 8, 9]
    assert scored.pop("observed") == evaluated["observed"] == [0, 3, 6]
    assert (scored.pop("misfits"), scored.pop("slots_full")) == (evaluated["misfits"], evaluated["slots_full"])
    assert {name: evaluated[name] for name in scored} == pytest.approx(scored, abs=1e-4 if DEVICE == "cpu" else 1e-2)
    assert np.mean([scene["elbo"] for scene in evaluated["per_scene"]]) == pytest.approx(evaluated["elbo"])


@pytest.mark.skipif(DEVICE != "cpu", reason="a GPU sums gradients in no fixed order")
@pytest.mark.parametrize("run", ["welis-clevr-mv", RUN])
def test_infer_is_deterministic_and_blind_to_other_views_and_labels(command, scenes, tmp_path, run):
    arrays = read_h5(scenes)
    blind = {name: arrays[name] for name in ("image", "pose", "intrinsics", "viewpoint")}
    blind["image"][:, 2:] = 0
    results = []
    for i, source in enumerate([scenes, write_h5(tmp_path / "blind.h5", blind)]):
        command("infer", run, source, "--out", tmp_path / f"{i}.h5", "--observe", "0,1", "--posterior-samples", 2)
        results.append(read_h5(tmp_path / f"{i}.h5"))
    np.testing.assert_equal(*results)


def test_samples_follow_the_seed(command, tmp_path):
    for name, count, seed in (("a", 17, 1), ("b", 2, 1), ("c", 2, 2)):
        assert command("sample", RUN, "--count", count, "--seed", seed, "--out", tmp_path / f"{name}.h5")[0] == 0
    a, b, c = (read_h5(tmp_path / f"{name}.h5") for name in "abc")
    assert (a["image"].shape, a["pose"].shape) == ((17, 10, 64, 64, 3), (17, 10, 4, 4))
    np.testing.assert_array_equal(a["latent"][:2], b["latent"])
    assert not np.array_equal(b["image"], c["image"])


@pytest.mark.parametrize(
    "words",
    [["infer", RUN, "clevr-mv", "--observe", "0"], ["sample", RUN, "--count", "2"], ["data", "show", "clevr-aug"]],
)
def test_pictures(command, tmp_path, words):
    assert command(*words, "--out", tmp_path / "new folder/Picture.PNG")[0] == 0
    with Image.open(tmp_path / "new folder/Picture.PNG") as picture:
        assert picture.format == "PNG"


def test_convert_keeps_everything(command, data, arrays, tmp_path):
    assert command("data", "convert", data, "--out", tmp_path / "copy.h5")[0] == 0
    np.testing.assert_equal(read_h5(tmp_path / "copy.h5"), arrays)
    assert "6 scenes of 4 views, 16x16" in command("data", "show", tmp_path / "copy.h5")[1]


def test_train_takes_the_models_settings_and_can_be_repeated(command, data, tmp_path):
    words = [
        "train",
        "welis",
        data,
        "--out",
        tmp_path / "run",
        "--minutes",
        0.001,
        "--flows",
        0,
        "--no-geco",
        "--resolution",
        16,
        "--resume",
    ]
    assert command(*words)[0] == 0
    record = (tmp_path / "run/run.json").read_text()
    assert json.loads(record)["config"].items() >= {"flows": 0, "geco": False}.items()
    assert command(*words)[0] == command("train", "welis", data, "--out", tmp_path / "run", "--resume")[0] == 0
    assert (tmp_path / "run/run.json").read_text() == record


def test_export_writes_a_folder_for_each_scene(command, refused, scenes, tmp_path):
    words = ["export", RUN, scenes, "--out", tmp_path / "out", "--scenes", "0,2"]
    assert command(*words)[0] == 0
    assert sorted(path.parent.name for path in tmp_path.glob("out/*/scene.json")) == ["scene-0000", "scene-0002"]
    refused("--force", *words)
    refused("use the model welis3d", "export", "welis-clevr-mv", scenes, "--out", tmp_path / "none")


@pytest.mark.filterwarnings("always::wholepart.SlotsFullWarning")
def test_the_command_says_once_that_the_slots_are_full(command, scenes):
    status, _, errors = command("eval", RUN, scenes, "--slots", 3)
    assert (status, errors.count("all 3 slots are in use"), "--slots" in errors) == (0, 1, True)


def test_mistakes_are_named_and_lose_nothing(refused, scenes, data, arrays, tmp_path):
    out, before = tmp_path / "out.h5", scenes.read_bytes()
    refused("no command 'fit'", "fit")
    refused("no model 'slotnet'", "train", "slotnet", data, "--out", tmp_path / "run")
    refused("missing.h5 was not found", "infer", RUN, tmp_path / "missing.h5", "--out", out)
    refused("no split 'val'", "eval", RUN, "clevr-mv:val")
    refused("bundled weights", "eval", tmp_path / "nowhere", scenes)
    refused("view 10 is out of range", "infer", RUN, scenes, "--out", out, "--observe", "0,10")
    refused("as in 0,3,6", "eval", RUN, scenes, "--observe", "first")
    refused("the input itself", "infer", RUN, scenes, "--out", scenes, "--force")
    refused("exists already", "sample", RUN, "--out", scenes)
    refused(".h5", "sample", RUN, "--out", tmp_path / "out.jpg")
    refused("at least 1", "sample", RUN, "--out", out, "--count", 0)
    refused("made from", "score", scenes, data)
    refused("cannot change slots", "eval", "welis-clevr-mv", scenes, "--slots", 12)
    plain = write_h5(tmp_path / "plain.h5", {name: arrays[name] for name in ("image", "viewpoint")})
    refused("use the model welis", "train", "welis3d", plain, "--out", tmp_path / "run")
    refused("use the model welis", "infer", RUN, plain, "--out", out)
    assert scenes.read_bytes() == before
    assert sorted(path.name for path in tmp_path.iterdir()) == ["data.h5", "plain.h5", "scenes.h5"]


@pytest.mark.parametrize(
    ("file", "damage", "message"),
    [
        ("run.json", lambda content: content.replace(b'"format": 3', b'"format": 99'), "upgrade"),
        (
            "run.json",
            lambda content: content.replace(b'"model": "welis3d"', b'"model": "slotnet"'),
            "no model 'slotnet'",
        ),
        ("run.json", lambda content: content.replace(b'"flows": 0', b'"flows": "many"'), "flows must be"),
        ("run.json", lambda content: content[:200], "is damaged"),
        ("run.json", lambda content: b"[]", "is damaged"),
        ("weights.safetensors", lambda content: content[:-9], "truncated"),
        (
            "weights.safetensors",
            lambda content: (BUNDLED / "welis-clevr-mv/weights.safetensors").read_bytes(),
            "another model",
        ),
    ],
)
def test_a_bad_run_is_named(refused, tmp_path, file, damage, message):
    path = shutil.copytree(BUNDLED / RUN, tmp_path / "run") / file
    path.write_bytes(damage(path.read_bytes()))
    refused(message, "sample", tmp_path / "run", "--out", tmp_path / "out.h5")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_record_saved_by_a_windows_editor_opens(command, tmp_path, encoding):
    path = shutil.copytree(BUNDLED / RUN, tmp_path / "run") / "run.json"
    path.write_text(path.read_text(), encoding, newline="\r\n")
    assert command("sample", tmp_path / "run", "--count", 1, "--out", tmp_path / "out.h5")[0] == 0


def test_infer_and_eval_take_the_first_scenes(command, refused, data, tmp_path):
    out = tmp_path / "first.h5"
    assert command("infer", RUN, data, "--first", 2, "--posterior-samples", 0, "--out", out)[0] == 0
    assert len(read_h5(out)["image"]) == 2
    assert command("eval", RUN, data, "--first", 1)[1].startswith("1 scene;")
    refused("at least 1", "eval", RUN, data, "--first", 0)
