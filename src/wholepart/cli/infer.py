"""``wholepart infer``."""

from pathlib import Path

from wholepart.cli.common import (
    SCENE_SUFFIXES,
    Data,
    First,
    Force,
    Iterations,
    NoDepth,
    Observe,
    Region,
    Run,
    Size,
    Slots,
    Support,
    load_model,
    number_list,
    parse,
    read_data,
)
from wholepart.files import ResultFile

SUFFIXES = (*SCENE_SUFFIXES, ".png", ".gif")


def infer(
    run: Run,
    data: Data,
    /,
    out: Path,
    observe: Observe = None,
    first: First = None,
    size: Size = None,
    slots: Slots = None,
    iterations: Iterations = None,
    no_depth: NoDepth = False,
    support: Support = None,
    region: Region = None,
    posterior_samples: int = 4,
    force: Force = False,
) -> None:
    """Predict every view of each scene, with masks, from the observed views.

    Args:
        out: FILE.h5 for a scene file, or for the first scenes FILE.png (a picture) or FILE.gif (a turntable).
        posterior_samples: Samples behind the 'uncertainty' field; 0 leaves it out, which is faster.
    """
    from wholepart.evaluation.findings import Findings
    from wholepart.evaluation.predict import observed_views, predict, read_first
    from wholepart.sheets import save_sheets
    from wholepart.visualise.pictures import prediction_sheet
    from wholepart.visualise.turntable import save_turntable

    scenes = read_data(data, size, first)
    target = ResultFile(out, "infer", force=force, inputs=scenes.source_paths(), suffixes=SUFFIXES)
    model = load_model(run, slots=slots, iterations=iterations, no_depth=no_depth, support=support, region=region)
    observed = observed_views(scenes, number_list(observe))
    if target.suffix in (".png", ".gif"):
        shown, seen = read_first(model, scenes, observed)
        findings = Findings(model, scenes)
        found = findings.infer(shown.select(seen), range(len(shown)))
        if target.suffix == ".png":
            save_sheets(target, prediction_sheet(model, shown, seen, found))
        else:
            save_turntable(target, model, found)
        findings.warn()
    else:
        predict(model, scenes, out, observe=observed, posterior_samples=posterior_samples, force=force)
    print(f"wrote {out}")


def main(words: list[str]) -> None:
    parse(infer, "infer", words)
