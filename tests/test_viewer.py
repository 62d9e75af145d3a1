"""The viewer without a browser, and the other ways of looking at a scene."""

import json
import shutil
from dataclasses import replace
from io import BytesIO
from itertools import combinations, pairwise
from types import SimpleNamespace
from zipfile import ZipFile

import numpy as np
import pytest
import torch
from made_scenes import splat_scene
from PIL import Image

import wholepart
from wholepart.exporters.reopening import exports_in, reopen
from wholepart.geometry.similarity import similarity
from wholepart.models.config import Config
from wholepart.models.rig import Rig
from wholepart.scene import Fit
from wholepart.viewer.library import MAX_UNEDITED, Library
from wholepart.viewer.pictures import MODES, picture
from wholepart.viewer.sources import DataScene, SampledScene, SavedScene
from wholepart.viewer.study import POSTERIOR_SAMPLES, Original, Study
from wholepart.viewer.work import Job, Work, attempt
from wholepart.visualise.turntable import orbit

TURN = torch.tensor([[0.0, -1, 0], [1, 0, 0], [0, 0, 1]]).double()
TO_WORLD = similarity(TURN, 4.0, torch.zeros(3).double())


class Fixed(wholepart.Model):
    """A 3D model that cannot sample and has no frame of its own."""

    name, gives_3d, generative, device = "fixed", True, False, torch.device("cpu")

    def __init__(self):
        super().__init__(Config(), Rig(64, 64, None, {}, None))
        self.inferences = 0

    def stages(self):
        return []

    def _infer(self, views, *, draw):
        if views.num_views < 3:
            raise wholepart.InputError("too few views")
        self.inferences += 1
        scene = splat_scene(views.cameras[0], TO_WORLD)
        return (scene.move(0, 0.1 * torch.randn(3)) if draw else scene).batched()


@pytest.fixture
def study(clevr):
    return Study(DataScene(clevr, 0, (0, 3, 6)).open(Fixed()))


@pytest.fixture
def page_of():
    pytest.importorskip("viser")
    from wholepart.viewer.page import Page
    from wholepart.viewer.server import start_server

    server = start_server(0)
    yield lambda model, data: Page(server, SimpleNamespace(model=model), data)
    server.stop()


@pytest.fixture(scope="module")
def exported(clevr, tmp_path_factory):
    """One ball, from a folder of photos of which three were observed."""
    folder = tmp_path_factory.mktemp("exported")
    (folder / "photos").mkdir()
    views, frames = clevr[0], []
    for view in range(4):
        Image.fromarray((255 * views.image[view]).byte().numpy()).save(folder / f"photos/IMG_{view}.png")
        lens = dict(zip(("fl_x", "fl_y", "cx", "cy"), views.cameras.intrinsics[view].tolist(), strict=True))
        frames.append({"file_path": f"IMG_{view}.png", "transform_matrix": views.cameras.pose[view].tolist(), **lens})
    (folder / "photos/transforms.json").write_text(json.dumps({"frames": frames}))
    photos = wholepart.read(folder / "photos")
    scene = splat_scene(photos[0].select([3, 0, 2]).cameras, TO_WORLD).remove(0).remove(2)
    wholepart.export(scene, folder / "out/table", photos=photos, metres_per_unit=0.05)
    return folder


def test_edits_in_any_order_give_the_librarys_scene_and_are_undone_one_by_one(study):
    scenes = [study.scene]
    for edit in (
        lambda: [study.edit(0, shift=(x, 0.0, 0.0)) for x in (0.1, 0.2, 0.5)],  # a drag is one step
        lambda: study.edit(0, degrees=90),
        lambda: study.cut(0, (0.4, -0.125, 0.1), (0, 1, 0)),
        lambda: study.edit(1, hidden=True),
        lambda: study.join(2, 3),
        lambda: study.drop(0),
    ):
        edit()
        scenes.append(study.scene)
    expected = scenes[0].turn(0, 90).move(0, [0.5, 0, 0]).cut(0, [0.5, 1.6, 0.4], [-1, 0, 0])
    torch.testing.assert_close(study.scene.box, expected.remove(1).join(2, 3).remove(0).box, equal_nan=True)
    assert study.state.edits.keys() == {1, 2}
    for earlier in reversed(scenes[:-1]):
        study.undo()
        torch.testing.assert_close(study.scene.box, earlier.box, equal_nan=True)
    assert not study.is_edited
    assert not study.history


