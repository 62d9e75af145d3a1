"""``wholepart sample``."""

from pathlib import Path

from wholepart.cli.common import SCENE_SUFFIXES, Force, Run, load_model, parse
from wholepart.errors import InputError
from wholepart.files import ResultFile

MAX_PICTURED = {".png": 256, ".gif": 16}


def sample(run: Run, /, out: Path, count: int = 8, seed: int = 0, force: Force = False) -> None:
    """Sample new scenes, and render them from cameras remembered from training.

    Args:
        out: FILE.h5 for a scene file, FILE.png for a picture, or FILE.gif for a turntable.
        count: How many scenes.
        seed: The same seed gives the same scenes.
    """
    target = ResultFile(out, "sample", force=force, suffixes=(*SCENE_SUFFIXES, ".png", ".gif"))
    suffix = target.suffix
    if count > MAX_PICTURED.get(suffix, count):
        raise InputError(
            f"a {suffix} file holds at most {MAX_PICTURED[suffix]} scenes; lower --count, or write FILE.h5"
        )

    from wholepart.evaluation.samples import sampled_batches, write_samples
    from wholepart.sheets import save_sheets

    model = load_model(run)
    if suffix == ".gif":
        from wholepart.visualise.turntable import save_turntable

        save_turntable(target, model, next(sampled_batches(model, count, seed)))
    elif suffix == ".png":
        from wholepart.visualise.pictures import sample_sheet

        save_sheets(target, *map(sample_sheet, sampled_batches(model, count, seed)))
    else:
        write_samples(model, count, seed, target)
    print(f"wrote {out}")


def main(words: list[str]) -> None:
    parse(sample, "sample", words)
