"""tabletop3d's scores and times, against its targets.

python benchmarks/tabletop3d.py scores DATA [ROW ...]    # 10 views with depth and masks, as `household` has
python benchmarks/tabletop3d.py speed DATA
"""

import statistics
import sys
from dataclasses import dataclass
from functools import partial

from timing import SLOWDOWN, finish, seconds, show

import wholepart

FIVE = [0, 2, 4, 6, 8]
THREE = [0, 3, 6]
SCORES = "object_iou", "fg_ari", "count", "object_psnr", "amodal_iou", "centre_error", "depth_error"
TIMED_SCENES = 15
REFINED_SECONDS = 2.0
UNREFINED_SECONDS = 0.5


@dataclass(frozen=True)
class Row:
    observed: list[int]
    use_depth: bool
    targets: tuple[float, ...]
    """The least values of the first few `SCORES`."""
    scored: list[int] | None = None


ROWS = {
    "5-photos": Row(FIVE, False, (0.87, 0.92, 0.7, 24.5, 0.85)),
    "3-photos": Row(THREE, False, (0.82, 0.88, 0.6, 21.5)),
    "3-with-depth": Row(THREE, True, (0.9, 0.95, 0.8, 23)),
    "1-with-depth": Row([0], True, (0.9, 0.95), [0]),
}
OTHER_SETS = {"lab": Row([0, 1, 2], False, (0.8,)), "clevr-aug": Row(FIVE, False, (0.78,))}


def scores(data: str, *names: str) -> None:
    for name in names or ROWS:
        row = (ROWS | OTHER_SETS)[name]
        model = wholepart.load("tabletop3d-toys").adjust(use_depth=row.use_depth)
        report = wholepart.evaluate(model, data, observe=row.observed, views=row.scored)
        show(f"{name}: scenes that fail their fit", len(report.misfits), f"of {len(report.per_scene)}")
        targets = dict(zip(SCORES, row.targets, strict=False))
        for score in filter(report.means.__contains__, SCORES):
            show(f"{name}: {score}", report[score], f"+- {report.standard_errors[score]:.2g}", least=targets.get(score))


def seconds_for_a_scene(data: str, **settings: object) -> float:
    """The median time to infer a scene from five views, and to render one more."""
    model = wholepart.load("tabletop3d-toys").adjust(**settings)

    def job(views: wholepart.Views) -> None:
        model.infer(views.select(FIVE)).render(views.cameras.select([1]))

    return statistics.median(seconds(partial(job, views)) for views in wholepart.read(data)[:TIMED_SCENES])


def speed(data: str) -> None:
    for use_depth, name in ((False, "5 photos"), (True, "5 with depth")):
        timed = partial(seconds_for_a_scene, data, use_depth=use_depth)
        show(f"{name}: infer and render one", timed(), "s", REFINED_SECONDS * SLOWDOWN)
        show(f"{name}: the same without refinement", timed(iterations=0), "s", UNREFINED_SECONDS * SLOWDOWN)


if __name__ == "__main__":
    {"scores": scores, "speed": speed}[sys.argv[1]](*sys.argv[2:])
    finish()
