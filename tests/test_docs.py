"""The manual's Python runs, and its links lead somewhere."""

import re
import sys
from pathlib import Path

import pytest
from conftest import same_weights

import wholepart
from wholepart.models import MODELS

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
TESTED_APART = ("gradients", "new-model")


def blocks(page):
    return re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]


@pytest.mark.parametrize("page", [page for page in PAGES if page.stem not in TESTED_APART], ids=lambda page: page.name)
def test_a_pages_python_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec("\n".join(blocks(page)), {})


@pytest.mark.unchecked_shapes
def test_the_examples_of_gradients_change_the_weights_and_find_the_pose_and_the_place(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec("\n".join(blocks(ROOT / "docs/gradients.md")), names := {})
    assert same_weights(names["tuned"], names["model"])
    assert not same_weights(names["tuned"], wholepart.load("welis3d-clevr-mv"))
    before, after = (names[name][0].detach() - names["camera"].pose[0] for name in ("guess", "pose"))
    assert after[:3, 3].norm() < 0.3 * before[:3, 3].norm()
    assert after[:3, :3].norm() < 0.15 * before[:3, :3].norm()
    assert names["slide"].tolist() == pytest.approx([0.4, -0.3], abs=0.05)


def test_the_example_of_a_new_model_learns(tmp_path, monkeypatch):
    module, use = blocks(ROOT / "docs/new-model.md")[:2]
    (tmp_path / "blobs.py").write_text(module)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(MODELS, "blobs", None)
    exec(use, names := {})
    black = wholepart.read("rgb1-shapes")[:100].image.square().sum(-1).mean((1, 2, 3)).sqrt().mean()
    assert names["report"]["rmse"] < 0.9 * black
    assert wholepart.load("runs/blobs").sample(2).render().image.shape == (2, 1, 48, 48, 3)
    del sys.modules["blobs"]


@pytest.mark.unchecked_shapes
def test_the_3d_example_learns_and_is_exported_and_viewed(clevr, tmp_path, monkeypatch):
    module, use = blocks(ROOT / "docs/new-model.md")[2:]
    (tmp_path / "balls.py").write_text(module)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(MODELS, "balls", None)
    exec(use, names := {})
    assert wholepart.evaluate(names["model"], clevr.subset(range(4)), observe=[0, 2, 5, 7])["object_iou"] > 0.4
    assert len(list(Path("exported").glob("*.glb"))) == names["scene"].count - 1 >= 3

    pytest.importorskip("viser")
    from wholepart.viewer.following import CheckpointWatcher
    from wholepart.viewer.page import Page
    from wholepart.viewer.server import start_server

    server = start_server(0)
    try:
        page = Page(server, CheckpointWatcher(Path("runs/balls")), clevr)
        page.step()
        assert not page.problem
        assert len(page.canvas.objects) == page.study.scene.count > 0
    finally:
        server.stop()
        del sys.modules["balls"]
