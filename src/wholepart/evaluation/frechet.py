"""Fréchet distances between two sets of images, in the features of a pretrained network."""

from collections.abc import Callable
from functools import cache
from importlib.util import find_spec
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from wholepart.errors import InputError
from wholepart.tensors import Array, as_tensor

Network = Literal["dinov2", "inception"]
TITLES = {"dinov2": "Fréchet distance under DINOv2-small at 112 pixels", "inception": "FID"}
PACKAGES = {"dinov2": ("transformers", "transformers"), "inception": ("torch_fidelity", "torch-fidelity")}
DINO = "facebook/dinov2-small"
DINO_SIDE = 112
BATCH = 32
IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_SPREAD = (0.229, 0.224, 0.225)


def frechet_distance(a: Array, b: Array, network: Network = "dinov2") -> float:
    """Between images (N, H, W, 3) and (M, H, W, 3), as uint8 or as floats in [0, 1]. With ``"inception"`` it is FID."""
    return between(features(a, network), features(b, network))


def between(a: np.ndarray, b: np.ndarray) -> float:
    """The squared Wasserstein distance between the Gaussians fitted to features (N, D) and (M, D)."""
    if min(len(a), len(b)) < 2:
        raise InputError("a Fréchet distance needs at least two images on each side")
    # With covariances R'R and S'S, the trace of the root of their product is the sum of the singular values of RS'.
    r, s = (np.asarray(np.linalg.qr((x - x.mean(0)) / (len(x) - 1) ** 0.5, mode="r")) for x in (a, b))
    spread = np.square(r).sum() + np.square(s).sum() - 2 * np.linalg.svd(r @ s.T, compute_uv=False).sum()
    return max(0.0, float(np.square(a.mean(0) - b.mean(0)).sum() + spread))


def features(images: Array, network: Network = "dinov2") -> np.ndarray:
    """(N, D), in float64. Images are rounded to 8 bits first, as the real ones were."""
    pixels = as_tensor("images", images)
    if pixels.ndim != 4 or pixels.shape[3] != 3 or not pixels.numel():
        raise InputError(f"images have shape {tuple(pixels.shape)}; expected (N, H, W, 3)")
    if pixels.dtype != torch.uint8:
        if not (pixels.is_floating_point() and 0 <= pixels.min() <= pixels.max() <= 1):
            raise InputError("images must be uint8, or floats from 0 to 1")
        pixels = (255 * pixels).round().byte()
    device = "cuda" if torch.cuda.is_available() else "cpu"
    extract = _extractor(network, device)
    with torch.inference_mode():
        return (
            torch.cat([extract(part.to(device)).cpu() for part in pixels.movedim(3, 1).split(BATCH)]).double().numpy()
        )


def check_installed(network: Network) -> None:
    if network not in PACKAGES:
        raise InputError(f"there is no network {network!r}; choose from {', '.join(PACKAGES)}")
    if not find_spec(PACKAGES[network][0]):
        raise InputError(f"the {network} features need a package; install it with: pip install {PACKAGES[network][1]}")


@cache
def _extractor(network: Network, device: str) -> Callable[[Tensor], Tensor]:
    """Takes uint8 images (N, 3, H, W). The weights are fetched on first use."""
    check_installed(network)
    try:
        return _dinov2(device) if network == "dinov2" else _inception(device)
    except OSError as error:
        raise InputError(f"cannot fetch the weights of {network} ({error}); they need the internet once") from error


def _dinov2(device: str) -> Callable[[Tensor], Tensor]:
    from transformers import AutoModel

    model = AutoModel.from_pretrained(DINO, use_safetensors=True).to(device).eval()
    mean, spread = 255 * torch.tensor([IMAGENET_MEAN, IMAGENET_SPREAD], device=device)[..., None, None]

    def extract(images: Tensor) -> Tensor:
        large = torch.nn.functional.interpolate(images.float(), DINO_SIDE, mode="bicubic", antialias=True)
        return model((large.clamp(0, 255) - mean) / spread).pooler_output

    return extract


def _inception(device: str) -> Callable[[Tensor], Tensor]:
    from torch_fidelity.feature_extractor_inceptionv3 import FeatureExtractorInceptionV3

    model = FeatureExtractorInceptionV3("inception-v3-compat", ["2048"]).to(device).eval()
    return lambda images: model(images.contiguous())[0]
