"""``wholepart sample``."""

from pathlib import Path

from wholepart.cli.common import SCENE_SUFFIXES, Force, Run, is_picture, load_model, parse
from wholepart.errors import InputError
from wholepart.files import check_target

MAX_PICTURED = 256


def sample(run: Run, /, out: Path, count: int = 8, seed: int = 0, force: Force = False) -> None:
    """Invent scenes, and render them from cameras remembered from training.

    Args:
        out: FILE.h5 for a scene file, or FILE.png for a picture.
        count: How many scenes.
        seed: The same seed gives the same scenes.
    """
    check_target(out, force=force, suffixes=(*SCENE_SUFFIXES, ".png"))
    if is_picture(out) and count > MAX_PICTURED:
        raise InputError(f"a picture holds at most {MAX_PICTURED} scenes; lower --count, or write FILE.h5")

    from wholepart.evaluation.pictures import sample_sheet, save_sheets
    from wholepart.evaluation.predict import invent, write_samples

    model = load_model(run)
    if is_picture(out):
        save_sheets(out, *map(sample_sheet, invent(model, count, seed)))
    else:
        write_samples(model, count, seed, out)
    print(f"wrote {out}")


def main(words: list[str]) -> None:
    parse(sample, "sample", words)
