"""The differentiable renderer of *parts*: solids of a few dozen large Gaussians each.

Within a part nothing is sorted. Its densities add up to d, its opacity is 1 - exp(-d^2), and its colour is a weighted
mean in which the Gaussians on the eye's side count most. The parts are then composited in the order of their depths,
over a background that their shadows darken. Channels come before the part and Gaussian axes, which is faster on a CPU.
"""

import math
from dataclasses import dataclass, replace

import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn.functional import pad

from wholepart.rendering.compositing import compositing_weights
from wholepart.rendering.floor_shadows import CASTERS, Lighting
from wholepart.rendering.splatting import monomials, project_gaussians, splat
from wholepart.tensors import Bundle

SURFACE = 0.5 * math.log(math.log(2))  # the log density at which the opacity is a half
GREATEST_DENSITY = 3  # Opacity must stay below 1 for compositing; at this density it is 0.9999.
FAINT_RADIUS = 0.5  # standard deviations. A Gaussian with a smaller `surface_radius` does not shape the outline.


def surface_radius(log_density: Float[Tensor, "*batch"]) -> Float[Tensor, "*batch"]:
    """In standard deviations, where a lone Gaussian with this log density at its mean is half opaque."""
    return (2 * (log_density - SURFACE)).clamp(min=0).sqrt()


def is_faint(radius: Float[Tensor, "*parts G"]) -> Tensor:
    """Which Gaussians, by their `surface_radius`, add nothing to the extent of their part. Never all of a part's."""
    return radius < radius.amax(-1, keepdim=True).clamp(max=FAINT_RADIUS)


@dataclass(repr=False, eq=False)
class Ellipsoids(Bundle):
    """The shapes of G Gaussians in each of K parts."""

    affine: Float[Tensor, "B 3 4 K G"]
    """The `mean` and the three `axes` as the columns of one matrix, so that one product transforms them all."""
    log_density: Float[Tensor, "B K G"]
    """At the mean."""

    @property
    def batch_size(self) -> int:
        return len(self.affine)

    @property
    def mean(self) -> Float[Tensor, "B 3 K G"]:
        return self.affine[:, :, 0]

    @property
    def axes(self) -> Float[Tensor, "B 3 3 K G"]:
        """The columns of a matrix A, with covariance A A^T."""
        return self.affine[:, :, 1:]

    @property
    def centre(self) -> Float[Tensor, "B 3 K"]:
        """Of each part."""
        return self.mean.mean(-1)

    @property
    def bottom(self) -> Float[Tensor, "B K"]:
        """The height of each part's lowest point."""
        radius = surface_radius(self.log_density)
        lowest = self.mean[:, 2] - radius * self.axes[:, 2].norm(dim=1)
        return lowest.masked_fill(is_faint(radius), torch.inf).amin(-1)


@dataclass(repr=False, eq=False)
class PartGaussians(Bundle):
    """K parts in each of B scenes. Where a field depends on the view, d is the unit direction from part to eye."""

    presence: Float[Tensor, "B K"]
    """Scales each part's opacity and shadows."""
    body: Ellipsoids
    """The G Gaussians that are seen."""
    casters: Ellipsoids
    """Those that only cast shadows."""
    blend_logit: Float[Tensor, "B K G"]
    """A Gaussian's weight in its part's colour is its density times exp(blend_logit + facing . d)."""
    facing: Float[Tensor, "B 3 K G"]
    colour_logit: Float[Tensor, "B 3 K G"]
    """A Gaussian's colour is sigmoid(colour_logit + specular . d): first-order spherical harmonics, in grey."""
    specular: Float[Tensor, "B 3 K G"]

    @property
    def batch_size(self) -> int:
        return len(self.presence)

    def scaled(self, factor: Float[Tensor, "B K"]) -> "PartGaussians":
        """With each part resized about its centre."""
        centre = pad(self.body.centre[:, :, None, :, None], (0, 0, 0, 0, 0, 3))  # It moves the mean, and not the axes.
        body, casters = (
            replace(shapes, affine=centre.lerp(shapes.affine, factor[:, None, None, :, None]))
            for shapes in (self.body, self.casters)
        )
        return replace(self, body=body, casters=casters)


@dataclass
class PixelBatch:
    """P pixels in each of V views, with all about them that does not depend on the parts."""

    camera: Float[Tensor, "B V 3 4"]
    eye: Float[Tensor, "B V 3 1"]
    monomials: Float[Tensor, "B V 6 P"]
    background: Float[Tensor, "B V 3 P"]

    @staticmethod
    def of(
        camera: Float[Tensor, "B V 3 4"],
        eye: Float[Tensor, "B V 3 1"],
        xy: Float[Tensor, "*views P 2"],
        background: Float[Tensor, "B V 3 P"],
    ) -> "PixelBatch":
        """Takes the pixels' image coordinates: the same for all views, or each view's own."""
        return PixelBatch(camera, eye, monomials(xy).expand(*camera.shape[:2], -1, -1), background)


@dataclass
class ProjectedParts:
    """Parts as V cameras see them: all about them that does not depend on the pixels."""

    presence: Float[Tensor, "B K"]
    conics: Float[Tensor, "B V K G 6"]
    shadow_conics: Float[Tensor, "B V K C 6"]
    values: Float[Tensor, "B V K channels G"]
    """What splatting sums: 1 for the density, the blend weight, and the weighted colour and any weighted depth."""
    centre_depth: Float[Tensor, "B V K"]


