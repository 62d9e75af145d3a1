"""``wholepart export``."""

from pathlib import Path
from typing import Annotated

import tyro

from wholepart.cli.common import (
    Data,
    Force,
    Iterations,
    NoDepth,
    Observe,
    Region,
    Run,
    Slots,
    Support,
    load_model,
    number_list,
    parse,
)
from wholepart.errors import InputError


def export(
    run: Run,
    data: Data,
    /,
    out: Path,
    scenes: Annotated[str | None, tyro.conf.arg(metavar="0,1")] = None,
    observe: Observe = None,
    slots: Slots = None,
    iterations: Iterations = None,
    no_depth: NoDepth = False,
    support: Support = None,
    region: Region = None,
    force: Force = False,
) -> None:
    """Write each object as a Gaussian-splat PLY and a GLB mesh, with a JSON of positions and boxes.

    Args:
        out: The folder, which gets a subfolder for each scene.
        scenes: The scenes to export. By default all.
    """
    from wholepart.data.sources import read
    from wholepart.evaluation.predict import observed_views, read_observed
    from wholepart.exporters import folder as files

    model, source = (
        load_model(run, slots=slots, iterations=iterations, no_depth=no_depth, support=support, region=region),
        read(data),
    )
    observed = observed_views(source, number_list(observe))
    folders = {scene: out / f"scene-{scene:04}" for scene in number_list(scenes) or range(len(source))}
    for scene, folder in folders.items():
        if not 0 <= scene < len(source):
            raise InputError(f"scene {scene} is out of range: there are {len(source)} scenes, numbered from 0")
        files.check_export(folder, force=force)
    for scene, folder in folders.items():
        files.export(model.infer(read_observed(model, source, [scene], observed)[0]), folder, force=force)
    print(f"wrote {len(folders)} scene{'s' * (len(folders) > 1)} to {out}")


def main(words: list[str]) -> None:
    parse(export, "export", words)
