"""The bundled models give what they gave when they were released, however their code is arranged.

Never write ``stored/outputs`` again for weights that are in it. For new weights, run this file as a program.
"""

import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from conftest import RELEASED_WELIS3D

import wholepart

STORED = Path(__file__).parent / "stored/outputs"
DATA = {
    "welis3d-clevr-mv": "clevr-mv",
    "welis3d-0.1.0": "clevr-mv",
    "welis3d-clevr-aug": "clevr-aug",
    "welis-clevr-mv": "clevr-mv",
    "gmioo-rgb3-shapes": "rgb3-shapes",
    "gmioo-rgb3-mnist": "rgb3-shapes",  # Digits would need a download.
    "gmioo-paper-rgb1-shapes": "rgb1-shapes",
}


def pictures(prefix, rendering):
    """Every third pixel of each field."""
    fields = {name: getattr(rendering, name) for name in ("label", "owner", "amodal", "depth")}
    fields |= {name: getattr(rendering, name).movedim(-1, 0) for name in ("image", "background")}
    fields["layers"] = rendering.appearance.mean(-1) * rendering.amodal
    thinned = {name: field[..., 1::3, 1::3] for name, field in fields.items() if field is not None}
    return {f"{prefix}_{name}": field for name, field in (thinned | {"order": rendering.order}).items()}


@torch.no_grad()
def outputs(run):
    model, views = wholepart.load(RELEASED_WELIS3D if run == "welis3d-0.1.0" else run), wholepart.read(DATA[run])[:2]
    observed = views.select([0] if model.single_view else [0, 3, 6])
    camera = views.cameras.select([0 if model.single_view else 1])
    scenes, samples = model.infer(observed), model.sample(2, seed=0)
    found = {"presence": scenes.presence, "latent": scenes.latent, "elbo": model.elbo(observed)}
    found |= pictures("inferred", scenes.render(camera)) | pictures("sampled", samples.render(camera))
    if hasattr(scenes, "box"):
        edited = scenes[0].remove(0).move(1, (0.5, 0, 0)).turn(2, 45).copy(1, (0, 0, 2)).insert(scenes[1], 0)
        found |= {"box": scenes.box, "edited_image": edited.render(camera[0]).image[:, 1::3, 1::3]}
    return {name: tensor.detach().numpy() for name, tensor in found.items()}


@torch.no_grad()
def capture_outputs(run):
    """Of tabletop3d, from photos and with depth. Its surfels are left out, as rounding changes their number."""
    views, found = wholepart.read("household")[1], {}
    for name, use_depth in (("photos", False), ("depth", True)):
        scene = wholepart.load(run).adjust(use_depth=use_depth, iterations=4).infer(views.select([0, 3, 6]))
        rendering = scene.render(views.cameras.select([1]), layers=False)
        found |= {f"{name}_box": scene.box, f"{name}_label": rendering.label[:, ::2, ::2].byte()}
        found[f"{name}_image"] = rendering.image[:, ::4, ::4]
    return {name: tensor.numpy() for name, tensor in found.items()}


def test_tabletop3d_gives_its_stored_outputs():
    found = capture_outputs("tabletop3d-toys")
    with np.load(STORED / "tabletop3d-toys.npz") as stored:
        for name in ("photos", "depth"):
            np.testing.assert_allclose(found[f"{name}_box"], stored[f"{name}_box"], atol=0.002)  # metres
            assert (found[f"{name}_label"] != stored[f"{name}_label"]).mean() < 0.002
            assert np.abs(found[f"{name}_image"] - stored[f"{name}_image"]).mean() < 0.004


@pytest.mark.parametrize("run", DATA)
def test_bundled_weights_give_their_stored_outputs(run, monkeypatch):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: False)  # They were stored from float32.
    found = outputs(run)
    with np.load(STORED / f"{run}.npz") as stored:
        assert found.keys() == stored.keys()
        for name, expected in stored.items():
            if name == "elbo":
                np.testing.assert_allclose(found[name], expected, rtol=2e-3)
                continue
            # Rounding differs between processors, and may tip a pixel on an outline to the other side.
            differs = ~np.isclose(found[name], expected, rtol=2e-3, atol=4e-3, equal_nan=True)
            assert differs.mean() <= (0.004 if expected.size > 900 else 0), name


if __name__ == "__main__":
    torch.cpu._is_avx512_bf16_supported = lambda: False
    for run in sys.argv[1:]:
        arrays = {
            name: a.astype(np.float16) if a.dtype.kind == "f" and a.size > 900 else a
            for name, a in (outputs if run in DATA else capture_outputs)(run).items()
        }
        np.savez_compressed(STORED / f"{run}.npz", **arrays)