def test_a_refused_edit_changes_nothing(study):
    assert "at most 400 units" in attempt(lambda: study.edit(0, shift=(1e20, 0.0, 0.0)))
    assert "misses the object" in attempt(lambda: study.cut(0, (0, 0, 5), (0, 0, 1)))
    assert "no longer in the scene" in attempt(lambda: study.drop(7))
    assert "Your edits are kept" in attempt(lambda: 1 / 0)
    assert not study.is_edited
    assert not study.history


def test_copies_stand_in_free_places_on_the_support(study):
    study.edit(1, hidden=True)
    study.edit(0, shift=(0.0, 0.0, 2.0), degrees=30)
    copies = [study.copy(0) for _ in range(4)]
    study.edit(1, hidden=False)
    boxes = study.scene.box
    for (low, high), (other_low, other_high) in combinations(boxes[:, :, :2], 2):
        assert (low > other_high).any() or (high < other_low).any()
    assert boxes[copies, 0, 2].abs().max() < 0.01


def test_edited_scenes_are_kept_and_others_are_not_inferred_twice(clevr):
    library, sources = Library(model := Fixed()), [DataScene(clevr, n, (0, 3, 6)) for n in range(MAX_UNEDITED + 2)]
    library.open(sources[0])
    library.study.drop(0)
    for source in [*sources[1:], sources[-2], sources[0]]:
        library.open(source)
    assert (library.study.scene.count, model.inferences, library.edited) == (2, len(sources), sources[:1])
    library.model = newer = Fixed()
    library.reopen()
    assert newer.inferences == 0
    library.open(sources[-1])
    assert newer.inferences == 1


def test_only_jobs_that_follow_each_other_are_merged_and_typing_waits():
    work = Work()
    for name, key in [("a", 1), ("b", 1), ("c", 2), ("d", 1)]:
        work.put(Job(print, name, key))
    work.put(Job(print, "typed", delay=60))
    assert [job.busy for job in iter(work.take, None)] == ["b", "c", "d"]
    work.put(Job(print, "clicked"))
    assert [job.busy for job in iter(work.take, None)] == ["typed", "clicked"]


def test_each_picture_has_a_key_that_is_true(study, clevr):
    camera = clevr[0].cameras.select([1])
    assert "object 3" in picture(study, "labels", camera).key
    rendering = study.scene.render(camera)
    near = float(rendering.depth[rendering.label > 0].min()) - 0.3 * 4
    assert f"near: {near:.3g} units" in picture(study, "depth", camera).key
    in_metres = Study(replace(study.original, metres_per_unit=0.01))
    assert f"near: {near / 100:.3g} m" in picture(in_metres, "depth", camera).key
    while study.lacks_posterior_samples:
        study.add_posterior_sample()
    shown = picture(study, "uncertainty", camera)
    assert study.original.model.inferences == 1 + POSTERIOR_SAMPLES
    assert "unsure: 0." in shown.key
    assert shown.image[..., 1].max() > 0.85  # the bright end of its colours


def test_every_mode_shows_an_empty_scene(study, clevr):
    empty = Study(Original(study.scene.remove(0).remove(1).remove(2), "sampled"))
    for mode in MODES:
        assert picture(empty, mode, clevr[0].cameras.select([1])).image.isfinite().all()


