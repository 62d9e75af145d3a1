"""Solids made of a few dozen large Gaussians each, which the dense splatter draws."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor
from torch.nn.functional import pad

from wholepart.cameras import Cameras
from wholepart.errors import InputError
from wholepart.geometry.meshes import Mesh, grid_round, level_surface, visual_hull
from wholepart.rendering.floor_shadows import CASTERS
from wholepart.rendering.part_splatting import (
    SURFACE,
    Ellipsoids,
    PartGaussians,
    ProjectedParts,
    is_faint,
    project_parts,
    surface_radius,
)
from wholepart.scene import Rendering
from wholepart.scene3d.blob_rendering import render_background, render_image, render_objects
from wholepart.scene3d.gaussians import HALF_WIDTH, NO_OWNER, AlphaGaussians, Background, Gaussians
from wholepart.scene3d.ray_background import RayBackground

MESH_VOXELS = 32  # along the longest side of an object's box
FARTHEST_TAIL = 5  # standard deviations from a cut, beyond which a Gaussian is whole on one side and gone on the other


@dataclass(repr=False, eq=False)
class Blobs(Gaussians):
    """Rows come in *parts* of `part_size`, and an object is one part or several.

    The last `CASTERS` rows of each part are not seen, and only cast its shadows. `rendering/part_splatting.py` says
    how parts are drawn, and what the three fields below mean.
    """

    blend_logit: Float[Tensor, "*S N"]
    facing: Float[Tensor, "*S N 3"]
    specular: Float[Tensor, "*S N 3"]
    part_size: int
    thickness: float
    """A standard deviation that is added to every Gaussian in every direction, so that none falls between pixels."""
    overlap: float = 0.0
    """Is added to each log density where a part's extent is measured, since neighbours make its surface together."""

    directional: ClassVar = ("facing", "specular")

    @staticmethod
    def of(parts: PartGaussians, owner: Int[Tensor, "S K"], thickness: float, overlap: float = 0.0) -> "Blobs":
        """A batch, from its parts and the object that each belongs to. Absent parts become padding."""

        def rows(field: Tensor) -> Tensor:
            """From (S, ..., K, G) to (S, N, ...)."""
            return field.flatten(-2).movedim(-1, 1).contiguous()

        def rows_of_body(field: Tensor) -> Tensor:
            return rows(pad(field, (0, CASTERS)))

        affine = torch.cat([parts.body.affine, parts.casters.affine], -1)
        part_size = affine.shape[-1]
        return Blobs(
            mean=rows(affine[:, :, 0]),
            axes=rows(affine[:, :, 1:].transpose(1, 2)),
            log_density=rows(torch.cat([parts.body.log_density, parts.casters.log_density], -1)),
            colour=rows_of_body(parts.colour_logit.sigmoid()),
            owner=owner.masked_fill(parts.presence == 0, NO_OWNER).repeat_interleave(part_size, 1),
            blend_logit=rows_of_body(parts.blend_logit),
            facing=rows_of_body(parts.facing),
            specular=rows_of_body(parts.specular),
            part_size=part_size,
            thickness=thickness,
            overlap=overlap,
        )

    def as_parts(self) -> PartGaussians:
        """A batch, in the renderer's layout."""

        def body_and_casters(field: Tensor) -> tuple[Tensor, ...]:
            """From (S, N, ...) to (S, ..., K, G) and (S, ..., K, CASTERS)."""
            by_part = field.movedim(1, -1).unflatten(-1, self._layout)
            return by_part.split([self.part_size - CASTERS, CASTERS], -1)

        affine = body_and_casters(torch.cat([self.mean[..., None], self.axes.mT], -1))
        body, casters = map(Ellipsoids, affine, body_and_casters(self.log_density), strict=True)
        return PartGaussians(
            presence=(self._part_owner != NO_OWNER).float(),
            body=body,
            casters=casters,
            blend_logit=body_and_casters(self.blend_logit)[0],
            facing=body_and_casters(self.facing)[0],
            colour_logit=body_and_casters(self.colour)[0].logit(1e-7),
            specular=body_and_casters(self.specular)[0],
        )

    @property
    def is_seen(self) -> Bool[Tensor, " N"]:
        """False for the rows that only cast shadows."""
        row = torch.arange(self.owner.shape[-1], device=self.owner.device)
        return row % self.part_size < self.part_size - CASTERS

    def check(self, background: Background) -> None:
        if self.part_size <= CASTERS or self.owner.shape[-1] % self.part_size or not 0 < self.thickness < math.inf:
            raise ValueError(f"its Gaussians are not whole parts of {self.part_size} with a positive thickness")
        if (self.owner.unflatten(-1, self._layout) != self._part_owner[..., None]).any():
            raise ValueError("the Gaussians of one part belong to several objects")
        _lit(background)

    def reach(self, directions: Float[Tensor, "*S D 3"]) -> Float[Tensor, "*S N D"]:
        radius = surface_radius(self.log_density + self.overlap).clamp(min=1e-3) * self.is_seen
        spread = ((self.axes @ directions.mT[..., None, :, :]).square().sum(-2) + self.thickness**2).sqrt()
        is_left_out = is_faint(radius.unflatten(-1, self._layout)).flatten(-2)
        return (radius[..., None] * spread).masked_fill(is_left_out[..., None], -math.inf)

    def render(self, background: Background, cameras: Cameras, objects: int, *, layers: bool) -> Rendering:
        assert cameras.size is not None
        background = _lit(background)
        camera = background.projections(cameras)
        drawn = self._without_padding()
        parts = drawn._projected(background, cameras, camera, with_depth=True)
        rendering = render_objects(parts, drawn._part_owner, background, camera, cameras.size, objects * layers)

        rows = torch.arange(objects, device=camera.device)
        members = (drawn._part_owner[:, None, None] == rows[:, None]).float()  # (S, 1, objects, parts)
        distance = (members @ parts.centre_depth[..., None])[..., 0] / members.sum(-1)  # NaN for absent objects
        return replace(rendering, order=distance.nan_to_num(math.inf).argsort(dim=-1, stable=True).argsort(-1))

    @staticmethod
    def images(variants: Sequence["Blobs"], background: Background, cameras: Cameras) -> list[Tensor]:
        """The `image` that `render` gives of each batch. Their background is drawn once."""
        assert cameras.size is not None
        background = _lit(background)
        camera = background.projections(cameras)
        bare, _ = render_background(background, camera, cameras.size)
        projected = (
            one._without_padding()._projected(background, cameras, camera, with_depth=False) for one in variants
        )
        return [render_image(parts, background.lighting, bare) for parts in projected]

    def mesh(self, detail: float = 1.0) -> Mesh:
        """The visual hull: what looks half opaque from every side. So hollows are filled.

        The density's own level surface would be a shell, open wherever no training camera could look in.
        """
        voxels = round(MESH_VOXELS * detail)
        seen = self.pick(self.is_seen).on_cpu_in_float64()
        covariance = seen._covariance
        grid = grid_round(self.bounds(), voxels, margin=3)
        hull = visual_hull(seen.mean, covariance, seen.log_density, grid.points, 2 * voxels)
        level = min(SURFACE, float(hull.max()) - 1)  # Even a faint object gets a surface.
        vertices, faces = level_surface(hull - level, grid)
        whitened = (vertices - seen.mean[:, None]) @ torch.linalg.cholesky(covariance.inverse())  # (N, vertices, 3)
        log_weight = (seen.log_density + seen.blend_logit)[:, None] - 0.5 * whitened.square().sum(-1)
        return Mesh(vertices, faces, log_weight.softmax(0).T @ seen.colour)

    def for_alpha_blending(self) -> AlphaGaussians:
        """Those Gaussians are at most opaque where these can be denser, so dense ones widen to keep their outline."""
        seen = self.pick(self.is_seen).on_cpu_in_float64()
        opacity = 1 - (-(2 * seen.log_density).exp()).exp()
        widening = (surface_radius(seen.log_density) / HALF_WIDTH).clamp(min=1)
        return AlphaGaussians(seen.mean, seen._covariance * widening[:, None, None], opacity, seen.colour)

    def halves(self, point: Float[Tensor, " 3"], normal: Float[Tensor, " 3"]) -> tuple["Blobs", "Blobs"]:
        """These Gaussians are large, so each half gets its share of every one that the plane goes through."""
        return self._ahead_of(point, -normal), self._ahead_of(point, normal)

    def _ahead_of(self, point: Float[Tensor, " 3"], normal: Float[Tensor, " 3"]) -> "Blobs":
        """The parts that have a mean ahead of a plane. Each Gaussian gets the moments of its own piece there."""
        height = (self.mean - point) @ normal
        has_piece = ((height > 0) & self.is_seen).view(self._layout).any(1).repeat_interleave(self.part_size)
        along = self.axes @ normal  # (N, 3): the normal, in each Gaussian's whitened frame
        deviation = along.norm(dim=1).clamp(min=1e-6)
        whitened_normal = along / deviation[:, None]
        step = (whitened_normal[:, None] @ self.axes)[:, 0]  # one standard deviation towards the plane's front

        # The mass, mean and variance of a standard normal distribution that is cut off below -z.
        z = (height / deviation).clamp(-FARTHEST_TAIL, FARTHEST_TAIL)
        log_mass = torch.special.log_ndtr(z)
        shift = (-0.5 * z.square() - log_mass).exp() / math.sqrt(2 * math.pi)
        narrowing = (1 - shift * (shift + z)).sqrt()
        pieces = replace(
            self,
            mean=self.mean + shift[:, None] * step,
            axes=self.axes - (1 - narrowing)[:, None, None] * whitened_normal[:, :, None] * step[:, None],
            log_density=self.log_density + log_mass - narrowing.log(),
        )
        return pieces.pick(has_piece)

    @property
    def _layout(self) -> tuple[int, int]:
        """The number of parts, and of rows in each."""
        return self.owner.shape[-1] // self.part_size, self.part_size

    @property
    def _part_owner(self) -> Int[Tensor, "*S K"]:
        return self.owner[..., :: self.part_size]

    @property
    def _covariance(self) -> Float[Tensor, "*S N 3 3"]:
        return self.axes.mT @ self.axes + self.thickness**2 * torch.eye(3, device=self.axes.device)

    def _projected(
        self, background: RayBackground, cameras: Cameras, camera: Float[Tensor, "S V 3 4"], *, with_depth: bool
    ) -> ProjectedParts:
        """Of a batch. Takes the cameras and their `projections`."""
        assert cameras.pose is not None
        eye = cameras.pose[..., :3, 3:]
        lamp = background.lighting, background.lamp_slant
        return project_parts(self.as_parts(), camera, eye, *lamp, self.thickness, with_depth=with_depth)

    def _without_padding(self) -> "Blobs":
        """Of a batch: without the last parts if no scene uses them, but with one part at least."""
        if not self.owner.shape[1]:
            empty = self.map(lambda tensor: tensor.new_zeros(len(tensor), self.part_size, *tensor.shape[2:]))
            return replace(empty, owner=torch.full_like(empty.owner, NO_OWNER))
        is_used = (self._part_owner != NO_OWNER).any(0).tolist()
        parts = 1 + max((k for k, used in enumerate(is_used) if used), default=0)
        return self if parts == len(is_used) else self.map(lambda tensor: tensor[:, : parts * self.part_size])


def _lit(background: Background) -> RayBackground:
    if not isinstance(background, RayBackground):
        raise InputError(f"Blobs need the lamp of a RayBackground, which a {type(background).__name__} does not have")
    return background
