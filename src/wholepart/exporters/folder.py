"""``wholepart.export``, and the folder that a scene is exported to."""

import math
import os
from collections.abc import Sequence
from os import PathLike
from pathlib import Path

from wholepart.data.readers.folder import own_name
from wholepart.data.scene_set import SceneSet
from wholepart.errors import InputError, MisfitError
from wholepart.exporters.contents import OVERVIEW, misfit_of, planned_files, write_contents, write_refusal
from wholepart.exporters.index import INDEX, listed_files
from wholepart.exporters.photos import Photos, PhotoSource
from wholepart.exporters.scale import KnownLength
from wholepart.files import Inputs, expanded
from wholepart.folders import ResultFolder
from wholepart.scene import Scene
from wholepart.scene3d.scene import Scene3D

NOT_3D = "only scenes with 3D objects can be exported; use the model welis3d or tabletop3d"
POSES = "poses"  # the subfolder in which `split` keeps the poses that it has computed, with a video's frames


def export(
    scene: Scene,
    out: str | PathLike[str],
    *,
    photos: PhotoSource | None = None,
    names: Sequence[str] | None = None,
    metres_per_unit: float | None = None,
    known_length: str | None = None,
    allow_misfit: bool = False,
    force: bool = False,
) -> None:
    """Writes one scene into a folder, as masks, splats, meshes and files for simulators. docs/export.md lists them.

    Args:
        photos: the views that get masks, by default the scene's own cameras. A set of one scene, such as
            ``data.subset([0])``, also brings its names and its units, and gets masks that fit its photos as stored.
        names: one for each view, for its mask.
        metres_per_unit: the length of one unit of the scene's world. A scene from an export remembers its own.
        known_length: in place of that, one length in the scene, such as ``"tallest=21cm"``.
        allow_misfit: without it, a scene whose ``fit.ok`` is false gets only its overview and its index, and then
            raises a `MisfitError`.
        force: whether to replace an earlier export.
    """
    if not isinstance(scene, Scene3D):
        raise InputError(NOT_3D)
    if scene.batch_size is not None:
        raise InputError("export takes one scene; pick it first, as in scenes[0]")
    scene = scene.detach()
    views = Photos.of(scene.cameras if photos is None else photos, names)
    source = photos if isinstance(photos, SceneSet) else None
    scale = stated_scale(metres_per_unit, known_length)
    if scale is None and scene.metres_per_unit is not None:
        scale = float(scene.metres_per_unit)
    elif scale is None and source is not None:
        scale = source.metres_per_unit
    target = export_folder(expanded(out), Inputs([] if source is None else source.source_paths()), force=force)
    target.check(planned_files(views))

    name = own_name(target.path)
    misfit = None if allow_misfit else misfit_of(scene)
    with target.replacing() as folder:
        if misfit:
            write_refusal(folder, name, misfit, scene, views)
        else:
            write_contents(folder, name, scene, views, scale)
    if misfit:
        raise MisfitError(
            f"no objects were written, since {misfit}. Look at {target.path / OVERVIEW}; "
            "allow_misfit=True writes them all the same"
        )


def stated_scale(metres_per_unit: float | None, known_length: str | None) -> float | KnownLength | None:
    if metres_per_unit is not None and known_length is not None:
        raise InputError("the units and a known length both set the scale; give one of them")
    if metres_per_unit is not None and not 0 < metres_per_unit < math.inf:
        raise InputError(f"metres_per_unit must be positive, not {metres_per_unit}")
    return metres_per_unit if known_length is None else KnownLength.parse(known_length)


def export_folder(path: Path, inputs: Inputs, *, force: bool) -> ResultFolder:
    """Readers skip a folder that holds an export, or take its pictures for photos. So it may not hold the data."""
    if held := inputs.holder(path, ignored=path / POSES):
        raise InputError(
            f"{path} holds the input itself ({os.path.basename(held)}); choose another folder for the output"
        )
    return ResultFolder(path, INDEX, listed_files, force, inputs)
