"""The viewer in a real browser. A page takes seconds to load without a GPU, so each test goes a long way in one."""

import json
import shutil
import time
from contextlib import contextmanager
from io import BytesIO
from threading import Event, Thread
from zipfile import ZipFile

import numpy as np
import pytest
import torch
from conftest import TINY
from made_scenes import splat_scene
from PIL import Image

import wholepart
from wholepart.geometry.similarity import similarity
from wholepart.runs.record import BUNDLED, find_run
from wholepart.viewer.study import Study

playwright = pytest.importorskip("playwright.sync_api")
pytest.importorskip("viser")
expect = playwright.expect

PATIENCE = 60  # seconds
CLIP = {"x": 0, "y": 300, "width": 400, "height": 400}  # the middle of the canvas


@pytest.fixture(scope="module")
def browser():
    if (path := shutil.which("chromium") or shutil.which("google-chrome")) is None:
        pytest.skip("no chromium on the PATH")
    expect.set_options(timeout=1000 * PATIENCE)
    flags = ["--disable-background-networking", "--disable-component-update", "--enable-unsafe-swiftshader"]
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=path, args=flags)


def open_tab(browser, page, asked):
    tab = browser.new_page(viewport={"width": 800, "height": 1000})
    tab.set_default_timeout(1000 * PATIENCE)
    tab.on("request", lambda request: asked.append(request.url))
    tab.goto(f"http://127.0.0.1:{page.server.get_port()}/?fixedDpr=0.2")  # Drawing fewer pixels is much quicker.
    control(tab, "Show").wait_for()
    return tab


@contextmanager
def viewing(browser, run, data=None):
    """Gives the viewer and its tab. The page must ask for nothing from anywhere else."""
    from wholepart.viewer.following import CheckpointWatcher
    from wholepart.viewer.page import Page
    from wholepart.viewer.server import start_server

    server, stop, asked = start_server(0), Event(), []
    page = Page(server, run and CheckpointWatcher(find_run(run)), data)
    (thread := Thread(target=page.serve, args=[stop])).start()
    try:
        with open_tab(browser, page, asked) as tab:
            yield page, tab
        assert thread.is_alive()
        assert not [
            url for url in asked if not url.startswith((f"http://127.0.0.1:{server.get_port()}", "blob:", "data:"))
        ]
    finally:
        stop.set()
        thread.join()
        server.stop()


def control(tab, label):
    return tab.locator(f"xpath=//*[normalize-space(text())='{label}']/following::input[1]").first


def button(tab, name):
    return tab.get_by_role("button", name=name, exact=True)


def click(locator):
    """Playwright's own click waits for several frames, which are slow without a GPU."""
    expect(locator).to_be_enabled()
    locator.evaluate("element => { element.scrollIntoView({block: 'nearest'}); element.click() }")


def pick(tab, label, option):
    click(control(tab, label))
    click(tab.get_by_role("option", name=option, exact=True))


def says(tab, text):
    tab.get_by_text(text).wait_for()


def until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


def canvas(tab):
    return np.asarray(Image.open(BytesIO(tab.screenshot(clip=CLIP))).convert("RGB")).astype(int)


def difference(first, second):
    return np.abs(first.astype(int) - second).mean()


@contextmanager
def changing(tab):
    """What is done inside must change the canvas."""
    before = canvas(tab)
    yield
    until(lambda: difference(canvas(tab), before) > 1)


def place_of(tab, channel):
    """Where the object that is mostly of one colour is drawn on the page, once it is."""

    def pixels():
        picture = canvas(tab)
        return np.argwhere(2 * picture[..., channel] > picture.sum(2) + 30)

    until(lambda: len(pixels()) > 300)
    row, column = np.median(pixels(), 0)
    return column + CLIP["x"], row + CLIP["y"]


def orbit(tab):
    tab.mouse.move(100, 850)
    tab.mouse.down()
    tab.mouse.move(300, 850, steps=2)
    tab.mouse.up()


