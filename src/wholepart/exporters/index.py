"""``scene.json``: what was found, in the user's world, and which files belong to the export."""

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from wholepart.exporters.scale import Scale
from wholepart.exporters.simulators import Body
from wholepart.folders import files_in
from wholepart.geometry.similarity import rotation_of, scale_of
from wholepart.scene3d.scene import Scene3D

INDEX = "scene.json"
# An index is a file like any other, so no name in it is trusted that an export could not have written.
OWN_FILES = re.compile(
    r"scene\.(json|xml|safetensors)|overview\.png|object-\d+\.(ply|glb|obj|urdf)|pieces/object-\d+-\d+\.obj"
    r"|masks/[^/\\:\x00]+\.png"
)

Index = dict[str, Any]


def scene_entries(scene: Scene3D) -> Index:
    """Those that hold even if the scene's objects are withheld."""
    up = rotation_of(scene.to_world)[:, 2].tolist()
    point = scene.to_world[:3, 3] + scene.to_world[:3, 2] * scene.background.support_height
    fit = None
    if (own := scene.fit) is not None:
        fit = {"error": float(own.error), "limit": float(own.limit), "ok": bool(own.ok), "cause": own.cause}
    return {"up": up, "support": {"point": point.tolist(), "normal": up}, "fit": fit}


def object_entries(scene: Scene3D, bodies: Sequence[Body], scale: Scale) -> list[Index]:
    unit = float(scale_of(scene.to_world))
    positions = scene.position
    entries = []
    for body in bodies:
        solid = body.solid
        frame = body.frame
        vertices = (frame.origin + frame.metres * solid.mesh.vertices @ frame.rotation.T) / scale.metres_per_unit
        entries.append(
            {
                "label": solid.label,
                "presence": float(scene.presence[solid.label - 1]),
                "position": positions[solid.label - 1].tolist(),
                "box": {"min": np.min(vertices, 0).tolist(), "max": np.max(vertices, 0).tolist()},
                "oriented_box": {
                    "centre": (frame.place(solid.box.centre) / scale.metres_per_unit).tolist(),
                    "rotation": (frame.rotation @ solid.box.axes).tolist(),
                    "size": (unit * solid.box.size).tolist(),
                },
                "volume": unit**3 * solid.matter.volume,
                "mass": body.mass,
                "rests_on": list(solid.rests_on),
                "splat": f"{solid.name}.ply",
                "mesh": f"{solid.name}.glb",
                "obj": body.mesh_file,
                "urdf": body.urdf_file,
                "pieces": body.piece_files,
            }
        )
    return entries


def write_index(folder: Path, index: Index) -> None:
    """It comes last, since it lists all the files that are in the folder."""
    text = json.dumps(index | {"files": [INDEX, *files_in(folder)]}, indent=1)
    (folder / INDEX).write_text(text + "\n", "utf-8")


def listed_files(path: Path) -> list[str]:
    """Those of the export that an index belongs to. There are none if the file is another program's."""
    try:
        index = json.loads(path.read_bytes())
        if not index.keys() >= {"count", "up", "objects"}:
            return []
        # Version 0.1.0 named its files only under its objects.
        names = index.get("files") or [INDEX, *(thing[key] for thing in index["objects"] for key in ("splat", "mesh"))]
        return [name for name in names if OWN_FILES.fullmatch(name)]
    except ValueError, AttributeError, KeyError, TypeError, RecursionError:
        return []
