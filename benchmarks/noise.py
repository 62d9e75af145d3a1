"""How well the bundled gmioo counts in noisy images and in JPEGs: python benchmarks/noise.py

The noise is Gaussian, and clipped. The JPEGs have chroma at half their resolution, as Pillow writes them by default.
"""

import io
import warnings

import numpy as np
import torch
from PIL import Image
from timing import finish, show

import wholepart

SCENES = 2000
DEVIATIONS = (0, 0.05, 0.1, 0.3)
QUALITIES = (90, 75)
TARGETS = {"noise of 0.1": 94}


def through_jpeg(image: torch.Tensor, quality: int) -> torch.Tensor:
    """Of one view (1, H, W, 3)."""
    file = io.BytesIO()
    Image.fromarray((255 * image[0]).round().byte().numpy()).save(file, "JPEG", quality=quality)
    return torch.tensor(np.asarray(Image.open(file)))[None] / 255


if __name__ == "__main__":
    warnings.simplefilter("ignore", UserWarning)
    for name in ("rgb3-mnist", "rgb3-shapes"):
        model = wholepart.load(f"gmioo-{name}")
        scenes = wholepart.read(name)
        image = scenes.views(range(SCENES)).image
        truth = torch.from_numpy(scenes.arrays(range(SCENES), ["count"])["count"])
        noise = torch.randn(image.shape, generator=torch.Generator().manual_seed(0))
        spoiled = {f"noise of {deviation}": (image + deviation * noise).clamp(0, 1) for deviation in DEVIATIONS}
        for quality in QUALITIES:
            spoiled[f"JPEG of quality {quality}"] = torch.stack([through_jpeg(one, quality) for one in image])
        for fault, images in spoiled.items():
            found = [model.infer(wholepart.Views(some)) for some in images.split(200)]
            is_right = torch.cat([one.count for one in found]) == truth
            fits = torch.cat([one.fit.ok for one in found])
            title = f"{name}, {fault}: {fits.float().mean():.0%} pass the check of the fit; counted"
            show(title, 100 * float(is_right.float().mean()), "%", least=TARGETS.get(fault))
    finish()
