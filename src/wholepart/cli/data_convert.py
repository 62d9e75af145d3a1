"""``wholepart data convert``."""

from pathlib import Path

from wholepart.cli.common import SCENE_SUFFIXES, Data, Force, Size, parse, protect_input, read_data
from wholepart.files import check_target


def convert(data: Data, /, out: Path, size: Size = None, force: Force = False) -> None:
    """Write a data set as a scene file, with its world, size and pixels as they are.

    Args:
        out: FILE.h5.
    """
    protect_input(data, out)
    check_target(out, force=force, suffixes=SCENE_SUFFIXES)

    from wholepart.data.scene_file import write_set

    scenes = read_data(data, size)
    write_set(out, scenes)
    print(f"wrote {len(scenes)} scenes to {out}")


def main(words: list[str]) -> None:
    parse(convert, "data convert", words)
