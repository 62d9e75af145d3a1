"""How well the bundled gmioo counts under Gaussian pixel noise, which is clipped: python benchmarks/noise.py"""

import warnings

import torch
from timing import finish, show

import wholepart

SCENES = 2000
DEVIATIONS = (0, 0.05, 0.1, 0.3)
TARGETS = {0.1: 94}

if __name__ == "__main__":
    warnings.simplefilter("ignore", UserWarning)
    for name in ("rgb3-mnist", "rgb3-shapes"):
        model = wholepart.load(f"gmioo-{name}")
        scenes = wholepart.read(name)
        image = scenes.views(range(SCENES)).image
        truth = torch.from_numpy(scenes.arrays(range(SCENES), ["count"])["count"])
        noise = torch.randn(image.shape, generator=torch.Generator().manual_seed(0))
        for deviation in DEVIATIONS:
            found = [model.infer(wholepart.Views(some)) for some in (image + deviation * noise).clamp(0, 1).split(200)]
            is_right = torch.cat([one.count for one in found]) == truth
            fits = torch.cat([one.fit.ok for one in found])
            title = f"{name}, noise of {deviation}: {fits.float().mean():.0%} pass the check of the fit; counted"
            show(title, 100 * float(is_right.float().mean()), "%", least=TARGETS.get(deviation))
    finish()
