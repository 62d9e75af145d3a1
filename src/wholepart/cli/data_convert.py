"""``wholepart data convert``."""

from pathlib import Path

from wholepart.cli.common import SCENE_SUFFIXES, Data, Force, Size, parse, read_data
from wholepart.errors import amount
from wholepart.files import ResultFile


def convert(data: Data, /, out: Path, size: Size = None, force: Force = False) -> None:
    """Write a data set as a scene file, with its world, size and pixels as they are.

    Args:
        out: FILE.h5.
    """
    from wholepart.data.scene_file import write_set

    scenes = read_data(data, size)
    target = ResultFile(out, "data convert", force=force, inputs=scenes.source_paths(), suffixes=SCENE_SUFFIXES)
    write_set(target, scenes)
    print(f"wrote {amount(len(scenes), 'scene')} to {out}")


def main(words: list[str]) -> None:
    parse(convert, "data convert", words)
