"""What every model, preset and variant must do. A new model's presets join by being in `MODELS`."""

import re
from dataclasses import asdict, replace

import pytest
import torch
from conftest import DEVICE, TINY, read_h5, same_weights, write_h5

import wholepart
from wholepart import Views
from wholepart.models import MODELS
from wholepart.models.rig import Rig

# tabletop3d learns only from procedural scenes, so tests/test_tabletop3d.py holds it to this contract.
FROM_IMAGES = {name: family for name, family in MODELS.items() if not family.model_class().learns_from_geometry}
EVERY_PRESET = [(name, preset, {}) for name, family in FROM_IMAGES.items() for preset in family.presets]
PRESETS = [case for case in EVERY_PRESET if case[1] != "paper-small"]  # test_welis.py has what that one adds.
WELIS_VARIANTS = [
    {"flows": 0},
    {"experts": "mean"},
    {"geco": False},
    {"prior_training": "joint"},
    {"prior": "none"},
    {"prior": "mlp"},
    {"prior": "joint-mlp"},
]
VARIANTS = [("welis", preset, settings) for preset in ("fast", "paper") for settings in WELIS_VARIANTS]
VARIANTS += [("welis3d", "fast", {"flows": 2, "iterations": 0, "global_latent": "map", "learns_floor": True})]
VARIANTS += [("gmioo", preset, {"textured": True}) for preset in ("fast", "paper")]

# The parameters and buffers that fine-tuning fits to its data whatever the learning rate, as docs/training.md says.
EX_POST_PRIORS = r"ex_post_.*|counts"
REFITTED = {
    "welis3d": (
        r"background\.(ground_height|has_patterns)|global_code\..*|proposer\.anchors\..*|renderer\.floor_height|grouping\.limits"
        r"|prior\.(count_logits|repulsion|anchor_logits|anchor_to_position|least_distance|bottom_range)"
        r"|prior\.\w+_head\.(modes|axes|centre|scale)"
    ),
    "welis": r"prior\.(modes|scale)",
    "gmioo": EX_POST_PRIORS + r"|networks\.(contrast|window_side)",
}


def name_of(case):
    return "-".join([*case[:2], *(f"{name}={value}" for name, value in case[2].items())])


@pytest.fixture(scope="module")
def views(clevr):
    """Not square, so that a swap of height and width shows."""
    whole = clevr[:4].select([0, 2, 5, 7])
    return Views(**whole.fields() | {"image": whole.image[:, :, 8:56:2, ::2], "intrinsics": [35, 35, 16, 12]})


@pytest.fixture(scope="module", params=PRESETS, ids=name_of)
def run(request, views, tmp_path_factory):
    name, preset, _ = request.param
    folder = tmp_path_factory.mktemp("run")
    wholepart.train(name, views, folder, preset=preset, steps=8, **TINY)
    return folder


@pytest.fixture
def model(run):
    return wholepart.load(run, DEVICE)


def taken(model, views):
    """As much of the views as the model takes."""
    return views.select([0]) if model.single_view else views


def several_views(model):
    if model.single_view:
        pytest.skip("it takes one image")


def untrained_model(case, views, resolution=16):
    name, preset, settings = case
    config = MODELS[name].preset(preset).changed({"resolution": resolution, **settings})
    return MODELS[name].model_class(config)(config, Rig.of(views.cameras, views.cameras)).to(DEVICE)


@pytest.mark.parametrize("case", EVERY_PRESET + VARIANTS, ids=name_of)
def test_every_parameter_gets_a_finite_non_zero_gradient(case, views):
    model = untrained_model(case, views)
    views, untrained = taken(model, views).to(DEVICE), {parameter: name for name, parameter in model.named_parameters()}
    for stage in model.stages():
        if stage.begin:
            with torch.no_grad():
                stage.begin(views)
        parameters = [parameter for module in stage.modules for parameter in module.parameters()]
        optimiser = torch.optim.Adam(parameters, 1e-3)
        for step in range(3):
            terms = stage.terms(views, 1000 + step, 0.9)
            model.zero_grad()
            (terms.loss + (0 if terms.kl is None else terms.kl)).backward()
            optimiser.step()
            for parameter in parameters:
                if parameter.grad is not None:
                    assert parameter.grad.isfinite().all()
                    if parameter.grad.any():
                        untrained.pop(parameter, None)
    assert not list(untrained.values())
    assert model.sample(2).render().image.isfinite().all()
    (likelihood,) = model.likelihood_scores(views).values()
    assert likelihood.isfinite().all()


