"""Surfaces made of many small Gaussians, which the sparse splatter draws."""

import math
from dataclasses import dataclass
from typing import ClassVar

import torch
from jaxtyping import Float, Int
from torch import Tensor
from torch.nn.functional import interpolate, normalize

from wholepart.cameras import Cameras
from wholepart.geometry.meshes import Discs, Mesh
from wholepart.geometry.pinholes import Pinholes
from wholepart.geometry.sections import cross_section
from wholepart.rendering.sparse_splatting import FLAT, Overlaps, add_up, project, take, visible_splats
from wholepart.scene import Rendering
from wholepart.scene3d.gaussians import HALF_WIDTH, NO_OWNER, AlphaGaussians, Background, Gaussians

WIDEST_SPREAD = 1.3  # pixels. Where the usual splat would be wider, objects are drawn smaller and then enlarged.
LEAST_DRAWN_SIDE = 256  # pixels, below which an image is never drawn smaller
SURFEL_OVERLAP = 0.62  # a surfel's standard deviation, as a share of the square root of the area that it stands for
SURFEL_THICKNESS = 0.02  # as a share of that standard deviation
MESH_VOXELS = 48  # along the longest side of an object's box
# Blended one by one, surfels whose densities sum to 1 would hide only two thirds of what is behind them.
BLENDED_GAIN = 8.0
BLENDED_WIDENING = 1.15


