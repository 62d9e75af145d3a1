"""``wholepart data make``."""

from pathlib import Path
from typing import Annotated, Any

import tyro

from wholepart.cli.common import SCENE_SUFFIXES, Force, height_and_width, number_list, parse, word_list
from wholepart.errors import InputError
from wholepart.files import check_target


def make(
    name: Annotated[str, tyro.conf.arg(metavar="NAME")],
    /,
    out: Path,
    scenes: Annotated[int | None, tyro.conf.arg(metavar="N")] = None,
    objects: Annotated[str | None, tyro.conf.arg(metavar="2,3")] = None,
    shapes: Annotated[str | None, tyro.conf.arg(metavar="cube,sphere")] = None,
    textures: Annotated[str | None, tyro.conf.arg(metavar="plain,stripes")] = None,
    cameras: Annotated[str | None, tyro.conf.arg(metavar="ring")] = None,
    views: Annotated[int | None, tyro.conf.arg(metavar="N")] = None,
    size: Annotated[str | None, tyro.conf.arg(metavar="128x96")] = None,
    seed: int = 0,
    force: Force = False,
) -> None:
    """Generate a set, with all its masks.

    Args:
        name: jaco, tabletop, or a sprite set such as rgb3-mnist:train. Without a split, the test split.
        out: FILE.h5.
        scenes: How many. By default as many as the split has.
        objects: The counts to choose from. By default the split's, and 3 to 6 on the tabletop.
        shapes: Tabletop: some of cube, sphere and cylinder (the default), capsule and ellipsoid.
        textures: Tabletop: some of plain (the default), checker, stripes and dots.
        cameras: Tabletop: ring, which is the same in every scene (the default), or free.
        views: Tabletop and jaco: of each scene. By default 10.
        size: Tabletop and jaco: WIDTHxHEIGHT. By default 64x64.
        seed: Another seed gives other scenes.
    """
    check_target(out, force=force, suffixes=SCENE_SUFFIXES)

    from wholepart.data.generators import recipe, simulated, sprites
    from wholepart.data.scene_file import write_set
    from wholepart.data.sources import named

    asked = {"objects": number_list(objects), "shapes": word_list(shapes), "textures": word_list(textures)}
    rest = {"cameras": cameras and cameras.lower(), "views": views, "size": size and height_and_width(size)}
    options: dict[str, Any] = {key: value for key, value in {**asked, **rest}.items() if value is not None}
    rendered = named(name, recipe.CHOICES["name"], recipe.SPLITS, "test")
    found = rendered or named(name, sprites.NAMES, sprites.SPLITS, "test")
    if found is None:
        known = ", ".join([*recipe.CHOICES["name"], *sprites.TEN])
        raise InputError(f"cannot generate {name!r}; choose from {known}, or use 'data convert'")
    for key in options.keys() - {"tabletop": options.keys(), "jaco": {"views", "size"}}.get(found[0], {"objects"}):
        raise InputError(f"{found[0]} has no choice of --{key}; leave it out, or make a tabletop")
    if rendered:
        scenes = recipe.SPLITS[found[1]] if scenes is None else scenes
        simulated.simulate(recipe.Recipe(*found, scenes, seed, **options), out)
    else:
        write_set(out, made := sprites.read_sprites(*found, scenes=scenes, seed=seed, **options))
        scenes = len(made)
    print(f"wrote {scenes} scenes to {out}")


def main(words: list[str]) -> None:
    parse(make, "data make", words)
