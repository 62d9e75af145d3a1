"""The viewer in a real browser, and the other ways of looking at a scene."""

import json
import shutil
import time
from contextlib import contextmanager
from io import BytesIO
from threading import Event, Thread
from types import SimpleNamespace
from zipfile import ZipFile

import numpy as np
import pytest
import torch
from conftest import TINY
from PIL import Image
from test_scene3d import splat_scene

import wholepart
from wholepart.geometry.similarity import similarity
from wholepart.models.config import Config
from wholepart.models.rig import Rig
from wholepart.runs.record import BUNDLED, find_run
from wholepart.visualise.turntable import orbit


@pytest.fixture(scope="module")
def browser():
    playwright, path = (
        pytest.importorskip("playwright.sync_api"),
        shutil.which("chromium") or shutil.which("google-chrome"),
    )
    if path is None:
        pytest.skip("no chromium on the PATH")
    flags = ["--disable-background-networking", "--disable-component-update", "--enable-unsafe-swiftshader"]
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=path, args=flags)


@contextmanager
def viewing(browser, run, data=None):
    """Gives the viewer and its tab. The page must ask for nothing from anywhere else."""
    pytest.importorskip("viser")
    from wholepart.viewer.following import Follower
    from wholepart.viewer.page import Page
    from wholepart.viewer.server import start_server

    server, stop, tab, asked = start_server(0), Event(), browser.new_page(viewport={"width": 800, "height": 1000}), []
    page, address = Page(server, Follower(find_run(run)), data), f"http://127.0.0.1:{server.get_port()}"
    (thread := Thread(target=page.serve, args=[stop])).start()
    tab.on("request", lambda request: asked.append(request.url))
    try:
        tab.goto(address)
        tab.get_by_text("Invent a scene").wait_for(timeout=90_000)
        yield page, tab
        assert thread.is_alive()
        assert not [url for url in asked if not url.startswith((address, "blob:", "data:"))]
    finally:
        tab.close()
        stop.set()
        thread.join()
        server.stop()


def control(tab, label):
    return tab.locator(f"xpath=//*[normalize-space(text())='{label}']/following::input[1]").first


def show(tab, mode):
    control(tab, "Show").click()
    tab.get_by_role("option", name=mode, exact=True).click()


def until(condition):
    deadline = time.monotonic() + 40
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


def canvas(tab):
    return np.asarray(
        Image.open(BytesIO(tab.screenshot(clip={"x": 0, "y": 300, "width": 400, "height": 400}))).convert("RGB")
    ).astype(int)


def test_objects_are_picked_edited_and_downloaded(browser, clevr):
    with viewing(browser, "welis3d-clevr-mv", clevr) as (page, tab):
        tab.get_by_text("6 objects, inferred").wait_for()
        until(lambda: (np.ptp(canvas(tab), axis=2) > 60).sum() > 500)
        blue = np.argwhere((picture := canvas(tab))[..., 2] > 1.3 * picture[..., 0] + 20)
        row, column = np.median(blue, 0)
        tab.mouse.click(column, row + 300)
        until(lambda: page.chosen is not None)
        before = page.study.scene.position[k := page.chosen].cpu()
        control(tab, "Moved by").fill("1.5")
        until(lambda: torch.allclose(page.study.scene.position[k].cpu(), before + torch.tensor([1.5, 0, 0]), atol=0.01))
        tab.get_by_role("button", name="Copy").click()
        tab.get_by_text("7 objects").wait_for()
        control(tab, "Hidden").click()
        tab.get_by_text("6 objects").wait_for()
        with tab.expect_download() as download:
            tab.get_by_text("Download the export").click()
        index = json.loads(ZipFile(download.value.path()).read("scene.json"))
        assert index["objects"][k]["position"][0] == pytest.approx(float(before[0]) + 1.5, abs=0.01)

        pictures = [canvas(tab)]
        for mode in ("image", "labels", "depth", "single object", "uncertainty"):
            show(tab, mode)
            until(lambda: all(np.abs(canvas(tab) - earlier).mean() > 1 for earlier in pictures[-1:]))
            pictures.append(canvas(tab))
        control(tab, "Observed views").fill("0,<b>12</b>")
        tab.get_by_text("cannot read '0,<b>12</b>' as views").wait_for()