@pytest.mark.parametrize("case", PRESETS, ids=name_of)
def test_an_image_two_pixels_high_is_taken(case, views):
    whole = views[:2].select([0, 2])
    strip = Views(**whole.fields() | {"image": whole.image[:, :, 11:13], "intrinsics": [35, 35, 16, 1]})
    model = untrained_model(case, strip, resolution=32)
    strip = taken(model, strip).to(DEVICE)
    for stage in model.stages():
        if stage.begin:
            with torch.no_grad():
                stage.begin(strip)
        assert stage.terms(strip, 1000, 0.9).loss.isfinite()
    assert model.infer(strip).render().image.shape == strip.image.shape


def test_shapes_and_meanings(model, views):
    scene = model.infer(taken(model, views.select([0, 2])))
    rendering, objects = scene.render(views.cameras), scene.presence.shape[1]
    assert rendering.image.shape == rendering.background.shape == (4, 4, 24, 32, 3)
    assert rendering.label.shape == rendering.owner.shape == (4, 4, 24, 32)
    assert rendering.amodal.shape == (4, 4, objects, 24, 32)
    assert rendering.appearance.shape == (4, 4, objects, 24, 32, 3)
    assert scene.latent.shape[:2] == (4, objects)
    assert scene.full.shape == scene.fit.error.shape == scene.fit.limit.shape == (4,)
    assert model.calibration is not None
    assert scene.fit.error.isfinite().all()
    assert scene.full[scene.present.all(1)].all()
    for values in (rendering.image, rendering.amodal, rendering.appearance, rendering.background, scene.presence):
        assert 0 <= values.min() <= values.max() <= 1
    assert not rendering.amodal.transpose(1, 2)[~scene.present].any()
    for labels, present in zip(rendering.label, scene.present, strict=True):
        assert present[labels[labels > 0] - 1].all()
    assert torch.equal(rendering.owner[rendering.label > 0], rendering.label[rendering.label > 0])


def test_a_scene_alone_is_the_same_as_in_a_batch(model, views):
    views = taken(model, views)
    alone, together = model.infer(views[2]), model.infer(views)[2]
    assert alone.batch_size is None
    torch.testing.assert_close(alone.render().image, together.render().image, atol=5e-3, rtol=0)


@pytest.mark.parametrize("order", [[2, 0, 3], [3, 2, 0]])
def test_the_order_of_views_does_not_matter(model, views, order):
    several_views(model)
    if model.sequential:
        pytest.skip("it takes one view after another")
    a, b = (model.infer(views.select(observed)) for observed in ([0, 2, 3], order))
    torch.testing.assert_close(a.latent, b.latent, atol=5e-3, rtol=0)


def test_padding_changes_nothing(model, views):
    several_views(model)
    fields = {name: tensor.clone() for name, tensor in views.fields().items()}
    fields["valid"][:, 1], fields["pose"][:, 1], fields["image"][:, 1] = False, torch.nan, torch.nan
    padded, plain = model.infer(Views(**fields)), model.infer(views.select([0, 2, 3]))
    torch.testing.assert_close(padded.latent, plain.latent, atol=2e-3 if DEVICE == "cpu" else 2e-2, rtol=0)
    assert padded.render().image.isfinite().all()


def test_inference_is_deterministic_in_any_mode_and_leaves_no_trace(model, views):
    views = taken(model, views)
    state, expected = torch.get_rng_state(), model.infer(views).latent
    with torch.inference_mode():
        torch.testing.assert_close(
            model.infer(views.map(torch.clone)).latent, expected, atol=1e-3 * (DEVICE != "cpu"), rtol=0
        )
    assert not torch.equal(model.infer(views, seed=1).latent, expected)
    assert not expected.is_inference()
    assert torch.equal(torch.get_rng_state(), state)
    assert all(parameter.grad is None for parameter in model.parameters())


