"""A scene of 3D objects, which can be rendered from anywhere and edited."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from wholepart.cameras import Cameras
from wholepart.errors import InputError
from wholepart.models.welis3d.background import ground_depth
from wholepart.models.welis3d.renderer import Canvas
from wholepart.models.welis3d.shapes import SHADOWS, Parts, surface_radius
from wholepart.parts.places import extent
from wholepart.rendering.pixels import lattice
from wholepart.scene import Rendering, Scene
from wholepart.tensors import as_tensor

if TYPE_CHECKING:
    from wholepart.models.welis3d.model import WeLIS3D

BAND_PIXELS = 1 << 14  # a large image is drawn in bands, so that memory does not grow with Gaussians times pixels
MAX_OBJECTS = 255  # labels are stored as bytes


@dataclass(repr=False, eq=False)
class Scene3D(Scene):
    """Object k is row k of `presence`, `latent` and `position`, and has label k + 1. Edits return a new scene."""

    parts: Parts
    """The Gaussians, in stage coordinates. There are as many parts as rows."""
    part_of: Tensor
    """(K,): the object that each part belongs to."""
    background_code: Tensor
    light: Tensor
    model: "WeLIS3D"

    @property
    def full(self) -> Tensor:
        """Whether every slot is in use, so that there may be objects that the scene does not hold."""
        return (self.parts.presence > 0).all(-1)

    @property
    def position(self) -> Tensor:
        """(K, 3): the centre of each object's `box` in the user's world; NaN when absent."""
        return self.box.mean(-2)

    @property
    def box(self) -> Tensor:
        """(K, 2, 3): the lowest and highest corner of each object, along the user's world axes; NaN when absent."""
        frame, geometry = self.model.frame, self.parts.geometry[..., :-SHADOWS]
        mean = frame.to_world(geometry[..., 0, :, :].movedim(-3, -1))
        axes = torch.einsum("wc,...cakg->...kgwa", geometry.new_tensor(frame.axes), geometry[..., 1:, :, :])
        radius = surface_radius(self.parts.tone[..., 0, :, :-SHADOWS, None]).clamp(min=1e-3)
        half = frame.unit * radius * (axes.square().sum(-1) + self.model.renderer.thickness**2).sqrt()
        solid = radius >= radius.amax(-2, keepdim=True).clamp(max=0.5)
        ends = torch.stack([half - mean, mean + half], -2).masked_fill(~solid[..., None], -torch.inf).amax(-3)
        ends = torch.where(self._members()[..., None, None], ends[..., None, :, :, :], -torch.inf).amax(-3)
        return (ends * ends.new_tensor([[-1], [1]])).masked_fill(~self.present[..., None, None], torch.nan)

    def recoded(self, latent: Tensor) -> "Scene3D":
        """Each object becomes the one part that its latent describes, so refinement's detail and edits are lost."""
        scenes = replace(self, latent=latent).batched()
        with torch.no_grad():
            parts = self.model.parts(scenes.latent, scenes.present.float())
        own = torch.arange(latent.shape[-2], device=latent.device).expand_as(scenes.present)
        scenes = replace(scenes, parts=parts, part_of=own)
        return scenes[0] if self.batch_size is None else scenes

    def remove(self, k: int) -> "Scene3D":
        """Without object k. The others keep their numbers."""
        parts = replace(self.parts, presence=self.parts.presence * ~self.parts_of(k))
        return replace(
            self, parts=parts, presence=self.presence.index_fill(0, self.part_of.new_tensor(k % len(self.presence)), 0)
        )

    def move(self, k: int, by: Sequence[float] | Tensor) -> "Scene3D":
        """With object k moved by a displacement (x, y, z) in the user's world."""
        shift = as_tensor("by", by, torch.float32).to(self.presence.device)
        if shift.shape != (3,) or not shift.isfinite().all():
            raise InputError(f"a displacement is three finite numbers, not {by}")
        return self._transform(k, torch.eye(3), 1.0, lambda centre: self.model.frame.from_world(shift) + centre)

    def turn(self, k: int, degrees: float) -> "Scene3D":
        """With object k turned about the vertical through its centre, anticlockwise seen from above."""
        if not math.isfinite(degrees):
            raise InputError(f"an angle must be finite, not {degrees}")
        cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
        return self._transform(k, torch.tensor([[cos, -sin, 0], [sin, cos, 0], [0, 0, 1]]), 1.0, lambda centre: centre)

    def scale(self, k: int, factor: float) -> "Scene3D":
        """With object k `factor` times as large. Its lowest point stays where it is, so it stays on the floor."""
        if not 0 < factor < math.inf:
            raise InputError(f"a scale factor must be positive, not {factor}")
        lowest = self.parts.bottom[self.parts_of(k)].min()
        return self._transform(
            k, torch.eye(3), factor, lambda centre: torch.cat([centre[:2], lowest + factor * (centre[2:] - lowest)])
        )

    def copy(self, k: int, by: Sequence[float] | Tensor = (0, 0, 0)) -> "Scene3D":
        """With a copy of object k, moved `by`. The copy is the last object, number -1."""
        return self.insert(self, k, by)

    def insert(self, other: "Scene3D", k: int, by: Sequence[float] | Tensor = (0, 0, 0)) -> "Scene3D":
        """With object k of another scene, where it stood there plus `by`. It becomes the last object, number -1."""
        self._require_single()
        if (
            not isinstance(other, Scene3D)
            or other.model.frame != self.model.frame
            or other.parts.tone.shape[-1] != self.parts.tone.shape[-1]
        ):
            raise InputError("objects can be brought in only from a scene of the same model")
        mine, rows = other.parts_of(k), len(self.presence) + int(other.parts_of(k).sum())
        if rows > MAX_OBJECTS:
            raise InputError(f"a scene holds at most {MAX_OBJECTS} parts")
        added = {
            name: torch.cat([own, getattr(other.parts, name)[..., mine, :]], -2)
            for name, own in vars(self.parts).items()
            if name != "presence"
        }
        presence = torch.nn.functional.pad(self.presence, (0, rows - len(self.presence)))
        presence[-1] = other.presence[k]
        return replace(
            self,
            presence=presence,
            latent=torch.cat([self.latent, other.latent[k].expand(rows - len(self.latent), -1)]),
            parts=Parts(torch.cat([self.parts.presence, other.parts.presence[mine]]), **added),
            part_of=torch.cat([self.part_of, torch.full_like(other.part_of[mine], rows - 1)]),
        ).move(-1, by)

    def _transform(self, k: int, rotation: Tensor, factor: float, new_centre: Callable[[Tensor], Tensor]) -> "Scene3D":
        mine, frame, rotation = self.parts_of(k), self.model.frame, rotation.to(self.latent)
        centre = frame.from_world(self.position[k] - self.latent.new_tensor(frame.origin))
        geometry, outlook = self.parts.geometry.clone(), self.parts.outlook.clone()
        geometry[:, :, mine] = torch.tensordot(factor * rotation, geometry[:, :, mine], 1)
        geometry[:, 0, mine] += (new_centre(centre) - factor * rotation @ centre)[:, None, None]
        outlook[:, :, mine] = torch.tensordot(rotation, outlook[:, :, mine], 1)
        return replace(self, parts=replace(self.parts, geometry=geometry, outlook=outlook))

    def parts_of(self, k: int) -> Tensor:
        """Which of the `parts` make up object k: (K,), bool."""
        self._require_single()
        if not -len(self.presence) <= k < len(self.presence) or not self.present[k]:
            raise InputError(f"there is no object {k}; this scene has objects {self.present.nonzero()[:, 0].tolist()}")
        return self._members()[k]

    def _require_single(self) -> None:
        if self.batch_size is not None:
            raise InputError("only one scene can be edited at a time; pick it first, as in scenes[0]")

    def _members(self) -> Tensor:
        """(K objects, K parts), bool."""
        rows = torch.arange(self.part_of.shape[-1], device=self.part_of.device)
        return (self.part_of[..., None, :] == rows[:, None]) & (self.parts.presence[..., None, :] > 0)

    def _draw(self, cameras: Cameras) -> Rendering:
        assert cameras.size is not None
        model, size = self.model, cameras.size
        camera = model.frame.projections(cameras)
        background = model.background(camera, size).painted(self.background_code, size).flatten(-2)
        at = lattice(size, camera.device).at * extent(size, camera.device)
        # Only the parts that exist are drawn.
        kept = self.parts.presence.argsort(dim=1, descending=True, stable=True)
        kept = kept[:, : max(1, int(self.parts.presence.sum(1).max()))]
        parts = self.parts.pick(kept)
        members = self._members().take_along_dim(kept[:, None], 2)[:, None].float()

        bands = []
        for band, behind in zip(at.split(BAND_PIXELS), background.split(BAND_PIXELS, -1), strict=True):
            drawing = model.renderer(parts, self.light, Canvas.of(camera, band, behind), depth=True)
            amodal = 1 - (members @ (1 - drawing.alpha).log()).exp()
            visible = members @ drawing.share
            owner = (visible + 1e-6 * amodal).max(2).indices
            weight = drawing.alpha + 100 * drawing.share + 1e-9
            coloured = (members @ (weight[:, :, :, None] * drawing.colour).flatten(3)).unflatten(3, (3, -1))
            surface = (drawing.share * drawing.depth[:, :, :, 0]).sum(2) / (drawing.share.sum(2) + 1e-9)
            is_object = drawing.rest[:, :, 0] < 0.5
            floor = ground_depth(camera, band, model.renderer.floor)
            depth = torch.where(is_object, surface, floor) * (model.frame.unit * model.frame.distance)
            appearance = coloured / ((members @ weight)[:, :, :, None] + 1e-12)
            bands.append((drawing.image, (owner + 1) * is_object, owner + 1, amodal, appearance, depth))
        image, label, owner, amodal, appearance, depth = (
            (torch.cat(part, -1) if len(part) > 1 else part[0]).unflatten(-1, size) for part in zip(*bands, strict=True)
        )
        distance = (members @ drawing.centre_depth[..., None])[..., 0] / members.sum(-1)
        order = distance.nan_to_num(torch.inf).argsort(dim=-1, stable=True).argsort(-1)
        image, appearance, background = (
            t.movedim(-3, -1) for t in (image.clamp(0, 1), appearance.clamp(0, 1), background.unflatten(-1, size))
        )
        return Rendering(image, label, owner, amodal, appearance, background, order, depth)
