"""3D objects as files for other tools, in the user's own world: Gaussian splats, meshes and a JSON index."""

import json
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import torch

from wholepart.errors import InputError
from wholepart.exporters.files import mesh_file, splat_file
from wholepart.files import replacing
from wholepart.geometry.meshes import Mesh
from wholepart.geometry.similarity import rotation_of, scale_of, similarity
from wholepart.scene import Scene
from wholepart.scene3d.gaussians import AlphaGaussians
from wholepart.scene3d.scene import Scene3D

INDEX = "scene.json"


def export(scene: Scene, out: str | PathLike[str], *, force: bool = False) -> None:
    """Writes one scene into a folder: ``object-N.ply`` and ``object-N.glb`` for each label N, and ``scene.json``."""
    if not isinstance(scene, Scene3D):
        raise InputError("only scenes with 3D objects can be exported; use the model welis3d")
    if scene.batch_size is not None:
        raise InputError("export takes one scene; pick it first, as in scenes[0]")
    scene, folder = scene.detach().to("cpu"), Path(out)
    for path in check_export(folder, force=force):
        path.unlink()
    boxes = scene.box
    objects: list[dict[str, Any]] = []
    for k in scene.present.nonzero()[:, 0].tolist():
        splats, mesh = in_world(scene, k)
        names = {"splat": f"object-{k + 1}.ply", "mesh": f"object-{k + 1}.glb"}
        for name, content in zip(names.values(), (splat_file(splats), mesh_file(mesh)), strict=True):
            with replacing(folder / name) as target:
                target.write_bytes(content)
        facts = {
            "label": k + 1,
            "presence": float(scene.presence[k]),
            "position": boxes[k].mean(0).tolist(),
            "box": {"min": boxes[k, 0].tolist(), "max": boxes[k, 1].tolist()},
        }
        objects.append(facts | names)
    index = {"count": len(objects), "up": rotation_of(scene.to_world)[:, 2].tolist(), "objects": objects}
    with replacing(folder / INDEX) as target:
        target.write_text(json.dumps(index, indent=1) + "\n", "utf-8")


def in_world(scene: Scene3D, k: int) -> tuple[AlphaGaussians, Mesh]:
    """Object k of a scene on the CPU, in the user's world.

    It is turned first, so that the mesh's voxels lie along the world's axes. It is scaled and shifted last, in float64,
    because a kind of Gaussians may have settings in canonical units, and the world's origin may be far away.
    """
    gaussians = scene.gaussians_of(k)
    turn = similarity(rotation_of(scene.to_world).float(), 1.0, torch.zeros(3))
    turned = gaussians.transformed(gaussians.owner >= 0, turn)
    scale, shift = scale_of(scene.to_world), scene.to_world[:3, 3]
    splats, mesh = turned.for_alpha_blending(), turned.mesh()
    splats = replace(splats, mean=scale * splats.mean + shift, covariance=scale**2 * splats.covariance)
    return splats, replace(mesh, vertices=scale * mesh.vertices + shift)


def check_export(folder: Path, *, force: bool) -> list[Path]:
    """The files of an earlier export in `folder`, which only `force` may replace."""
    earlier = [
        *folder.glob(INDEX),
        *(path for path in folder.glob("object-*") if path.stem[7:].isdigit() and path.suffix in (".ply", ".glb")),
    ]
    if earlier and not force:
        raise InputError(f"{earlier[0]} exists already; choose another folder, or pass --force to replace it")
    return earlier
