"""The manual's Python runs, and its links lead somewhere."""

import re
import sys
from pathlib import Path

import pytest

import wholepart
from wholepart.models import MODELS

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page):
    return re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL)


@pytest.mark.parametrize("page", [page for page in PAGES if page.stem != "new-model"], ids=lambda page: page.name)
def test_a_pages_links_lead_somewhere_and_its_python_runs(page, tmp_path, monkeypatch):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]
    monkeypatch.chdir(tmp_path)
    exec("\n".join(blocks(page)), {})


def test_the_example_of_a_new_model_learns(tmp_path, monkeypatch):
    module, use = blocks(ROOT / "docs/new-model.md")
    (tmp_path / "blobs.py").write_text(module)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(MODELS, "blobs", None)
    exec(use, names := {})
    black = wholepart.read("rgb1-shapes")[:100].image.square().sum(-1).mean((1, 2, 3)).sqrt().mean()
    assert names["report"]["rmse"] < 0.9 * black
    assert wholepart.load("runs/blobs").sample(2).render().image.shape == (2, 1, 48, 48, 3)
    del sys.modules["blobs"]