@pytest.mark.parametrize("run", ["welis3d-clevr-mv", "welis-clevr-mv"])
def test_the_slider_goes_smoothly_to_the_next_seeds_scene(run):
    model = wholepart.load(run)
    camera = model.rig.cameras().select([0]).resized(32, 32)
    shares = [0, 0.001, 0.25, 0.5, 0.75, 0.999, 1]
    images = [SampledScene(2, share).open(model).scene.render(camera).image for share in shares]
    torch.testing.assert_close(images[-1], model.sample(1, seed=3)[0].render(camera).image)
    whole = (images[0] - images[-1]).abs().mean()
    steps = [float((first - second).abs().mean() / whole) for first, second in pairwise(images)]
    assert max(steps[0], steps[-1]) < 0.02
    assert max(steps) < 0.6


def test_an_export_opens_with_its_photos_and_is_exported_again_under_their_names(exported):
    assert exports_in(exported / "out") == exports_in(exported / "out/table") == [exported / "out/table"]
    assert not exports_in(exported / "photos")
    assert reopen(exported / "out/table").observed == [3, 0, 2]
    study = Study(SavedScene(exported / "out/table").open(None))
    archive = ZipFile(BytesIO(study.archive()))
    index = json.loads(archive.read("scene.json"))
    assert (index["name"], index["scale"]) == ("table", {"known": True, "metres_per_unit": 0.05})
    assert archive.read("masks/IMG_1.png") == (exported / "out/table/masks/IMG_1.png").read_bytes()
    index = json.loads(ZipFile(BytesIO(study.archive("tallest=12cm"))).read("scene.json"))
    assert index["scale"]["metres_per_unit"] == pytest.approx(0.1, rel=0.05)


@pytest.mark.parametrize("source", [None, {"data": "gone", "scene": 0}, {"data": "clevr-mv", "scene": 10**6}, "moved"])
def test_an_export_whose_photos_are_gone_or_changed_opens_without_them(exported, tmp_path, source):
    folder = shutil.copytree(exported, tmp_path / "copy") / "out/table"
    if source == "moved":
        poses = json.loads((path := tmp_path / "copy/photos/transforms.json").read_text())
        poses["frames"][0]["transform_matrix"][0][3] += 0.1
        path.write_text(json.dumps(poses))
        source = {"data": str(path.parent), "scene": 0}
    index = json.loads((folder / "scene.json").read_text())
    (folder / "scene.json").write_text(json.dumps(index | {"source": source}))
    original = SavedScene(folder).open(None)
    assert (original.photos, original.scene.count, original.metres_per_unit) == (None, 1, 0.05)
    assert "photos were not found" in original.note


