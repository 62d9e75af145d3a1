"""A scene's objects as solids: closed meshes that stand on the support, with their boxes and what they rest on.

All is in the *level frame*: the scene's canonical frame, shifted so that the support is the plane z = 0. A scene spans
about two units there, so for things on a table 0.01 is about 3 mm.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from jaxtyping import Float
from numpy import ndarray
from scipy.spatial import ConvexHull, KDTree, QhullError
from torch import Tensor
from trimesh import Trimesh

from wholepart.geometry.hulls import Hull, extreme_points
from wholepart.geometry.similarity import similarity
from wholepart.progress import Progress, counted, silent
from wholepart.scene3d.scene import Scene3D

SUPPORT = 0  # the support's label, as in the masks
HOVER = 0.04  # An object that is no farther than this above something rests on it. Undersides are never seen.
TOUCH = 0.012  # It also rests on whatever else is less than this much farther.
LEAST_SLOPE = 0.3  # A contact bears weight if its mean normal has this much of the vertical.
SOLES = (0.004, 0.008, 0.016, 0.032)  # The lowest layer of an object on the support is pressed flat: one of these.
MOST_SOLE = 0.2  # as a share of a thin object's height
FLAT = 2e-5  # What is left of that layer. Vertices stay distinct, so the mesh stays closed.
BOX_CORNERS = 256


@dataclass(frozen=True)
class OrientedBox:
    centre: Float[ndarray, " 3"]
    axes: Float[ndarray, "3 3"]
    """As columns."""
    size: Float[ndarray, " 3"]


@dataclass(frozen=True)
class Solid:
    label: int
    mesh: Trimesh
    colour: Float[ndarray, "P 3"]
    """Of each vertex, in sRGB."""
    rests_on: tuple[int, ...] = ()
    """Labels. There are none if it hangs in the air."""
    sole: float = 0.0
    """The thickness of the layer that was pressed flat; 0 if it is not on the support."""

    @property
    def name(self) -> str:
        return f"object-{self.label}"

    @cached_property
    def matter(self) -> Trimesh:
        """What has its volume and its inertia: the mesh, or its hull if it is a sheet whose two sides cross."""
        if self.mesh.volume > 0:
            least, middle, most = np.linalg.eigvalsh(self.mesh.moment_inertia)
            if least > 0 and least + middle > most:
                return self.mesh
        hull = Hull.of(np.asarray(self.mesh.vertices))
        assert hull is not None
        return Trimesh(hull.vertices, hull.faces, process=False)

    @cached_property
    def box(self) -> OrientedBox:
        """It also gives the object's own frame."""
        vertices = np.asarray(self.mesh.vertices)
        hull = Hull.of(extreme_points(vertices, BOX_CORNERS))
        axes = np.eye(3) if hull is None else hull.box_axes()
        along = vertices @ axes
        return OrientedBox(axes @ (along.min(0) + along.max(0)) / 2, axes, np.ptp(along, axis=0))


def level_to_world(scene: Scene3D) -> Float[Tensor, "4 4"]:
    lift = torch.tensor([0, 0, float(scene.background.support_height)], dtype=torch.float64)
    return scene.to_world @ similarity(torch.eye(3, dtype=torch.float64), 1.0, lift)


def solids_of(scene: Scene3D, progress: Progress = silent) -> list[Solid]:
    """Of one scene on the CPU, in the order of their labels."""
    labels = (scene.present.nonzero()[:, 0] + 1).tolist()
    loose = [Solid(label, *surface_of(scene, label)) for label in counted(labels, "meshing the objects", progress)]
    return [_stood(replace(solid, rests_on=_supports(solid, loose))) for solid in loose]


def surface_of(scene: Scene3D, label: int, detail: float = 1.0) -> tuple[Trimesh, Float[ndarray, "P 3"]]:
    """An object's mesh as its Gaussians give it, and its colours."""
    mesh = scene.gaussians_of(label - 1).mesh(detail)
    vertices = mesh.vertices.numpy() - [0, 0, float(scene.background.support_height)]
    return Trimesh(vertices, mesh.faces.numpy(), process=False), mesh.colour.numpy().clip(0, 1)


def standing(mesh: Trimesh, thickness: float) -> Trimesh:
    """With a flat sole on the support, and nothing under it. Only the lowest vertices move."""
    bottom, top = mesh.bounds[:, 2]
    if not thickness or top < 10 * FLAT:
        return mesh
    lowest = max(bottom, 0)
    sole = lowest + min(thickness, MOST_SOLE * (top - lowest))
    unmoved = min(2 * sole, top)
    vertices = np.array(mesh.vertices)
    height = vertices[:, 2]
    vertices[:, 2] = np.where(height < unmoved, np.interp(height, [bottom, sole, unmoved], [0, FLAT, unmoved]), height)
    return Trimesh(vertices, mesh.faces, process=False)


def sole_of(vertices: Float[ndarray, "P 3"]) -> Float[ndarray, "Q 3"]:
    """The vertices that `standing` has put on the support."""
    return vertices[np.abs(vertices[:, 2]) <= 2 * FLAT]


def _stood(solid: Solid) -> Solid:
    """It was photographed at rest. So if it leans on nothing, it gets the least sole on which it does not tip over."""
    if SUPPORT not in solid.rests_on:
        return solid
    soles = SOLES if solid.rests_on == (SUPPORT,) else SOLES[:1]
    stood = [replace(solid, mesh=standing(solid.mesh, sole), sole=sole) for sole in soles]
    return next((replace(one, rests_on=(SUPPORT,)) for one in stood if _is_balanced(one)), stood[0])


def _supports(solid: Solid, solids: Sequence[Solid]) -> tuple[int, ...]:
    """Whatever is nearest below it, and what is nearly as near."""
    low, high = solid.mesh.bounds
    gaps = {SUPPORT: max(low[2], 0)} if high[2] > 0 else {}
    for other in solids:
        other_low, other_high = other.mesh.bounds
        is_near = (low < other_high + HOVER).all() and (other_low < high + HOVER).all()
        if other is not solid and is_near and other_low[2] < max(low[2], 0) + TOUCH:
            gaps[other.label] = _gap(solid.mesh, other.mesh)
    nearest = min(gaps.values(), default=np.inf)
    if nearest > HOVER:
        return ()
    # A thing on a thin card is near the support too, but does not reach it.
    if gaps.get(SUPPORT, 0) > nearest + SOLES[0]:
        del gaps[SUPPORT]
    return tuple(label for label, gap in gaps.items() if gap < nearest + TOUCH)


def _gap(upper: Trimesh, lower: Trimesh) -> float:
    """Between two surfaces, if they face each other from above and below where they are nearest. Otherwise infinite."""
    distance, nearest = KDTree(lower.vertices).query(upper.vertices, distance_upper_bound=HOVER + TOUCH)
    gap = float(distance.min())
    if gap > HOVER:
        return np.inf
    is_contact = distance < gap + TOUCH
    push = (lower.vertex_normals[nearest[is_contact]] - upper.vertex_normals[is_contact]).sum(0)
    return gap if push[2] > LEAST_SLOPE * np.linalg.norm(push) else np.inf


def _is_balanced(solid: Solid) -> bool:
    """Whether its centre of mass is over its sole, so that it needs nothing to lean on."""
    try:
        edges = ConvexHull(sole_of(np.asarray(solid.mesh.vertices))[:, :2]).equations
    except QhullError, ValueError:
        return False
    return bool((edges @ [*solid.matter.center_mass[:2], 1] < 0).all())
