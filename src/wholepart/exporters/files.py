"""One object as the bytes of a file, from its Gaussians or its mesh."""

import math

import numpy as np
import torch

from wholepart.geometry.meshes import Mesh
from wholepart.scene3d.gaussians import AlphaGaussians

SH_0 = 0.5 / math.sqrt(math.pi)  # the spherical harmonic of degree 0
MAX_OPACITY = 0.99
LEAST_VARIANCE = 1e-10  # as a share of a Gaussian's greatest, since the file holds logarithms
PLY_FIELDS = "x y z nx ny nz f_dc_0 f_dc_1 f_dc_2 opacity scale_0 scale_1 scale_2 rot_0 rot_1 rot_2 rot_3"


def splat_file(gaussians: AlphaGaussians) -> bytes:
    """3D Gaussian Splatting's PLY layout: logit opacities, log scales, (w, x, y, z) rotations, degree-0 colours."""
    from scipy.spatial.transform import Rotation

    variance, axes = torch.linalg.eigh(gaussians.covariance)
    rotation = Rotation.from_matrix((axes * axes.det()[:, None, None]).numpy())
    columns = [
        gaussians.mean,
        torch.zeros_like(gaussians.mean),
        (gaussians.colour - 0.5) / SH_0,
        gaussians.opacity.clamp(1e-6, MAX_OPACITY).logit()[:, None],
        0.5 * variance.maximum(LEAST_VARIANCE * variance[:, 2:]).log(),
    ]
    rows = np.hstack([torch.cat(columns, 1).numpy(), rotation.as_quat(scalar_first=True)]).astype("<f4")
    header = ["ply", "format binary_little_endian 1.0", f"element vertex {len(rows)}"]
    header += [f"property float {name}" for name in PLY_FIELDS.split()]
    return "\n".join([*header, "end_header\n"]).encode() + rows.tobytes()


def mesh_file(mesh: Mesh) -> bytes:
    """Binary glTF, whose vertex colours are linear."""
    import trimesh

    linear = torch.where(mesh.colour < 0.04045, mesh.colour / 12.92, ((mesh.colour + 0.055) / 1.055) ** 2.4)
    colours = (255 * linear).round().byte().numpy()
    geometry = trimesh.Trimesh(mesh.vertices.numpy(), mesh.faces.numpy(), vertex_colors=colours, process=False)
    return trimesh.exchange.gltf.export_glb(trimesh.Scene(geometry), include_normals=True)
