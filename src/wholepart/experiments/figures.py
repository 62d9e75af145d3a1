"""The experiments of WeLIS and MulMON whose result is a picture: one for each set, with a sheet for each model."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import groupby

import torch
from PIL import Image
from torch import Tensor

from wholepart.evaluation.uncertainty import uncertainty as variance
from wholepart.experiments.plan import THREE, Plan, Run, slug
from wholepart.models.mulmon.paper import MulMON
from wholepart.models.welis.paper import WeLIS
from wholepart.scene import Scene
from wholepart.sheets import captioned, save_sheets, sheet
from wholepart.visualise.pictures import prediction_sheet, sample_sheet

ROWS = 4  # scenes in a figure
NEIGHBOURHOOD = 0.3  # the standard deviation of Figure 6's perturbation of the global latent
POSTERIOR_SAMPLES = 20  # for a map of uncertainty, as in MulMON's code
DIMENSIONS = 16  # of a latent that are traversed, at most


@dataclass(frozen=True)
class Figure:
    name: str
    draw: Callable[[Run], Iterator[Image.Image]]
    about: str
    models: tuple[str, ...] = THREE

    def __call__(self, plan: Plan) -> str:
        """Draws the first seed of each model."""
        lines = [self.about + "\n"]
        for data, runs in groupby((seeds[0] for seeds in plan.grid(self.models)), lambda run: run.data):
            if sheets := [captioned(run.name, part) for run in runs for part in self.draw(run)]:
                target = plan.output(f"{self.name}-{slug(data)}.png")
                save_sheets(target, *sheets)
                lines.append(f"![{target.path.stem}]({target.path.name})\n")
        return "\n".join(lines)


def new_views(run: Run) -> Iterator[Image.Image]:
    yield prediction_sheet(run.model, run.test[:ROWS], run.observed(3))


def samples(run: Run) -> Iterator[Image.Image]:
    model = run.model
    scenes = model.sample(12, seed=0)
    yield sample_sheet(scenes[:ROWS])
    panels = {"sampled scenes": _glance(scenes)}
    if isinstance(model, WeLIS):
        assert scenes.global_latent is not None
        panels["the same z^g, without the Structured Prior"] = _glance(
            model.generate(scenes.global_latent, structured=False, seed=0)
        )
    if isinstance(model, MulMON):
        panels["slots from N(0, I)"] = _glance(model.sample_standard(len(scenes), seed=0))
    yield sheet({caption: images.unflatten(0, (2, -1)) for caption, images in panels.items()})


def global_latent(run: Run) -> Iterator[Image.Image]:
    """Along a row only the global latent changes: all other noise is the same. Its length stays that of N(0, I)."""
    if (latent := run.model.sample(ROWS, seed=0).global_latent) is None:
        return
    noise = torch.randn(ROWS, 5, latent.shape[1], generator=torch.Generator().manual_seed(1)).to(latent.device)
    near = torch.cat(
        [latent[:, None], (latent[:, None] + NEIGHBOURHOOD * noise[:, 1:]) / math.hypot(1, NEIGHBOURHOOD)], 1
    )
    angle = torch.linspace(0, math.pi / 2, 8, device=latent.device)[:, None]
    panels = {
        "z^g, and four near it": near,
        "towards another z^g": angle.cos() * latent[:, None] + angle.sin() * noise[:, :1],
    }

    def pictures(rows: Tensor) -> Tensor:
        images = [_glance(run.model.generate(code[None], seed=seed)) for seed, row in enumerate(rows) for code in row]
        return torch.cat(images).unflatten(0, rows.shape[:2])

    yield sheet({caption: pictures(rows) for caption, rows in panels.items()})


def uncertainty(run: Run) -> Iterator[Image.Image]:
    from matplotlib import colormaps

    views = run.test[:ROWS]
    query = [run.test.num_views - 1]
    panels = {"truth (unseen)": views.image[:, query]}
    for count in (1, 2, 5):
        seen = views.select(run.observed(count))
        cameras = views.cameras.select(query)
        spread = variance([run.model.infer(seen, seed=seed) for seed in range(POSTERIOR_SAMPLES)], cameras).cpu()
        heat = torch.from_numpy(colormaps["hot"]((((spread + 1e-6).log10() + 6) / 4).numpy())[..., :3]).float()
        panels[f"from {seen.num_views}: mean, variance"] = torch.cat(
            [run.model.infer(seen).render(cameras).image.cpu(), heat], 1
        )
    yield sheet(panels)


def traversals(run: Run) -> Iterator[Image.Image]:
    views = run.test[0]
    scene = run.model.infer(views.select(run.observed(3)))
    camera = views.cameras.select([views.num_views - 1])
    largest = int(scene.render(camera).amodal.sum((0, 2, 3)).argmax())
    count = min(DIMENSIONS, scene.latent.shape[1])
    shifts = torch.arange(-4.0, 5)[:, None, None] * torch.eye(count, scene.latent.shape[1])
    copies = scene.batched()[[0] * (len(shifts) * count)]
    latent = copies.latent.clone()
    latent[:, largest] += shifts.flatten(0, 1).to(latent.device)
    images = copies.recoded(latent).render(camera).image[:, 0].unflatten(0, shifts.shape[:2])
    yield sheet({f"dimensions 0 to {count - 1}, changed by -4 (top) to 4": images}, 64)


def _glance(scenes: Scene) -> Tensor:
    return scenes.render(scenes.cameras.select([0])).image[:, 0]