def test_orbiting_inventing_and_sliding(browser):
    with viewing(browser, "welis-clevr-mv") as (page, tab):
        until(lambda: (np.ptp(canvas(tab), axis=2) > 40).sum() > 200)
        before = canvas(tab)
        tab.mouse.move(100, 500)
        tab.mouse.down()
        tab.mouse.move(300, 500, steps=2)
        tab.mouse.up()
        until(lambda: np.abs(canvas(tab) - before).mean() > 1)
        tab.get_by_role("slider").last.press("End")
        until(lambda: page.blend.value == 1 and page.work.empty() and page.described is page.study)
        time.sleep(0.5)
        slid = page.study
        tab.get_by_text("Invent a scene").click()
        until(lambda: page.study is not slid)
        torch.testing.assert_close(page.study.base.global_latent, slid.base.global_latent)


def test_an_uploaded_image_is_counted_and_a_run_is_followed(browser, tmp_path):
    run = shutil.copytree(BUNDLED / "gmioo-rgb3-shapes", tmp_path / "run")
    Image.fromarray(wholepart.read("rgb1-shapes-separate:four").arrays([0])["image"][0, 0]).save(tmp_path / "four.png")
    with viewing(browser, run) as (page, tab):
        tab.locator("input[type=file]").set_input_files(tmp_path / "four.png")
        tab.get_by_text("4 objects, inferred").wait_for()
        tab.locator("input[type=file]").set_input_files(run / "run.json")
        tab.get_by_text("cannot read the picture run.json").wait_for()
        earlier = page.study.model
        wholepart.train("gmioo", "rgb3-shapes", run, steps=2, force=True, **TINY)
        tab.get_by_text("finished: 2 steps").wait_for()
        until(lambda: page.study.model is not earlier and page.curves.visible)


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


def test_a_3d_model_that_cannot_sample_and_has_no_frame_is_edited_in_each_scenes_own_world(clevr):
    pytest.importorskip("viser")
    from wholepart.viewer.page import Page
    from wholepart.viewer.server import start_server

    class Fixed(wholepart.Model):
        name, gives_3d, generative, device = "fixed", True, False, torch.device("cpu")

        def stages(self):
            return []

        def _infer(self, views, *, draw):
            if views.num_views < 3:
                raise wholepart.InputError("too few views")
            turn = torch.tensor([[0.0, -1, 0], [1, 0, 0], [0, 0, 1]]).double()
            return splat_scene(views.cameras[0], similarity(turn, 4.0, torch.zeros(3).double())).batched()

    run = SimpleNamespace(model=Fixed(Config(), Rig(64, 64, None, {}, None)))
    server = start_server(0)
    try:
        with pytest.raises(wholepart.InputError, match="name the DATA"):
            Page(server, run, None)
        page = Page(server, run, clevr)
        page._choose(0)
        page._draw()
        assert page.viewport.meshes.keys() == {0, 1, 2}
        np.testing.assert_allclose(page.viewport.meshes[0].position, [0.4, 0, 0.1], atol=0.01)
        page._dragged((0.9, 0.0, 0.1))
        page._edit()
        np.testing.assert_allclose(page.study.scene.position[0], [0, 3.6, 0.4], atol=0.04)
        browser_camera = SimpleNamespace(position=np.array([0.0, 0, 3]), wxyz=np.array([0.0, 1, 0, 0]), fov=0.8)
        cameras = page.viewport.cameras(page.study, browser_camera, 64, 1.0)
        assert page.study.picture("image", cameras, 0)[32, 56].tolist() == pytest.approx([0.8, 0.2, 0.2], abs=0.1)
        assert "object-3.glb" in ZipFile(BytesIO(page.study.archive())).namelist()
        page.observed.value = "0,1"
        assert page._attempt(page._use_data) == "too few views"
    finally:
        server.stop()