def downloaded(tab, meanwhile=lambda: None):
    with tab.expect_download() as download:
        click(button(tab, "Download the export"))
        meanwhile()
    return json.loads(ZipFile(download.value.path()).read("scene.json"))


def test_an_export_is_shown_as_splats_and_mended(browser, clevr, tmp_path):
    to_world = similarity(torch.eye(3).double(), 5.0, torch.zeros(3).double())
    scene = splat_scene(clevr[0].cameras.select([0, 3, 6]), to_world, spacing=0.03)  # Each splat slows the browser.
    wholepart.export(scene, tmp_path / "table", photos=clevr.subset([0]))
    with viewing(browser, None, [tmp_path / "table"]) as (page, tab):
        says(tab, "table: 3 objects, as exported")
        for name in ("Copy", "Drop", "Join", "Cut", "Undo"):
            expect(button(tab, name)).to_be_disabled()
        for label in ("Moved by", "Hidden", "Join with", "Cut across", "Scene"):
            expect(control(tab, label)).to_be_disabled()

        green, blue = place_of(tab, 1), place_of(tab, 2)
        tab.mouse.click(*green)
        expect(control(tab, "Object")).to_have_value("2")
        tab.keyboard.down("Shift")
        tab.mouse.click(*blue)
        tab.keyboard.up("Shift")
        expect(control(tab, "Join with")).to_have_value("3")
        click(button(tab, "Join"))
        says(tab, "2 objects, as exported, edited")
        click(button(tab, "Undo"))
        says(tab, "3 objects")
        click(button(tab, "Drop"))
        says(tab, "2 objects")

        pick(tab, "Object", "1")
        pick(tab, "Cut across", "length")
        click(button(tab, "Cut"))
        expect(control(tab, "Object")).to_have_value("4")
        index = downloaded(tab)
        assert [thing["label"] for thing in index["objects"]] == [1, 3, 4]
        for half in index["objects"][::2]:
            assert half["oriented_box"]["size"] == pytest.approx([1, 1, 1], abs=0.15)  # a surfel's spacing
        assert len(index["masks"]) == 10
        pick(tab, "Show", "3D meshes")
        says(tab, "object 4")
        assert not page.problem


def test_edits_land_on_their_own_object_and_are_never_lost(browser, clevr, monkeypatch):
    may_finish, archive = Event(), Study.archive
    monkeypatch.setattr(Study, "archive", lambda *arguments: may_finish.wait(PATIENCE) and archive(*arguments))
    with viewing(browser, "welis3d-clevr-mv", clevr) as (page, tab):
        says(tab, "6 objects, inferred")
        before = page.study.scene.position.cpu()
        pick(tab, "Object", "3")
        control(tab, "Moved by").fill("1.5")
        says(tab, "edited")
        control(tab, "Moved by").fill(str(10**20))
        says(tab, "can be moved by at most")
        pick(tab, "Object", "1")

        def hide_and_move_on():
            says(tab, "Exporting")
            click(control(tab, "Hidden"))
            pick(tab, "Object", "2")
            expect(control(tab, "Hidden")).not_to_be_checked()
            may_finish.set()

        index = downloaded(tab, hide_and_move_on)
        assert index["count"] == 6
        assert index["objects"][2]["position"][0] == pytest.approx(float(before[2, 0]) + 1.5, abs=0.01)
        says(tab, "5 objects")
        assert page.study.scene.present[:2].tolist() == [False, True]
        expect(tab.get_by_text("Exporting")).to_be_hidden()

        edited = page.study
        click(button(tab, "Copy"))
        says(tab, "6 objects")
        click(button(tab, "Copy"))
        says(tab, "7 objects")
        low, high = edited.scene.box[-2:].unbind(1)
        assert (low.amax(0) > high.amin(0)).any()

        control(tab, "Observed views").fill("0,<b>12</b>")
        says(tab, "Cannot read '0,<b>12</b>' as views")
        control(tab, "Observed views").fill("0,3,6 ")
        expect(tab.get_by_text("Cannot read")).to_be_hidden()
        assert page.study is edited

        for mode, key in [("labels", "object 2"), ("depth", "near: "), ("uncertainty", "unsure: ")]:
            with changing(tab):
                pick(tab, "Show", mode)
                says(tab, key)
        expect(button(tab, "Back to the data's scene")).to_be_disabled()
        with changing(tab):
            click(button(tab, "Invent a scene"))
            says(tab, "so this is its image")
        click(button(tab, "Back to the data's scene"))
        says(tab, "7 objects, inferred, edited")
        control(tab, "Scene").fill("1")
        pick(tab, "Edited scenes", "scene 0, views 0, 3, 6")
        says(tab, "7 objects, inferred, edited")
        expect(control(tab, "Scene")).to_have_value("0")


