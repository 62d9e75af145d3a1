"""``wholepart data convert``."""

from pathlib import Path

from wholepart.cli.common import SCENE_SUFFIXES, Data, Force, parse, protect_input
from wholepart.files import check_target


def convert(data: Data, /, out: Path, force: Force = False) -> None:
    """Write a data set as a scene file, with its world, size and pixels as they are.

    Args:
        out: FILE.h5.
    """
    protect_input(data, out)
    check_target(out, force=force, suffixes=SCENE_SUFFIXES)

    from wholepart.data.scene_file import write_scene_file
    from wholepart.data.sources import read

    scenes = read(data)
    write_scene_file(out, map(scenes.arrays, scenes.batches()), len(scenes))
    print(f"wrote {len(scenes)} scenes to {out}")


def main(words: list[str]) -> None:
    parse(convert, "data convert", words)
