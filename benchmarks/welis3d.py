"""welis3d's scores after training, against its targets.

python benchmarks/welis3d.py ROW DATA RUN [FLAG ...]

DATA has the splits train and test. A RUN that is finished is only scored.
"""

import sys
from dataclasses import dataclass

from timing import command, finish, show

import wholepart

SCORES = "rmse", "miou", "object_iou", "amodal_iou", "fg_ari", "count"
MEMORY = 3.0  # GB
FLOOR_TOLERANCE = 5.0  # mm
REGENERATED = 0.9  # the share of scenes whose global latent gives their count again


@dataclass(frozen=True)
class Row:
    minutes: float
    targets: dict[str, float]
    observed: tuple[int, ...] = (0, 3, 6)
    floor: float | None = None
    """Its true height, in metres."""


ROWS = {
    "lab": Row(10, {"object_iou": 0.82, "count": 0.8}, (0, 1, 2), 0.75),
    "lab-cloths": Row(10, {"object_iou": 0.75, "count": 0.7}, (0, 1, 2), 0.75),
    "jaco": Row(10, {"miou": 0.88, "count": 0.9}, floor=0.0),
    "clevr-mv-quick": Row(0.5, {"miou": 0.9}),
    "clevr-mv": Row(60, {"rmse": 0.031, "miou": 0.945, "fg_ari": 0.97}),
    "clevr-aug": Row(60, {"rmse": 0.037, "miou": 0.9, "fg_ari": 0.925}),
}


def measure(name: str, data: str, run: str, *flags: str) -> None:
    row = ROWS[name]
    words = f"train welis3d {data} --out {run} --minutes {row.minutes} --resume --quiet {' '.join(flags)}"
    show(f"{name}: memory to train", command(words, "."), "GB", MEMORY)

    model = wholepart.load(run)
    test = wholepart.read(data, split="test")
    report = wholepart.evaluate(model, test, observe=row.observed, elbo=False)
    for score in filter(report.means.__contains__, SCORES):
        limit, least = (row.targets.get(score), None) if score == "rmse" else (None, row.targets.get(score))
        show(f"{name}: {score}", report[score], f"+- {report.standard_errors[score]:.2g}", limit, least=least)

    scenes = model.infer(test[:100].select(row.observed))
    is_same = model.generate(scenes.global_latent).count == scenes.count
    show(f"{name}: counts that the global latent gives again", float(is_same.float().mean()), "", least=REGENERATED)
    if row.floor is not None:
        floor = model.frame.to_world(model.renderer.floor_height * scenes.presence.new_tensor([0, 0, 1]))[2]
        show(f"{name}: error of the floor's height", 1000 * abs(float(floor) - row.floor), "mm", FLOOR_TOLERANCE)


if __name__ == "__main__":
    measure(*sys.argv[1:])
    finish()