@dataclass(repr=False, eq=False)
class Splats(Gaussians):
    """An object is opaque where the densities of its Gaussians sum to 1, and its outline is where they sum to 1/2.

    A flat Gaussian is a surfel: its third axis is the outward normal, and it cannot be seen from behind.
    """

    view_colour: Float[Tensor, "*S N 3 3"]
    """For each channel, the vector whose product with the unit direction to the eye is added to the colour."""

    directional: ClassVar = ("view_colour",)

    @staticmethod
    def round(
        mean: Float[Tensor, "N 3"], radius: Float[Tensor, " N"], colour: Float[Tensor, "N 3"], owner: Int[Tensor, " N"]
    ) -> "Splats":
        """Soft balls, each of which is half opaque at its `radius`."""
        axes = torch.eye(3, device=mean.device) * (radius / HALF_WIDTH)[:, None, None]
        return Splats(mean, axes, torch.zeros_like(radius), colour, owner, torch.zeros_like(axes))

    @staticmethod
    def surfels(
        mean: Float[Tensor, "N 3"],
        area_normal: Float[Tensor, "N 3"],
        spacing: float,
        colour: Float[Tensor, "N 3"],
        owner: Int[Tensor, " N"],
    ) -> "Splats":
        """Discs that tile a surface, about `spacing` apart. Each normal is as long as the area that its disc covers."""
        area = (area_normal.square().sum(1) + 1e-8 * spacing**4).sqrt()
        x, y, z = (area_normal / area[:, None]).unbind(1)
        # An orthonormal basis round each normal, without branches (Duff et al., 2017).
        sign = torch.where(z < 0, -1.0, 1.0)
        factor = -1 / (sign + z)
        first = torch.stack([1 + sign * x * x * factor, sign * x * y * factor, -sign * x], 1)
        second = torch.stack([x * y * factor, sign + y * y * factor, -y], 1)
        spread = SURFEL_OVERLAP * spacing
        axes = spread * torch.stack([first, second, SURFEL_THICKNESS * torch.stack([x, y, z], 1)], 1)
        log_density = (area / (2 * math.pi * spread**2)).log()
        return Splats(mean, axes, log_density, colour, owner, torch.zeros_like(axes))

    def reach(self, directions: Float[Tensor, "*S D 3"]) -> Float[Tensor, "*S N D"]:
        """A surfel lies in its surface and does not stand out from it, so only the shortest axis counts."""
        radius = HALF_WIDTH * self.axes.norm(dim=-1).amin(-1, keepdim=True)
        return radius.expand(*radius.shape[:-1], directions.shape[-2])

    def mesh(self, detail: float = 1.0) -> Mesh:
        own = self.on_cpu_in_float64()
        widths = HALF_WIDTH * own.axes.norm(dim=-1)
        half_thickness = widths.amin(1)
        normal = normalize(own.axes[:, 2], dim=1) * own._is_surfel[:, None]
        area = 2 * math.pi * own.log_density.exp() * own.axes[:, :2].norm(dim=-1).prod(1)
        discs = Discs(own.mean, normal, widths.amax(1) - half_thickness, half_thickness, area, own.colour.clamp(0, 1))
        return discs.mesh(round(MESH_VOXELS * detail))

    def for_alpha_blending(self) -> AlphaGaussians:
        own = self.on_cpu_in_float64()
        axes = own.axes * torch.where(own._is_surfel, BLENDED_WIDENING, 1.0)[:, None, None]
        opacity = 1 - (-BLENDED_GAIN * own.log_density.exp()).exp()
        return AlphaGaussians(own.mean, axes.mT @ axes, opacity, own.colour, own.view_colour)

    def halves(self, point: Float[Tensor, " 3"], normal: Float[Tensor, " 3"]) -> tuple["Splats", "Splats"]:
        """Surfels are only a skin, so each half gets new ones on the cut, in the colour of the nearest old one."""
        from scipy.spatial import KDTree

        behind, ahead = super().halves(point, normal)
        if not len(behind.mean) or not len(ahead.mean) or not self._is_surfel.any():
            return behind, ahead
        spacing = float(self.axes.detach()[self._is_surfel, 0].norm(dim=1).median()) / SURFEL_OVERLAP
        places = cross_section(self.mesh(), point, normal, spacing)
        nearest = KDTree(self.mean.detach().cpu().numpy()).query(places.numpy())[1]
        rows = torch.from_numpy(nearest).to(self.owner)
        area_normal = (spacing**2 * normal).expand(len(rows), 3)
        face_ahead, face_behind = (
            Splats.surfels(places.to(self.mean), side * area_normal, spacing, self.colour[rows], self.owner[rows])
            for side in (1, -1)
        )
        return behind.joined(face_ahead), ahead.joined(face_behind)

    @property
    def _is_surfel(self) -> Tensor:
        first, _, third = self.axes.norm(dim=-1).unbind(-1)
        return third < FLAT * first

    def colour_towards(self, eyes: Float[Tensor, "M 3"], rows: Int[Tensor, " M"]) -> Float[Tensor, "3 M"]:
        """The colours of some of one scene's Gaussians, each as seen from its own eye."""
        direction = normalize(eyes - self.mean[rows], dim=1).T.contiguous()
        view_colour = take(self.view_colour.flatten(1).T, rows).view(3, 3, -1)
        return take(self.colour.T, rows) + (view_colour * direction).sum(1)

    def render(self, background: Background, cameras: Cameras, objects: int, *, layers: bool) -> Rendering:
        behind, behind_depth = background.render(cameras, bare=False)
        bare = background.render(cameras, bare=True)[0]
        views = []
        for scene, gaussians in enumerate(self):
            pinholes = Pinholes.of(cameras[scene])
            owned = gaussians if (gaussians.owner != NO_OWNER).all() else gaussians.pick(gaussians.owner != NO_OWNER)
            for view in range(len(pinholes)):
                of_background = behind[scene, view], behind_depth[scene, view], bare[scene, view]
                views.append(owned._render_view(pinholes[view : view + 1], *of_background, objects, layers))
        fields = {name: torch.stack([getattr(view, name) for view in views]) for name in vars(views[0])}
        return Rendering(**{name: field.unflatten(0, behind.shape[:2]) for name, field in fields.items()})

    def _render_view(
        self, camera: Pinholes, behind: Tensor, behind_depth: Tensor, bare: Tensor, objects: int, layers: bool
    ) -> Rendering:
        """The fields of a `Rendering` without its view axis."""
        drawn = self._drawing_camera(camera)
        pixels = math.prod(drawn.size)
        footprints = project(self.mean, self.axes, self.log_density, drawn, visible_splats(self.mean, self.axes, drawn))
        overlaps = Overlaps.of(footprints, self.owner, drawn.size)
        weight, opacity = overlaps.weights(footprints)
        colour = self.colour_towards(drawn.eyes[footprints.view], footprints.gaussian).clamp(0, 1)
        values = overlaps.blend(weight, torch.cat([colour, footprints.depth[None]]))  # (colour and depth, F)
        share = overlaps.composite(opacity)

        def picture(channels: Float[Tensor, "C F"], index: Tensor = overlaps.pixel, count: int = 1) -> Tensor:
            """Adds fragments up into `count` images at the camera's own size: (count, C, H, W)."""
            images = add_up(channels, index, count * pixels).view(len(channels), count, *drawn.size).transpose(0, 1)
            return images if drawn is camera else interpolate(images, camera.size, mode="bilinear")

        front, front_depth, cover = picture(torch.cat([share * values, share[None]]))[0].split([3, 1, 1])
        image = front.movedim(0, -1) + (1 - cover[0, ..., None]) * behind
        is_object = cover[0] > 0.5
        depth = torch.where(is_object, (front_depth / cover.clamp(min=0.5))[0], behind_depth)
        owner = _likeliest_owner(overlaps, share.detach() + 1e-6, drawn.size, camera.size) + 1

        if layers:
            slot = overlaps.owner * pixels + overlaps.pixel
            tinted, amodal = picture(torch.cat([opacity * values[:3], opacity[None]]), slot, objects).split([3, 1], 1)
            appearance = (tinted / amodal.clamp(min=1e-6)).movedim(1, -1).clamp(0, 1)
        else:
            amodal, appearance = image.new_zeros(0, 1, *camera.size), image.new_zeros(0, *camera.size, 3)
        order = self._depth_order(camera, objects)
        return Rendering(image.clamp(0, 1), owner * is_object, owner, amodal[:, 0], appearance, bare, order, depth)

    @torch.no_grad()
    def _drawing_camera(self, camera: Pinholes) -> Pinholes:
        """The camera itself, or a coarser one where it has many more pixels than the objects have Gaussians."""
        some = slice(None, None, max(1, len(self.mean) // 1000))
        projection = camera.project(self.mean[some])
        spread = (camera.intrinsics[0, 0] * self.axes[some, 0].norm(dim=1) / projection.depth[0])[projection.in_view[0]]
        factor = WIDEST_SPREAD / float(spread.quantile(0.25)) if len(spread) else 1.0
        factor = max(factor, LEAST_DRAWN_SIDE / max(camera.size))
        return camera if factor > 0.8 else camera.resized(*(max(1, round(factor * side)) for side in camera.size))

    @torch.no_grad()
    def _depth_order(self, camera: Pinholes, objects: int) -> Int[Tensor, " K"]:
        depth = (self.mean - camera.eyes) @ camera.forward[0]
        total, count = add_up(torch.stack([depth, torch.ones_like(depth)]), self.owner, objects)
        return (total / count).nan_to_num(math.inf).argsort(stable=True).argsort()


def _likeliest_owner(
    overlaps: Overlaps, share: Float[Tensor, " F"], drawn: tuple[int, int], size: tuple[int, int]
) -> Int[Tensor, "H W"]:
    """The object with the largest share of each pixel of an image of `size`, from fragments at the `drawn` size."""
    best = share.new_zeros(size)
    owner = torch.zeros_like(best, dtype=torch.long)
    for k in overlaps.owner.unique().tolist():
        own = add_up((share * (overlaps.owner == k))[None], overlaps.pixel, math.prod(drawn)).view(1, 1, *drawn)
        own = (own if drawn == size else interpolate(own, size, mode="bilinear"))[0, 0]
        owner.masked_fill_(own > best, k)
        best = best.maximum(own)
    return owner
