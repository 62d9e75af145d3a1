"""``wholepart data show``."""

from pathlib import Path

from wholepart.cli.common import Data, Force, parse
from wholepart.files import check_target


def show(data: Data, /, out: Path | None = None, force: Force = False) -> None:
    """Say what a data set holds, and draw some of it.

    Args:
        out: FILE.png for a picture of the first scenes.
    """
    if out is not None:
        check_target(out, force=force, suffixes=(".png",))

    from wholepart.data.sources import read
    from wholepart.evaluation.pictures import MAX_ROWS, data_sheet, save_sheets

    scenes = read(data)
    print(f"{scenes.name}: {len(scenes)} scenes of {scenes.num_views} views, {scenes.size[1]}x{scenes.size[0]} pixels")
    for name, field in scenes.fields.items():
        print(f"  {name:<15}{field.dtype!s:<9}{field.shape}")
    if out is not None:
        save_sheets(out, data_sheet(scenes.arrays(range(len(scenes))[:MAX_ROWS], ("image", "label"))))
        print(f"wrote {out}")


def main(words: list[str]) -> None:
    parse(show, "data show", words)
