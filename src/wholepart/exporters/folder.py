"""3D objects as files for other tools, in the user's own world: Gaussian splats, meshes and a JSON index."""

import json
import math
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import grid_sample

from wholepart.errors import InputError
from wholepart.files import replacing
from wholepart.models.welis3d.scene import Scene3D
from wholepart.models.welis3d.shapes import SHADOWS, SURFACE, surface_radius
from wholepart.scene import Scene

INDEX = "scene.json"
VOXELS = 32  # along the longest side of an object's box
SIDES = 32  # from which a mesh is carved
SH_0 = 0.5 / math.sqrt(math.pi)
MAX_OPACITY = 0.99
PLY_FIELDS = "x y z nx ny nz f_dc_0 f_dc_1 f_dc_2 opacity scale_0 scale_1 scale_2 rot_0 rot_1 rot_2 rot_3"


@dataclass
class Gaussians:
    """One object's N solid Gaussians in the user's world, in float64."""

    mean: Tensor
    covariance: Tensor
    gain: Tensor
    """(N,): log density at the mean."""
    paint: Tensor
    """(N,): log weight in the object's colour."""
    colour: Tensor
    """(N, 3), in sRGB, without the part that depends on the view."""

    @staticmethod
    def of(scene: Scene3D, k: int) -> "Gaussians":
        frame, mine = scene.model.frame, scene.parts_of(k)
        geometry, tone = (
            t[..., mine, :-SHADOWS].flatten(-2).detach().cpu().double()
            for t in (scene.parts.geometry, scene.parts.tone)
        )
        axes = geometry.new_tensor(frame.axes) @ geometry[:, 1:].permute(2, 0, 1)
        covariance = frame.unit**2 * (axes @ axes.mT + scene.model.renderer.thickness**2 * torch.eye(3))
        return Gaussians(frame.to_world(geometry[:, 0].T), covariance, tone[0], tone[1], tone[2:].T.sigmoid())

    def log_density(self, points: Tensor) -> Tensor:
        """Of each Gaussian at points (P, 3): (N, P)."""
        white = (points - self.mean[:, None]) @ torch.linalg.cholesky(self.covariance.inverse())
        return self.gain[:, None] - 0.5 * white.square().sum(-1)

    def hull(self, points: Tensor, cells: int) -> Tensor:
        """At points (P, 3), the least log density that the object has in any of many parallel projections."""
        centre, radius = points.mean(0), (points - points.mean(0)).norm(dim=1).max()
        height = (torch.arange(SIDES, dtype=torch.float64) + 0.5) / SIDES
        turn, ring = height * SIDES * math.pi * (3 - math.sqrt(5)), (1 - height**2).sqrt()  # a Fibonacci spiral
        right = torch.stack([-turn.sin(), turn.cos(), 0 * turn], 1)
        planes = torch.stack([right, torch.stack([-height * turn.cos(), -height * turn.sin(), ring], 1)], 2) / radius
        whiten = torch.linalg.cholesky((planes.mT[:, None] @ self.covariance @ planes[:, None]).inverse()).float()
        mean, line = ((self.mean - centre) @ planes).float(), torch.linspace(-1, 1, 2 * cells)
        x, y = (line - mean[..., None]).unbind(2)
        first = (x * whiten[..., 0, 0, None])[:, :, None] + (y * whiten[..., 1, 0, None])[..., None]
        rest = self.gain.float()[:, None] - 0.5 * (y * whiten[..., 1, 1, None]).square()
        pictures = first.square_().mul_(-0.5).add_(rest[..., None]).clamp_(min=-20).exp_().sum(1, keepdim=True).log()
        at = (points - centre).float() @ planes.float()
        return grid_sample(pictures, at[:, None], padding_mode="border", align_corners=True).amin(0).flatten()