def test_each_tab_has_its_own_camera_and_inset(browser):
    from wholepart.viewer.tab import home_view

    with viewing(browser, "welis3d-clevr-mv") as (page, tab), open_tab(browser, page, []) as other:
        until(lambda: len(page.tabs) == 2 and all(own.inset.visible for own in page.tabs.values()))
        first, second = (page.tabs[number] for number in sorted(page.tabs))
        home = home_view(page.study)[0]
        until(lambda: all(np.allclose(own.client.camera.position, home, atol=0.01) for own in (first, second)))
        until(lambda: difference(first.inset.image, second.inset.image) < 0.5)
        orbit(tab)
        until(lambda: difference(first.inset.image, second.inset.image) > 2)
        expect(other.get_by_text("The model's image")).to_have_count(1)
        click(button(other, "See all the cameras"))
        until(lambda: np.linalg.norm(second.client.camera.position) > 2 * np.linalg.norm(home))
        click(button(other, "Reset the camera"))
        until(lambda: np.allclose(second.client.camera.position, home, atol=0.01))
        assert not np.allclose(first.client.camera.position, home, atol=0.01)


def test_orbiting_sampling_and_sliding(browser):
    with viewing(browser, "welis-clevr-mv") as (page, tab):
        until(lambda: (np.ptp(canvas(tab), axis=2) > 40).sum() > 200)
        with changing(tab):
            orbit(tab)
        tab.get_by_role("slider").last.press("End")
        says(tab, "seed 1: ")
        slid = page.study
        click(button(tab, "Invent a scene"))
        until(lambda: page.study is not slid)
        torch.testing.assert_close(page.study.scene.latent, slid.scene.latent)


def test_an_uploaded_image_is_counted_and_a_run_is_followed(browser, tmp_path):
    run = shutil.copytree(BUNDLED / "gmioo-rgb3-shapes", tmp_path / "run")
    Image.fromarray(wholepart.read("rgb1-shapes-separate:four").arrays([0])["image"][0, 0]).save(tmp_path / "four.png")
    Image.new("RGB", (48, 48)).save(tmp_path / "blank.png")
    with viewing(browser, run) as (page, tab):
        upload = tab.locator("input[type=file]")
        upload.set_input_files(tmp_path / "four.png")
        says(tab, "four.png: 4 objects, inferred")
        pick(tab, "Show", "single object")
        says(tab, "with the parts that others hide")
        with changing(tab):
            upload.set_input_files(tmp_path / "blank.png")
            says(tab, "This scene has no objects")
        upload.set_input_files(run / "run.json")
        says(tab, "Not a picture: run.json. The formats are PNG, JPEG")
        earlier = page.study.original.model
        wholepart.train("gmioo", "rgb3-shapes", run, steps=2, force=True, **TINY)
        says(tab, "finished: 2 steps")
        until(lambda: page.study.original.model is not earlier and page.curves.visible)