@dataclass
class RenderedParts:
    image: Float[Tensor, "B V 3 P"]
    alpha: Float[Tensor, "B V K P"]
    """The opacity of each complete part."""
    weight: Float[Tensor, "B V K P"]
    """The compositing weights: what is visible of that."""
    transmittance: Float[Tensor, "B V 1 P"]
    """What all parts together leave for the background."""
    colour: Float[Tensor, "B V K 3 P"]
    centre_depth: Float[Tensor, "B V K"]
    surface_depth: Float[Tensor, "B V K P"] | None


def render_parts(
    parts: PartGaussians,
    pixels: PixelBatch,
    lighting: Lighting,
    slant: Float[Tensor, "B 2"],
    thickness: float,
    *,
    with_depth: bool = False,
) -> RenderedParts:
    """Equations W4 and W5 of docs/welis3d.md, up to the likelihood.

    `slant` places the lamp, as `Lighting` says. `thickness` is added to every Gaussian's standard deviations.
    """
    projected = project_parts(parts, pixels.camera, pixels.eye, lighting, slant, thickness, with_depth=with_depth)
    return draw_parts(projected, lighting, pixels.monomials, pixels.background)


def project_parts(
    parts: PartGaussians,
    camera: Float[Tensor, "B V 3 4"],
    eye: Float[Tensor, "B V 3 1"],
    lighting: Lighting,
    slant: Float[Tensor, "B 2"],
    thickness: float,
    *,
    with_depth: bool,
) -> ProjectedParts:
    """The first half of `render_parts`."""
    conics, shadow_conics, depth = _project(parts, camera, lighting, slant, thickness)
    blend_weight, colour = _appearance(parts, eye)
    channels = [torch.ones_like(blend_weight), blend_weight, blend_weight * colour]  # each (B, V, 1 or 3, K, G)
    if with_depth:
        channels.append(blend_weight * _front_depth(parts.body, camera, depth)[:, :, None])
    values = torch.cat(channels, 2).transpose(2, 3)
    return ProjectedParts(parts.presence, conics, shadow_conics, values, depth.detach().mean(-1))


def draw_parts(
    parts: ProjectedParts, lighting: Lighting, pixels: Float[Tensor, "B V 6 P"], background: Float[Tensor, "B V 3 P"]
) -> RenderedParts:
    """The second half, at pixels that are given by their `monomials`."""
    sums = splat(parts.conics, parts.values, pixels)  # (B, V, K, channels, P)
    density, total_weight, weighted = sums.split([1, 1, sums.shape[3] - 2], 3)
    means = weighted / (total_weight + 1e-6)
    part_colour, surface_depth = (means[:, :, :, :3], means[:, :, :, 3]) if means.shape[3] > 3 else (means, None)

    opacity = 1 - (-density.squeeze(3).clamp(max=GREATEST_DENSITY).square()).exp()  # (B, V, K, P)
    alpha = opacity * parts.presence[:, None, :, None]
    weight, transmittance = compositing_weights(alpha, parts.centre_depth)

    # Light adds up, and sRGB colours are about its square root. Blending the colours would shrink every dark object.
    behind = lighting.shading(parts.shadow_conics, parts.presence, pixels) * background
    light_of_parts = (weight[:, :, :, None] * (part_colour * part_colour)).sum(2)
    image = (torch.addcmul(light_of_parts, transmittance, behind * behind) + 1e-6).sqrt()
    return RenderedParts(image, alpha, weight, transmittance, part_colour, parts.centre_depth, surface_depth)


def _project(
    parts: PartGaussians,
    camera: Float[Tensor, "B V 3 4"],
    lighting: Lighting,
    slant: Float[Tensor, "B 2"],
    thickness: float,
) -> tuple[Float[Tensor, "B V K G 6"], Float[Tensor, "B V K C 6"], Float[Tensor, "B V K G"]]:
    """The conics of the bodies and of their shadows, which are projected in one call, and the bodies' depths."""
    affine = torch.cat([parts.body.affine, lighting.onto_floor(parts.casters.affine, slant)], -1)
    log_density = torch.cat([parts.body.log_density, parts.casters.log_density], -1)  # (B, K, G + C)
    conics, depth = project_gaussians(camera, affine.flatten(3), log_density.flatten(1), thickness)
    layout = log_density.shape[1:]
    body_conics, shadow_conics = conics.unflatten(2, layout).split([layout[1] - CASTERS, CASTERS], 3)
    return body_conics, shadow_conics, depth.unflatten(2, layout)[..., :-CASTERS]


def _appearance(
    parts: PartGaussians, eye: Float[Tensor, "B V 3 1"]
) -> tuple[Float[Tensor, "B V 1 K G"], Float[Tensor, "B V 3 K G"]]:
    """Each Gaussian's blend weight and colour, as each eye sees it."""
    to_eye = eye - parts.body.centre.detach()[:, None]  # (B, V, 3, K)
    to_eye = (to_eye * (to_eye * to_eye).sum(2, keepdim=True).rsqrt())[..., None]
    facing = (parts.facing[:, None] * to_eye).sum(2, keepdim=True)
    specular = (parts.specular[:, None] * to_eye).sum(2, keepdim=True)
    return (parts.blend_logit[:, None, None] + facing).exp(), (parts.colour_logit[:, None] + specular).sigmoid()


def _front_depth(
    body: Ellipsoids, camera: Float[Tensor, "B V 3 4"], depth: Float[Tensor, "B V K G"]
) -> Float[Tensor, "B V K G"]:
    """The depth of each Gaussian's near side, from that of its mean."""
    size = body.axes.square().sum((1, 2)).sqrt()
    depth_per_length = camera[..., 2, :3].norm(dim=-1)
    return depth - size[:, None] * depth_per_length[..., None, None]
