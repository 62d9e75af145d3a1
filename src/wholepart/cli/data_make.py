"""``wholepart data make``."""

from pathlib import Path
from typing import Annotated, Any

import tyro

from wholepart.cli.common import SCENE_SUFFIXES, Force, height_and_width, number_list, parse, word_list
from wholepart.errors import InputError, amount
from wholepart.files import ResultFile

# Which of the options each kind of set takes. Sprite sets take only --objects.
OPTIONS = {
    "toys": {"objects", "views", "size"},
    "jaco": {"views", "size"},
    "tabletop": {"objects", "views", "size", "shapes", "textures", "cameras"},
    "tabletop-small": {"objects", "views", "size", "shapes", "textures", "cameras"},
}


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
        name: toys, jaco, tabletop, tabletop-small, or a sprite set such as rgb3-mnist:train. By default its test split.
        out: FILE.h5.
        scenes: How many. By default as many as the split has.
        objects: The counts to choose from. By default the set's: 3 to 6 on the tabletop, and 0 to 25 toys.
        shapes: Tabletop: some of cube, sphere and cylinder (the default), capsule and ellipsoid.
        textures: Tabletop: some of plain (the default), checker, stripes and dots.
        cameras: Tabletop: ring, which is the same in every scene (the default), or free.
        views: Not for sprites: of each scene. By default 10.
        size: Not for sprites: WIDTHxHEIGHT. By default 256x192 for toys, 32x32 for tabletop-small, else 64x64.
        seed: Another seed gives other scenes.
    """
    target = ResultFile(out, "data make", force=force, suffixes=SCENE_SUFFIXES)

    from wholepart.data.generators import recipe, simulated, sprites, toy_set
    from wholepart.data.scene_file import write_set
    from wholepart.data.sources import named

    asked = {"objects": number_list(objects), "shapes": word_list(shapes), "textures": word_list(textures)}
    rest = {"cameras": cameras and cameras.lower(), "views": views, "size": size and height_and_width(size)}
    options: dict[str, Any] = {key: value for key, value in {**asked, **rest}.items() if value is not None}
    found = named(name, [*recipe.CHOICES["name"], *toy_set.NAMES], recipe.SPLITS, "test")
    found = found or named(name, sprites.NAMES, sprites.SPLITS, "test")
    if found is None:
        known = ", ".join([*toy_set.NAMES, *recipe.CHOICES["name"], *sprites.TEN])
        raise InputError(f"cannot generate {name!r}; choose from {known}, or use 'data convert'")
    kind, split = found
    if unknown := sorted(options.keys() - OPTIONS.get(kind, {"objects"})):
        raise InputError(f"{kind} has no choice of --{unknown[0]}; leave it out, or make a tabletop")
    if kind in sprites.NAMES:
        made = sprites.read_sprites(kind, split, scenes=scenes, seed=seed, **options)
        write_set(target, made)
        scenes = len(made)
    elif kind in toy_set.NAMES:
        scenes = recipe.SPLITS[split] if scenes is None else scenes
        write_set(target, toy_set.ToySet(toy_set.ToyRecipe(split, scenes, seed, **options)))
    else:
        chosen = recipe.Recipe.of(kind, split, scenes, seed, **options)
        simulated.simulate(chosen, target)
        scenes = chosen.scenes
    print(f"wrote {amount(scenes, 'scene')} to {out}")


def main(words: list[str]) -> None:
    parse(make, "data make", words)
