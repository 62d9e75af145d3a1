"""The commands split and export, from each kind of capture."""

import json
import os
import runpy
import shutil
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
import trimesh
from PIL import ExifTags, Image, ImageFilter

import wholepart
from wholepart import InputError
from wholepart.exporters import contents
from wholepart.exporters.reopening import reopen
from wholepart.folders import files_in, locked
from wholepart.geometry.look_at import pose_of
from wholepart.geometry.pinholes import Pinholes
from wholepart.models.base import Model
from wholepart.progress import silent
from wholepart.scene import Fit
from wholepart.sfm import captures, video
from wholepart.sfm.captures import read_with_bare
from wholepart.sfm.pairs import pairs_to_match

RUN = "welis3d-clevr-mv"
QUICKLY = ("--iterations", 0, "--allow-misfit")
FOCAL = 280.0


def index_of(folder):
    return json.loads((folder / "scene.json").read_text())


def snapshot(folder):
    return {name: (folder / name).read_bytes() for name in files_in(folder)}


def exif(orientation):
    tags = Image.Exif()
    tags[ExifTags.Base.Orientation] = orientation
    return tags


@pytest.fixture
def posed(clevr, tmp_path):
    """Two scenes as folders of four photos, which are stored at twice their cameras' size."""
    arrays = clevr.arrays([1, 3])
    for scene, name in enumerate(["kitchen & co", "lab"]):
        (folder := tmp_path / "data" / name).mkdir(parents=True)
        frames = []
        for view in (0, 3, 6, 8):
            Image.fromarray(arrays["image"][scene, view]).resize((128, 128)).save(folder / f"IMG {view}.jpg")
            frames.append({"file_path": f"IMG {view}.jpg", "transform_matrix": arrays["pose"][scene, view].tolist()})
        lens = {"fl_x": float(arrays["intrinsics"][scene, 0, 0]), "w": 64, "h": 64}
        (folder / "transforms.json").write_text(json.dumps(lens | {"frames": frames}))
    return tmp_path / "data"