@pytest.mark.parametrize("lens", [np.float32([70, 70, 32, 32]), "lens.json"])
def test_an_export_of_an_rgbd_pair_opens_with_its_photo_until_that_is_replaced(lens, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Image.new("RGB", (64, 64), (200, 30, 10)).save("shot.png")
    Image.fromarray(np.full((64, 64), 8000, "uint16")).save("depth.png")
    (tmp_path / "lens.json").write_text(json.dumps({"K": [[70, 0, 31.5], [0, 70, 31.5], [0, 0, 1]]}))
    pair = wholepart.read_rgbd("shot.png", "depth.png", lens, 1e-4, convention="opencv")
    below = similarity(torch.diag(torch.tensor([1.0, -1, -1])).double(), 0.3, torch.tensor([0, 0, 0.8]).double())
    wholepart.export(splat_scene(pair[0].cameras, below).remove(0).remove(1).remove(2), "out", photos=pair)
    monkeypatch.chdir(tmp_path / "out")
    original = SavedScene(tmp_path / "out").open(None)
    assert not original.note
    assert (original.thumbnails == (200, 30, 10)).all()
    Image.new("RGB", (64, 64)).save(tmp_path / "shot.png")
    assert SavedScene(tmp_path / "out").open(None).thumbnails is None


def test_the_command_says_what_it_cannot_open(refused, exported, study, tmp_path):
    pytest.importorskip("viser")
    refused("shown as it was saved", "view", "tabletop3d-toys", exported / "out", "--observe", "0,1")
    refused("view tabletop3d-toys CAPTURE", "view", exported / "photos")
    with pytest.raises(wholepart.InputError, match=r"is a folder.*scene\.safetensors"):
        wholepart.load_scene(exported / "out/table")
    refused("has no cameras", "view", "tabletop3d-toys", exported / "photos/IMG_0.png")
    with pytest.raises(wholepart.InputError, match="no objects were written"):
        wholepart.export(replace(study.scene, fit=Fit(torch.tensor(1.0), torch.tensor(0.5))), tmp_path / "out")
    refused("an export without objects", "view", tmp_path / "out")


def test_a_model_that_cannot_sample_is_edited_in_each_scenes_own_world(page_of, clevr):
    with pytest.raises(wholepart.InputError, match="name the DATA"):
        page_of(Fixed(), None)
    page = page_of(Fixed(), clevr)
    page.step()
    assert page.canvas.objects.keys() == {0, 1, 2}
    np.testing.assert_allclose(page.canvas.objects[0].position, [0.4, 0, 0.1], atol=0.01)
    page.objects.choose(0)
    page.objects.arrows.controls.position = (0.9, 0.0, 0.1)
    page.objects._ask_drag()
    page.step()
    np.testing.assert_allclose(page.study.scene.position[0], [0, 3.6, 0.4], atol=0.04)
    np.testing.assert_allclose(page.canvas.objects[0].position, [0.9, 0, 0.1], atol=0.01)
    page.sources.observed.value = "0,1"
    page.sources._ask_data()
    page.step()
    assert page.problem == "too few views"
    assert page.study.is_edited


def test_a_scene_that_does_not_fit_is_shown_with_a_warning_and_exported_only_if_that_is_allowed(page_of, clevr):
    class Misfit(Fixed):
        def _infer(self, views, *, draw):
            return replace(super()._infer(views, draw=draw), fit=Fit(torch.ones(1), torch.zeros(1)))

    page = page_of(Misfit(), clevr)
    page.step()
    assert "does not explain its views" in page.status.content
    assert page.objects.download.disabled
    page.objects.allow_misfit.value = True
    page.step()
    assert not page.objects.download.disabled


def test_only_this_machines_own_pages_can_connect():
    viser, client = pytest.importorskip("viser"), pytest.importorskip("websockets.sync.client")
    from websockets.exceptions import InvalidStatus

    from wholepart.viewer.server import start_server

    server = start_server(0)
    address, options = (
        f"ws://127.0.0.1:{server.get_port()}",
        {"subprotocols": [f"viser-v{viser.__version__}"], "proxy": None},
    )
    try:
        assert server.get_host() == "127.0.0.1"
        client.connect(address, origin=f"http://localhost:{server.get_port()}", **options).close()
        with pytest.raises(InvalidStatus, match="403"):
            client.connect(address, origin="http://localhost.example.org", **options)
    finally:
        server.stop()


def test_the_orbit_passes_through_the_ring_of_cameras(clevr):
    ring, turned = clevr[0].cameras.pose, orbit(wholepart.load("welis3d-clevr-mv"), [0, torch.pi]).pose
    torch.testing.assert_close(turned, ring[[0, 5]], atol=0.01, rtol=0)


@pytest.mark.parametrize("words", [["sample", "welis-clevr-mv", "--count", 1], ["infer", "welis3d-clevr-mv", "DATA"]])
def test_a_turntable_goes_round(words, command, refused, data, tmp_path):
    pytest.importorskip("tyro")
    assert command(*[data if word == "DATA" else word for word in words], "--out", tmp_path / "round.gif")[0] == 0
    with Image.open(tmp_path / "round.gif") as gif:
        assert gif.n_frames == 36
    refused("cannot go round", "sample", "gmioo-rgb3-shapes", "--out", tmp_path / "flat.gif")


def test_scenes_and_renderings_are_pictures_in_a_notebook():
    scenes = wholepart.load("welis3d-clevr-mv").sample(2, seed=0)
    one, two, rendered = (Image.open(BytesIO(thing._repr_png_())) for thing in (scenes[0], scenes, scenes[0].render()))
    assert one.height == rendered.height < two.height
