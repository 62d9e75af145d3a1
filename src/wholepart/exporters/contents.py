"""Writes the files of one scene's export into an empty folder."""

import statistics
import warnings
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import torch
from jaxtyping import Float
from torch import Tensor
from trimesh import Trimesh

from wholepart.errors import InputError, MisfitWarning
from wholepart.exporters.index import Index, object_entries, scene_entries, write_index
from wholepart.exporters.masks import mask_files, write_masks
from wholepart.exporters.mesh_files import glb_file
from wholepart.exporters.overview import write_overview
from wholepart.exporters.photos import Photos
from wholepart.exporters.pieces import convex_pieces
from wholepart.exporters.ply import splat_file
from wholepart.exporters.scale import KnownLength, find_scale
from wholepart.exporters.simulators import MUJOCO_SCENE, Body, LevelFrame, write_simulation
from wholepart.exporters.solids import level_to_world, solids_of
from wholepart.geometry.similarity import rotation_of, scale_of
from wholepart.models.misfit import NO_LIMIT, UNCHECKED
from wholepart.progress import Progress, silent
from wholepart.scene3d.scene import Scene3D

OVERVIEW = "overview.png"
SAVED_SCENE = "scene.safetensors"
PLAUSIBLE_OBJECTS = (0.005, 3.0)  # metres, along their longest side
FAR = 1000  # canonical units. Farther from the origin, float32 would move vertices by a visible amount.


def planned_files(photos: Photos) -> list[str]:
    """Those that are known before the objects are."""
    return [OVERVIEW, SAVED_SCENE, MUJOCO_SCENE, *mask_files(photos).values()]


def write_contents(
    folder: Path,
    name: str,
    scene: Scene3D,
    photos: Photos,
    stated_scale: float | KnownLength | None,
    progress: Progress = silent,
) -> Index:
    """Pictures are drawn on the scene's device, and all else is done on the CPU."""
    on_cpu = scene.to("cpu")
    solids = solids_of(on_cpu, progress)
    to_world = level_to_world(on_cpu)
    unit = float(scale_of(to_world))
    scale = find_scale(stated_scale, photos, solids, unit)
    rotation = rotation_of(to_world).numpy()
    metres = scale.metres_per_unit
    frame = LevelFrame(rotation, metres * to_world[:3, 3].numpy(), metres * unit, scale.is_known)
    pieces = convex_pieces(on_cpu, solids, progress)
    bodies = [Body(solid, own, frame) for solid, own in zip(solids, pieces, strict=True)]
    write_simulation(folder, name, bodies, frame)

    offset = _offset(to_world)
    shift = torch.nn.functional.pad(offset[:, None], (3, 0, 0, 1))
    for solid in solids:
        splats = on_cpu.gaussians_of(solid.label - 1).for_alpha_blending()
        (folder / f"{solid.name}.ply").write_bytes(splat_file(splats, on_cpu.to_world - shift))
        vertices = unit * solid.mesh.vertices @ rotation.T + (to_world[:3, 3] - offset).numpy()
        mesh = Trimesh(vertices, solid.mesh.faces, vertex_normals=solid.mesh.vertex_normals @ rotation.T, process=False)
        glb = glb_file(solid.name, mesh, solid.colour, rotation[:, 2], metres if scale.is_known else 1.0)
        (folder / f"{solid.name}.glb").write_bytes(glb)

    known_metres = torch.tensor(metres, dtype=torch.float64) if scale.is_known else None
    replace(on_cpu, metres_per_unit=known_metres).save(folder / SAVED_SCENE)
    write_masks(folder, scene, photos, progress)
    index = {
        "name": name,
        "count": len(solids),
        "refused": None,
        **scene_entries(on_cpu),
        "scale": {"known": scale.is_known, "metres_per_unit": metres},
        "offset": offset.tolist(),
        "objects": object_entries(on_cpu, bodies, scale),
        "masks": list(mask_files(photos).values()),
        "source": photos.origin,
    }
    write_overview(folder / OVERVIEW, f"{name}: {summary(index)}", scene, photos)
    write_index(folder, index)
    return index


def write_refusal(folder: Path, name: str, reason: str, scene: Scene3D | None, photos: Photos) -> Index:
    """An index that says why it has no objects, and an overview of whatever there is to see."""
    entries = {"up": None, "support": None, "fit": None} if scene is None else scene_entries(scene.to("cpu"))
    index = {"name": name, "count": 0, "refused": reason, **entries, "objects": [], "masks": []}
    with suppress(InputError):  # The reason may be a photo that cannot be read.
        write_overview(folder / OVERVIEW, f"{name}: no objects written; scene.json says why", scene, photos)
    write_index(folder, index)
    return index


def misfit_of(scene: Scene3D) -> str | None:
    """Why its objects are not to be trusted, if they are not. It warns if the scene's run cannot tell."""
    if scene.fit is not None and scene.fit.limit == NO_LIMIT:
        warnings.warn(UNCHECKED, MisfitWarning, stacklevel=3)
    if scene.fit is None or scene.fit.ok:
        return None
    return (
        f"the scene does not explain its views (its error is {float(scene.fit.error):.3g}, and the limit "
        f"{float(scene.fit.limit):.3g}); {scene.fit.cause}"
    )


def summary(index: Index) -> str:
    """What was found, in a line."""
    if index["refused"]:
        return f"no objects written, since {index['refused']}"
    count = index["count"]
    masks = len(index["masks"])
    notes = [f"{count} object{'s' * (count != 1)}, masked in {masks} view{'s' * (masks != 1)}"]
    if not count:
        notes.append("if there are some, they may be of glass, of the table's colour or outside the region")
    if floating := [str(thing["label"]) for thing in index["objects"] if not thing["rests_on"]]:
        notes.append(f"nothing holds up {', '.join(floating)}")
    if index["fit"] and not index["fit"]["ok"]:
        notes.append(f"the scene does not explain its views: {index['fit']['cause']}")
    if not index["scale"]["known"]:
        notes.append("scale unknown")
    elif count:
        sizes = (max(thing["oriented_box"]["size"]) for thing in index["objects"])
        usual = index["scale"]["metres_per_unit"] * statistics.median(sizes)
        if not PLAUSIBLE_OBJECTS[0] < usual < PLAUSIBLE_OBJECTS[1]:
            notes.append(f"the usual object is {usual:.2g} m long, so check the units of the depth and the poses")
    return "; ".join(notes)


def _offset(to_world: Float[Tensor, "4 4"]) -> Float[Tensor, " 3"]:
    """What is taken off the coordinates in files that hold float32."""
    origin = to_world[:3, 3]
    return origin if origin.norm() > FAR * scale_of(to_world) else torch.zeros_like(origin)
