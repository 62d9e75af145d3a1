"""The global latent that holds a whole scene."""

import numpy as np
import pytest
import torch

import wholepart
from wholepart import InputError
from wholepart.models.welis3d.global_code import GlobalCode
from wholepart.models.welis3d.latents import LATENT_SIZE


@pytest.fixture(scope="module")
def model():
    return wholepart.load("welis3d-clevr-mv")


def test_a_code_gives_back_its_parts_in_any_order_and_noise_gives_the_priors_counts():
    code, counts = GlobalCode(4), torch.tensor([0.1, 0, 0.6, 0.3])
    logits = (counts + 1e-6).log()
    latent, scene_latent = 3 * torch.randn(100, 5, LATENT_SIZE) + 1, torch.randn(100, 4) + 7
    present = torch.rand(100, 5) < 0.5
    code.init_from_data(latent[present], scene_latent)

    encoded = code.encode(latent, present, scene_latent, logits)
    assert encoded.shape == (100, code.size(5))
    torch.testing.assert_close(code.encode(latent.flip(1), present.flip(1), scene_latent, logits), encoded)
    np.testing.assert_allclose(encoded[:, :4].T.cov(), np.eye(4), atol=0.01)
    parts, growth, decoded_scene = code.decode(encoded, logits)
    assert torch.equal(growth.sum(1), present.sum(1).float())
    torch.testing.assert_close(decoded_scene, scene_latent)
    sums = [(values * mask[..., None]).sum(1) for values, mask in ((parts, growth), (latent, present))]
    torch.testing.assert_close(*sums, atol=1e-3, rtol=0)

    found = (code.decode(torch.randn(4000, code.size(5)), logits)[1] > 0).sum(1).bincount(minlength=6) / 4000
    np.testing.assert_allclose(found, [*counts, 0, 0], atol=0.025)


def test_generating_from_a_scenes_global_latent_gives_it_back(model, clevr):
    for scenes, error in ((model.infer(clevr[:16].select([0, 3, 6])), 0.025), (model.sample(16, seed=0), 0.005)):
        again, camera = model.generate(scenes.global_latent), clevr[0].cameras.select([1])
        assert torch.equal(again.count, scenes.count)
        assert (again.render(camera).image - scenes.render(camera).image).square().mean().sqrt() < error
    with pytest.raises(InputError, match=r"expected \(S, 337\)"):
        model.generate(torch.zeros(1, 336))
    with pytest.raises(InputError, match="not finite"):
        model.generate(torch.full((1, 337), torch.nan))
    assert model.generate(scenes[0].global_latent).count == scenes[0].count
    few = model.adjust(slots=3).sample(4, seed=0)
    assert torch.equal(model.generate(few.global_latent).count, few.count)
    roomy = model.adjust(slots=11)
    assert roomy.sample(seed=0).global_latent.shape[1:] == roomy.infer(clevr[0]).global_latent.shape


def test_blends_of_two_global_latents_lead_from_one_scene_to_the_other_without_a_jump(model, clevr):
    scenes = model.infer(clevr[:8].select([0, 3, 6]))
    ends = scenes[[int(scenes.count.argmin()), int(scenes.count.argmax())]]
    between = model.generate(torch.lerp(*ends.global_latent, torch.linspace(0, 1, 81)[:, None]))
    assert between.count[[0, -1]].tolist() == ends.count.tolist()
    image = between.render(clevr[0].cameras.select([1]).resized(32, 32), layers=False).image.flatten(1)
    assert image.diff(dim=0).norm(dim=1).max() < 0.2 * (image[0] - image[-1]).norm()


def test_noise_gives_scenes_whose_objects_keep_apart(model):
    scenes = model.generate(torch.randn(100, 337))
    position = scenes.position
    apart = (position[:, :, None] - position[:, None]).norm(dim=-1).nan_to_num(9) + 9 * torch.eye(8)
    assert (apart.amin((1, 2)) < 0.9).float().mean() < 0.1
    assert 3.8 < scenes.count.float().mean() < 5.2
