"""``wholepart infer``."""

from pathlib import Path

from wholepart.cli.common import (
    SCENE_SUFFIXES,
    Data,
    Force,
    Iterations,
    Observe,
    Run,
    Slots,
    is_picture,
    load_model,
    number_list,
    parse,
    protect_input,
)
from wholepart.files import check_target


def infer(
    run: Run,
    data: Data,
    /,
    out: Path,
    observe: Observe = None,
    slots: Slots = None,
    iterations: Iterations = None,
    posterior_samples: int = 4,
    force: Force = False,
) -> None:
    """Predict every view of each scene, with masks, from the observed views.

    Args:
        out: FILE.h5 for a scene file, or FILE.png for a picture of the first scenes.
        posterior_samples: Draws behind the 'uncertainty' field; 0 leaves it out, which is faster.
    """
    protect_input(data, out)
    check_target(out, force=force, suffixes=(*SCENE_SUFFIXES, ".png"))

    from wholepart.data.sources import read
    from wholepart.evaluation.pictures import MAX_ROWS, prediction_sheet, save_sheets
    from wholepart.evaluation.predict import observed_views, predict

    model, scenes = load_model(run, slots=slots, iterations=iterations), read(data)
    observed = observed_views(scenes, number_list(observe))
    if is_picture(out):
        save_sheets(out, prediction_sheet(model, scenes[:MAX_ROWS], observed))
    else:
        predict(model, scenes, out, observe=observed, posterior_samples=posterior_samples, force=force)
    print(f"wrote {out}")


def main(words: list[str]) -> None:
    parse(infer, "infer", words)
