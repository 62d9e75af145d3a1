"""Gaussians in the PLY layout of 3D Gaussian Splatting (Kerbl et al., 2023)."""

import math

import numpy as np
import torch
from jaxtyping import Float
from scipy.spatial.transform import Rotation
from torch import Tensor
from torch.nn.functional import pad

from wholepart.geometry.similarity import rotation_of, transformed_points
from wholepart.scene3d.gaussians import AlphaGaussians

SH_0 = 0.5 / math.sqrt(math.pi)  # the spherical harmonic of degree 0
SH_1 = math.sqrt(3) * SH_0  # the factor of those of degree 1
HIGHER_HARMONICS = 15  # of degrees 1 to 3, for each channel. Some viewers open no file with fewer.
MAX_OPACITY = 0.99
LEAST_VARIANCE = 1e-10  # as a share of a Gaussian's greatest, since the file holds logarithms
FIELDS = [
    *("x", "y", "z", "nx", "ny", "nz"),
    *(f"f_dc_{i}" for i in range(3)),
    *(f"f_rest_{i}" for i in range(3 * HIGHER_HARMONICS)),
    "opacity",
    *(f"scale_{i}" for i in range(3)),
    *(f"rot_{i}" for i in range(4)),
]


def splat_file(gaussians: AlphaGaussians, transform: Float[Tensor, "4 4"]) -> bytes:
    """After a similarity. It holds logit opacities, log scales, (w, x, y, z) rotations and spherical harmonics."""
    linear = transform[:3, :3]
    variance, axes = torch.linalg.eigh(linear @ gaussians.covariance @ linear.T)
    rotation = Rotation.from_matrix((axes * axes.det()[:, None, None]).numpy())
    view_colour = torch.zeros_like(axes) if gaussians.view_colour is None else gaussians.view_colour
    columns = [
        transformed_points(transform, gaussians.mean),
        torch.zeros_like(gaussians.mean),
        (gaussians.colour - 0.5) / SH_0,
        _higher_harmonics(view_colour @ rotation_of(transform).T).flatten(1),
        gaussians.opacity.clamp(1e-6, MAX_OPACITY).logit()[:, None],
        0.5 * variance.maximum(LEAST_VARIANCE * variance[:, 2:]).log(),
    ]
    rows = np.hstack([torch.cat(columns, 1).numpy(), rotation.as_quat(scalar_first=True)]).astype("<f4")
    header = ["ply", "format binary_little_endian 1.0", f"element vertex {len(rows)}"]
    header += [f"property float {name}" for name in FIELDS]
    return "\n".join([*header, "end_header\n"]).encode() + rows.tobytes()


def _higher_harmonics(view_colour: Float[Tensor, "N 3 3"]) -> Float[Tensor, "N 3 H"]:
    """The harmonics of degree 1 are `SH_1` times -y, z and -x, of the direction away from the eye."""
    x, y, z = view_colour.unbind(2)
    return pad(torch.stack([y, -z, x], 2) / SH_1, (0, HIGHER_HARMONICS - 3))
