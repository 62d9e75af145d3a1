"""``wholepart data show``."""

import warnings
from pathlib import Path

from wholepart.cli.common import Data, Force, parse
from wholepart.errors import DataWarning
from wholepart.files import ResultFile


def show(data: Data, /, out: Path | None = None, force: Force = False) -> None:
    """Say what was understood of a data set, check its cameras, and draw some of it.

    Args:
        out: FILE.png for a contact sheet of the first scenes, and a plot of the cameras.
    """
    from wholepart.data.sources import read
    from wholepart.sheets import save_sheets
    from wholepart.visualise.inspection import camera_plot, convention_fault, summary
    from wholepart.visualise.pictures import data_sheet

    scenes = read(data)
    target = out and ResultFile(out, "data show", force=force, inputs=scenes.source_paths(), suffixes=(".png",))
    print(*summary(scenes), sep="\n", flush=True)
    if fault := convention_fault(scenes):
        warnings.warn(fault, DataWarning, stacklevel=1)
    if target is None:
        print("add --out FILE.png for a contact sheet and a plot of the cameras")
    else:
        save_sheets(target, data_sheet(scenes), *filter(None, [camera_plot(scenes)]))
        print(f"wrote {out}")


def main(words: list[str]) -> None:
    parse(show, "data show", words)