def test_folders_and_masks_are_named_after_scenes_and_photos(command, posed, clevr, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    status, lines, progress = command("export", RUN, posed, "--out", "~/out", "--observe", "0,1,2", "--units", "5cm")
    assert status == 0
    assert lines.splitlines()[1] == f"{tmp_path / 'out/lab'}: 3 objects, masked in 4 views"
    assert "lab: drawing masks" in progress
    assert sorted(os.listdir(tmp_path / "out")) == ["kitchen & co", "lab"]
    assert index_of(tmp_path / "out/lab")["scale"] == {"known": True, "metres_per_unit": 0.05}
    unobserved = np.asarray(Image.open(tmp_path / "out/lab/masks/IMG 8.png"))
    assert unobserved.shape == (128, 128)
    assert ((unobserved[::2, ::2] > 0) == (clevr.arrays([3])["label"][0, 8] > 0)).mean() > 0.98


@pytest.mark.parametrize("fault", ["misfit", "refusal"])
def test_a_failed_scene_is_named_and_the_others_are_written(command, posed, tmp_path, monkeypatch, fault):
    infer, first = Model.infer, wholepart.read(posed).cameras([0]).pose[0]

    def failing(model, views):
        if views.cameras.pose.equal(first) and views.image.equal(wholepart.read(posed)[0].image):
            if fault == "refusal":
                raise InputError("there is no table")
            return replace(infer(model, views), fit=Fit(torch.tensor(2.0), torch.tensor(1.0)))
        return infer(model, views)

    monkeypatch.setattr(Model, "infer", failing)
    words = "export", RUN, posed, "--out", tmp_path / "out"
    status, lines, errors = command(*words)
    failed = tmp_path / "out/kitchen & co"
    assert status == 1
    assert errors.endswith("1 of 2 scenes: kitchen & co\n")
    assert index_of(failed)["refused"] in lines.splitlines()[0]
    assert files_in(failed) == ["overview.png", "scene.json"]
    assert index_of(tmp_path / "out/lab")["count"] == 3
    assert command(*words, "--scenes", 0, "--allow-misfit", "--force")[0] == (fault == "refusal")
    assert (failed / "scene.xml").exists() == (fault == "misfit")


def test_a_failure_under_force_keeps_the_earlier_export(command, refused, posed, tmp_path, monkeypatch):
    words = posed / "lab", "--out", tmp_path / "out", "--force"
    assert command("export", RUN, *words)[0] == 0
    before = snapshot(tmp_path / "out")
    status, lines, _ = command("split", *words, "--observe", 0)
    assert (status, "the earlier export stays, since 1 photo without depth" in lines) == (1, True)

    def disk_full(*arguments):
        raise OSError("no space left")

    monkeypatch.setattr(contents, "write_overview", disk_full)
    refused("no space left", "export", RUN, *words)
    assert snapshot(tmp_path / "out") == before


def test_no_export_goes_among_its_data_or_over_a_users_file(refused, posed, tmp_path):
    (tmp_path / "link").symlink_to(posed)
    (tmp_path / "out/lab/masks").mkdir(parents=True)
    (tmp_path / "out/lab/masks/IMG 3.png").write_text("drawn by the user")
    before = snapshot(tmp_path)
    for out in (posed, tmp_path / "link", posed / "lab/.."):
        refused("holds the input itself", "export", RUN, posed, "--out", out, "--force")
    refused("not even --force", "export", RUN, posed / "lab", "--out", tmp_path / "out", "--force")
    data = wholepart.read(posed / "lab")
    with pytest.raises(InputError, match="holds the input itself"):
        wholepart.export(wholepart.load(RUN).infer(data[0]), tmp_path / "link/lab", photos=data, force=True)
    assert snapshot(tmp_path) == before


def test_the_second_writer_is_refused(refused, posed, tmp_path):
    words = "export", RUN, posed, "--out", tmp_path / "out", "--force"
    with locked(tmp_path / "out"):
        refused("another job is writing", *words)
    with locked(tmp_path / "out/lab"):
        refused("another job is writing", *words, "--scenes", 1)


def test_one_rgbd_pair_is_split_by_flags_with_the_core_alone(command, tmp_path, monkeypatch):
    for extra in ("coacd", "pycolmap", "av", "mujoco", "embreex"):
        monkeypatch.setitem(sys.modules, extra, None)
    truth = {name: array[0, 0] for name, array in wholepart.read("household").arrays([2]).items() if array.ndim > 2}
    Image.fromarray(truth["image"]).save(tmp_path / "shot.png")
    Image.fromarray((10_000 * truth["depth"]).round().astype("uint16")).save(tmp_path / "d.png")
    lens = ", ".join(map(str, truth["intrinsics"]))
    flags = "--depth", tmp_path / "d.png", "--intrinsics", lens, "--depth-scale", 1e-4, "--convention", "opencv"
    assert command("split", tmp_path / "shot.png", *flags, "--out", tmp_path, *QUICKLY)[0] == 0
    index = index_of(tmp_path / "shot")
    assert index["scale"] == {"known": True, "metres_per_unit": 1}
    assert np.dot(index["up"], truth["pose"][2, :3] * [1, -1, -1]) > 0.999
    assert -np.dot(index["up"], index["support"]["point"]) == pytest.approx(truth["pose"][2, 3], abs=0.005)
    assert ((np.asarray(Image.open(tmp_path / "shot/masks/shot.png")) > 0) == (truth["label"] > 0)).mean() > 0.9


def test_what_is_wrong_for_every_scene_is_refused_at_once(refused, posed, tmp_path):
    out = "--out", tmp_path / "out"
    photo = posed / "lab/IMG 0.jpg"
    refused("give --depth and --intrinsics", "split", photo, *out)
    refused("needs both --depth", "split", photo, "--depth", photo, *out)
    refused("--depth-scale", "split", photo, "--depth", photo, "--intrinsics", "1,1,1,1", "--units", "mm", *out)
    refused("is of one scene", "export", RUN, posed, "--known-length", "tallest=1", *out)
    refused("out of range", "export", RUN, posed, "--observe", 9, *out)
    (posed / "lab/transforms.json").unlink()
    refused("split finds them", "export", RUN, posed / "lab", *out)
    refused("give --known-length", "split", posed / "lab", "--units", "mm", *out)
    assert not (tmp_path / "out").exists()


@pytest.fixture(scope="module")
def walk():
    """Six photos of toys from along an arc, and their true cameras."""
    pytest.importorskip("embreex")
    from wholepart.data.generators.toy_set import ToyRecipe

    azimuth, elevation = np.radians(15.0 * np.arange(6)), np.radians([50, 56] * 3)
    back = np.stack([np.cos(azimuth) * np.cos(elevation), np.sin(azimuth) * np.cos(elevation), np.sin(elevation)], 1)
    pose = pose_of(np.stack([-np.sin(azimuth), np.cos(azimuth), 0 * azimuth], 1), back, 0.55 * back)
    cameras = Pinholes(torch.tensor(pose).float(), torch.tensor([FOCAL, FOCAL, 160, 120]).repeat(6, 1), (240, 320))
    recipe = ToyRecipe("test", 1, objects=[4])
    rng = recipe.generator(0)
    photographs = recipe.scene(rng).photograph(cameras, rng, with_depth=False)
    return (255 * photographs.image).byte().numpy(), pose, photographs.label.numpy()


def assert_true_cameras(scenes, pose):
    cameras = scenes.cameras([0])[0]
    found = cameras.pose.numpy()
    fit, eyes, _ = trimesh.registration.procrustes(found[:, :3, 3], pose[:, :3, 3], reflection=False)
    np.testing.assert_allclose(eyes, pose[:, :3, 3], atol=0.01)
    np.testing.assert_allclose(fit[:3, :3] / np.linalg.norm(fit[:3, 0]) @ found[:, :3, :3], pose[:, :3, :3], atol=0.06)
    np.testing.assert_allclose(cameras.intrinsics[:, 0], FOCAL, rtol=0.08)


@pytest.mark.unchecked_shapes
@pytest.mark.filterwarnings("always::wholepart.DataWarning")
def test_bare_photos_get_poses_which_are_kept_for_those_photos_only(command, walk, tmp_path, monkeypatch):
    pytest.importorskip("pycolmap")
    pytest.importorskip("pillow_heif").register_heif_opener()
    images, pose, label = walk
    (photos := tmp_path / "my desk").mkdir()
    Image.fromarray(images[0]).save(photos / "photo 0.HEIC", quality=95)
    Image.fromarray(np.rot90(images[1])).save(photos / "photo 1.jpg", exif=exif(6), quality=95)
    Image.fromarray(np.rot90(images[2], 2)).save(photos / "photo 2.jpg", exif=exif(3), quality=95)
    for view in range(3, 6):
        Image.fromarray(images[view]).save(photos / f"photo {view}.png")
    Image.new("RGB", (320, 240)).save(photos / "pocket.png")

    status, lines, errors = command("split", photos, "--out", photos, *QUICKLY)
    folder = photos / "my desk"
    assert (status, index_of(folder)["scale"]["known"]) == (0, False)
    assert "scale unknown (give --known-length)" in lines
    assert "placing cameras" in errors
    assert "could not be placed, and get no masks: pocket.png" in errors
    with pytest.warns(wholepart.DataWarning, match="pocket"):
        assert_true_cameras(wholepart.read(folder / "poses"), pose)
    for view, turns in ((1, 1), (2, 2), (3, 0)):
        mask = np.asarray(Image.open(folder / f"masks/photo {view}.png"))
        assert ((mask > 0) == np.rot90(label[view] > 0, turns)).mean() > 0.85

    with pytest.warns(wholepart.DataWarning, match="pocket"):
        assert reopen(folder).photos.view_names(0) == [f"photo {view}" for view in range(6)]

    monkeypatch.setattr(captures, "find_cameras", lambda *arguments: {})
    (capture,) = read_with_bare(str(photos))
    with pytest.warns(wholepart.DataWarning, match="pocket"):
        assert capture.posed(folder / "poses", silent).num_views == 6
    before = snapshot(folder)
    shutil.copy(photos / "photo 4.png", photos / "photo 5.png")
    with pytest.raises(InputError, match="poses of other photos"):
        capture.posed(folder / "poses", silent)
    with pytest.raises(InputError, match="too few matches"):
        capture.posed(folder / "poses", silent, force=True)
    assert snapshot(folder) == before


def test_photos_that_do_not_match_get_advice(command, tmp_path, monkeypatch):
    pytest.importorskip("pycolmap")
    for number, noise in enumerate(np.random.default_rng(0).integers(0, 256, (4, 90, 120, 3), "uint8")):
        Image.fromarray(noise * (number > 0)).save(tmp_path / f"{number}.png")
    status, lines, _ = command("split", tmp_path, "--out", tmp_path / "out")
    assert (status, "too few matches" in lines, "walking round the table" in lines) == (1, True, True)
    assert not (tmp_path / "out").exists()
    monkeypatch.setitem(sys.modules, "pycolmap", None)
    assert "wholepart[sfm]" in command("split", tmp_path, "--out", tmp_path / "out")[1]


def test_a_videos_sharp_frames_are_taken_upright_and_placed(walk, tmp_path, monkeypatch):
    pytest.importorskip("pycolmap")
    av = pytest.importorskip("av")
    images, pose, _ = walk
    with av.open(tmp_path / "walk.MOV", "w", "mov") as file:
        stream = file.add_stream("mpeg4", 30, width=240, height=320, bit_rate=20_000_000)
        stream.set_display_rotation(-90)  # as a phone does that is held the other way than its sensor
        for image in images:
            for blur in (3, 0, 2):
                picture = Image.fromarray(np.rot90(image)).filter(ImageFilter.GaussianBlur(blur))
                file.mux(stream.encode(av.VideoFrame.from_ndarray(np.array(picture), "rgb24")))
        file.mux(stream.encode())
    monkeypatch.setattr(video, "FRAMES", 6)
    (capture,) = read_with_bare(str(tmp_path / "walk.MOV"))
    scenes = capture.posed(tmp_path / "poses", silent)
    assert (scenes.scene_name(0), scenes.view_names(0)) == ("walk", [f"frame-{3 * i + 1:06}" for i in range(6)])
    assert np.abs(scenes[0].image.numpy() - images / 255).mean() < 0.03
    assert_true_cameras(scenes, pose)

    (tmp_path / "cut.mp4").write_bytes((tmp_path / "walk.MOV").read_bytes()[:5000])
    with pytest.raises(InputError, match="as a video"):
        read_with_bare(str(tmp_path / "cut.mp4"))[0].posed(tmp_path / "other", silent)


def test_each_folder_of_bare_photos_is_a_capture(posed):
    for file in posed.glob("*/transforms.json"):
        file.unlink()
    assert [(one.name, len(one.photos)) for one in read_with_bare(str(posed))] == [("kitchen & co", 4), ("lab", 4)]


def test_photos_in_any_order_are_paired_with_those_that_share_their_features():
    rng = np.random.default_rng(0)
    features, order = rng.integers(0, 256, (4000, 128), "uint8"), rng.permutation(80)
    pairs = pairs_to_match([features.take(range(50 * place, 50 * place + 200), 0, mode="wrap") for place in order])
    steps = [abs(order[first] - order[second]) for first, second in pairs]
    assert steps.count(1) == 79
    assert len(pairs) < 13 * 80


@pytest.mark.unchecked_shapes
def test_the_example_pushes_an_object(tmp_path, capsys):
    pytest.importorskip("mujoco")
    runpy.run_path(str(Path(__file__).parents[1] / "examples/push.py"))["main"](tmp_path)
    lines = capsys.readouterr().out.splitlines()
    (pushed,) = (int(line.split()[2]) for line in lines if "pushed" in line)
    assert 20 < pushed < 150
    assert sum(int(line.split()[2]) < 5 for line in lines) >= len(lines) / 2