def export(scene: Scene, out: str | PathLike[str], *, force: bool = False) -> None:
    """Writes one scene into a folder: ``object-N.ply`` and ``object-N.glb`` for each label N, and ``scene.json``."""
    if not isinstance(scene, Scene3D):
        raise InputError("only scenes with 3D objects can be exported; use the model welis3d")
    if scene.batch_size is not None:
        raise InputError("export takes one scene; pick it first, as in scenes[0]")
    folder = Path(out)
    for path in check_export(folder, force=force):
        path.unlink()
    objects: list[dict[str, Any]] = []
    for k in scene.present.nonzero()[:, 0].tolist():
        gaussians, name, box = Gaussians.of(scene, k), f"object-{k + 1}", scene.box[k].detach().cpu()
        for suffix, content in ((".ply", splat_file(gaussians)), (".glb", mesh_file(gaussians, box.double()))):
            with replacing(folder / (name + suffix)) as target:
                target.write_bytes(content)
        facts = {"label": k + 1, "presence": float(scene.presence[k]), "position": box.mean(0).tolist()}
        objects.append(
            facts
            | {"box": {"min": box[0].tolist(), "max": box[1].tolist()}, "splat": name + ".ply", "mesh": name + ".glb"}
        )
    with replacing(folder / INDEX) as target:
        up = [row[2] for row in scene.model.frame.axes]
        target.write_text(json.dumps({"count": len(objects), "up": up, "objects": objects}, indent=1) + "\n", "utf-8")


def check_export(folder: Path, *, force: bool) -> list[Path]:
    """The files of an earlier export in `folder`, which only `force` may replace."""
    earlier = [
        *folder.glob(INDEX),
        *(path for path in folder.glob("object-*") if path.stem[7:].isdigit() and path.suffix in (".ply", ".glb")),
    ]
    if earlier and not force:
        raise InputError(f"{earlier[0]} exists already; choose another folder, or pass --force to replace it")
    return earlier


def splat_file(gaussians: Gaussians) -> bytes:
    """The PLY layout of 3D Gaussian Splatting: logit opacities, log scales, (w, x, y, z) rotations, degree-0 colours.

    Its Gaussians are at most opaque where ours can be denser, so dense ones are widened to keep their outline.
    """
    from scipy.spatial.transform import Rotation

    variance, axes = torch.linalg.eigh(gaussians.covariance)
    rotation = Rotation.from_matrix((axes * axes.det()[:, None, None]).numpy()).as_quat(scalar_first=True)
    opacity = (1 - (-(2 * gaussians.gain).exp()).exp()).clamp(1e-6, MAX_OPACITY)
    widening = (surface_radius(gaussians.gain) / math.sqrt(2 * math.log(2))).clamp(min=1).sqrt()
    scale = (variance.sqrt() * widening[:, None]).log()
    columns = [
        gaussians.mean,
        torch.zeros_like(gaussians.mean),
        (gaussians.colour - 0.5) / SH_0,
        opacity.logit()[:, None],
        scale,
    ]
    rows = np.hstack([torch.cat(columns, 1).numpy(), rotation]).astype("<f4")
    header = ["ply", "format binary_little_endian 1.0", f"element vertex {len(rows)}"]
    return (
        "\n".join([*header, *(f"property float {name}" for name in PLY_FIELDS.split()), "end_header\n"]).encode()
        + rows.tobytes()
    )


def surface(gaussians: Gaussians, box: Tensor, voxels: int) -> tuple[Tensor, np.ndarray, Tensor]:
    """A closed mesh of what looks half opaque from every side: its vertices, faces and vertex colours in sRGB.

    The density's own level surface would be a shell, open wherever no training camera could look in.
    """
    from skimage.measure import marching_cubes

    step = float((box[1] - box[0]).max()) / voxels
    axes = [
        torch.arange(float(low) - 3 * step, float(high) + 4 * step, step, dtype=torch.float64) for low, high in box.T
    ]
    density = gaussians.hull(torch.cartesian_prod(*axes), voxels).view([len(axis) for axis in axes]).numpy()
    level = min(SURFACE, density.max() - 1)  # a faint object still gets a surface
    vertices, faces, _, _ = marching_cubes(
        np.pad(density, 1, constant_values=level - 10), level, gradient_direction="ascent"
    )
    vertices = (torch.from_numpy(vertices.astype(np.float64)) - 1) * step + torch.stack([axis[0] for axis in axes])
    return vertices, faces, (gaussians.log_density(vertices) + gaussians.paint[:, None]).softmax(0).T @ gaussians.colour


def mesh_file(gaussians: Gaussians, box: Tensor) -> bytes:
    """The `surface` as binary glTF."""
    import trimesh

    vertices, faces, srgb = surface(gaussians, box, VOXELS)
    linear = torch.where(
        srgb < 0.04045, srgb / 12.92, ((srgb + 0.055) / 1.055) ** 2.4
    )  # glTF's vertex colours are linear
    mesh = trimesh.Trimesh(vertices.numpy(), faces, vertex_colors=(255 * linear).round().byte().numpy(), process=False)
    return trimesh.exchange.gltf.export_glb(trimesh.Scene(mesh), include_normals=True)