def test_the_grad_mode_decides_whether_there_are_gradients_and_changes_no_value(model, views):
    views = taken(model, views.select([0, 2]))

    def outputs():
        scene = model(views)
        if scene.is_flat:  # A barely trained nem finds no object, and its background has no weights.
            scene = replace(scene, presence=torch.ones_like(scene.presence))
        return {"latent": scene.latent, "image": scene.render().image, **model.likelihood_scores(views)}

    with torch.no_grad():
        frozen = outputs()
    for name, value in outputs().items():
        assert not frozen[name].requires_grad
        torch.testing.assert_close(value, frozen[name], rtol=1e-4, atol=1e-4 if DEVICE == "cpu" else 1e-2)
        gradients = torch.autograd.grad(value.square().sum(), model.parameters(), retain_graph=True, allow_unused=True)
        gradient = torch.cat([gradient.flatten() for gradient in gradients if gradient is not None])
        assert gradient.isfinite().all(), name
        assert gradient.any(), name


def test_a_scene_from_infer_is_not_changed_by_further_training(model, views):
    views = taken(model, views[:1].select([0, 2]))
    scene = model.infer(views)
    before = scene.render().image
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.add_(0.05 * torch.randn_like(parameter))
    assert torch.equal(scene.render().image, before)
    assert not torch.equal(model.infer(views).latent, scene.latent)
    torch.testing.assert_close(model.infer(views).render().image, model(views).render().image, atol=1e-2, rtol=0)


def test_other_image_sizes(model, views):
    views = taken(model, views)
    large = Views(
        **views.fields()
        | {"image": views.image.repeat_interleave(2, 2).repeat_interleave(2, 3), "intrinsics": [70, 70, 32, 24]}
    )
    scene = model.infer(large)
    torch.testing.assert_close(scene.latent, model.infer(views).latent, atol=5e-3, rtol=0)
    assert scene.render().image.shape == (4, views.num_views, 48, 64, 3)


def test_sampling(model):
    a, b, c = (model.sample(3, seed=seed).render().image for seed in (1, 1, 2))
    assert a.shape == (3, 1 if model.single_view else 4, 24, 32, 3)
    assert torch.equal(a, b)
    assert not torch.equal(a, c)


def test_fine_tuning_at_a_tiny_rate_changes_only_what_is_fitted_to_the_data(run, views, tmp_path):
    first = wholepart.load(run)
    # With another seed, a tensor that was not taken over would start at other values.
    again = wholepart.train(first.name, views, tmp_path, init=run, steps=3, lr=1e-8, seed=1, quiet=True)
    assert same_weights(again, wholepart.load(tmp_path))
    assert asdict(again.config) == asdict(first.config) | {"lr": 1e-8}
    before = first.state_dict()
    changed = {
        name
        for name, tensor in again.state_dict().items()
        if (tensor.float() - before[name].float()).abs().max() > 1e-6
    }
    assert not {name for name in changed if not re.fullmatch(REFITTED.get(first.name, EX_POST_PRIORS), name)}


def test_a_prediction_file_follows_the_layout(model, arrays, data, tmp_path):
    cropped = {name: arrays[name] for name in ("pose", "intrinsics", "viewpoint")} | {
        "image": arrays["image"][:, :, :12]
    }
    wholepart.predict(model, write_h5(data, cropped), tmp_path / "out.h5", observe=[0, 2], posterior_samples=2)
    assert len(wholepart.read(tmp_path / "out.h5")) == 6
    found = read_h5(tmp_path / "out.h5")
    assert found.keys() >= {"image", "label", "owner", "amodal", "count", "presence", "latent", "uncertainty", "pose"}
    amodal = found["amodal"][:, :1] if model.single_view else found["amodal"]
    assert (found["count"] == amodal.any((1, 3, 4)).sum(1)).all()
    assert found["uncertainty"].min() >= 0
    assert found["uncertainty"].max() > 0 or (model.name == "nem" and not found["count"].any())
