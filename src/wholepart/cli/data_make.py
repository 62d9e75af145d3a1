"""``wholepart data make``."""

from pathlib import Path
from typing import Annotated

import tyro

from wholepart.cli.common import SCENE_SUFFIXES, Force, number_list, parse
from wholepart.errors import InputError
from wholepart.files import check_target


def make(
    name: Annotated[str, tyro.conf.arg(metavar="NAME")],
    /,
    out: Path,
    scenes: Annotated[int | None, tyro.conf.arg(metavar="N")] = None,
    objects: Annotated[str | None, tyro.conf.arg(metavar="2,3")] = None,
    seed: int = 0,
    force: Force = False,
) -> None:
    """Generate a set, with all its masks.

    Args:
        name: Such as gray-shapes, rgb3-mnist:train or rgb1-shapes-separate. Without a split, the test split.
        out: FILE.h5.
        scenes: How many. By default as many as the split has.
        objects: The counts to choose from. By default those of the split.
        seed: Another seed gives other scenes.
    """
    check_target(out, force=force, suffixes=SCENE_SUFFIXES)

    from wholepart.data.generators import sprites
    from wholepart.data.scene_file import write_set
    from wholepart.data.sources import named

    found = named(name, sprites.NAMES, sprites.SPLITS, "test")
    if found is None:
        raise InputError(f"cannot generate {name!r}; choose from {', '.join(sprites.TEN)}, or use 'data convert'")
    made = sprites.read_sprites(*found, scenes=scenes, objects=number_list(objects), seed=seed)
    write_set(out, made)
    print(f"wrote {len(made)} scenes to {out}")


def main(words: list[str]) -> None:
    parse(make, "data make", words)
