"""A scene of 3D objects, which can be rendered from anywhere, edited, saved and exported."""

import copy
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from os import PathLike
from typing import ClassVar, Self

import torch
from jaxtyping import Bool, Float, Float64
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from wholepart.cameras import Cameras
from wholepart.errors import InputError
from wholepart.geometry.checks import checked_pinholes, holds_rotation
from wholepart.geometry.similarity import (
    about_z,
    inverted,
    rotation_of,
    scale_of,
    similarity,
    transformed_points,
    transformed_poses,
)
from wholepart.scene import Fit, Rendering, Scene
from wholepart.scene3d.blobs import Blobs
from wholepart.scene3d.file import conformed, open_bundle, save_bundle
from wholepart.scene3d.gaussians import NO_OWNER, Background, Gaussians
from wholepart.scene3d.ray_background import RayBackground
from wholepart.scene3d.splats import Splats
from wholepart.scene3d.table import Table
from wholepart.tensors import as_tensor, ordinary, stacked

MAX_OBJECTS = 255  # Labels are stored as bytes.
FARTHEST_EDIT = 1e4  # canonical units, of which a scene spans about two

Vector = Sequence[float] | Tensor


@dataclass(repr=False, eq=False)
class Scene3D(Scene):
    """Object k is row k of `presence`, `latent` and `position`, and has label k + 1. Edits return a new scene.

    The Gaussians and the background are in the scene's canonical frame, where z is up and the objects lie within about
    one unit of the origin. Everything else, such as cameras, boxes and displacements, is in the user's world.
    """

    gaussians: Gaussians
    background: Background
    to_world: Float64[Tensor, "*S 4 4"]
    """The similarity from the canonical frame to the user's world."""
    metres_per_unit: Float64[Tensor, "*S"] | None = field(default=None, kw_only=True)
    """The length of that world's unit. A scene that an export has saved has it, if the export knew it."""
    decoder: Callable[[Tensor, Tensor], Gaussians] | None = field(default=None, kw_only=True)
    """If the model has one: from a batch's latents and which of them are present, to Gaussians. It is not saved."""

    draws_in_tiles: ClassVar = True

    @property
    def up(self) -> Float[Tensor, "*S 3"]:
        """The support plane's unit normal."""
        return rotation_of(self.to_world)[..., 2].float()

    @property
    def support_point(self) -> Float[Tensor, "*S 3"]:
        """A point of the support plane, among the objects."""
        point = self.to_world[..., :3, 3] + self.to_world[..., :3, 2] * self.background.support_height[..., None]
        return point.to(self._world_dtype)

    @property
    def position(self) -> Float[Tensor, "*S K 3"]:
        """The centre of each object's `box`; NaN when absent."""
        return self.box.mean(-2)

    @property
    def box(self) -> Float[Tensor, "*S K 2 3"]:
        """The lowest and highest corner of each object, along the world's axes; NaN when absent."""
        extent = self.extent(rotation_of(self.to_world).float()).double()
        corners = scale_of(self.to_world)[..., None, None, None] * extent + self.to_world[..., None, None, :3, 3]
        return corners.to(self._world_dtype)

    def extent(self, directions: Float[Tensor, "*S D 3"]) -> Float[Tensor, "*S K 2 D"]:
        """Where each object begins and ends along unit vectors, all in the canonical frame; NaN when absent."""
        along = self.gaussians.mean @ directions.mT
        reach = self.gaussians.reach(directions)
        ends = torch.stack([reach - along, along + reach], -2)  # (*S, N, 2, D)
        # Row 0 collects the Gaussians that belong to no object.
        row = (self.gaussians.owner + 1)[..., None, None].expand_as(ends)
        farthest = ends.new_full((*self.presence.shape[:-1], self.presence.shape[-1] + 1, *ends.shape[-2:]), -math.inf)
        farthest = farthest.scatter_reduce(-3, row, ends, "amax")[..., 1:, :, :]
        return (farthest * ends.new_tensor([[-1], [1]])).masked_fill(~self.present[..., None, None], math.nan)

    def gaussians_of(self, k: int) -> Gaussians:
        """Those of object k."""
        return self.gaussians.pick(self._rows_of(k))

    def recoded(self, latent: Tensor) -> "Scene3D":
        """Each object becomes what its latent describes, so refinement's detail and edits are lost."""
        if self.decoder is None:
            raise InputError(
                "this scene has no decoder of latents: only one that a generative model has just given does"
            )
        if latent.shape != self.latent.shape:
            raise InputError(f"latent has shape {tuple(latent.shape)}; expected {tuple(self.latent.shape)}")
        scenes = replace(self, latent=latent.to(self.latent)).batched()
        scenes = replace(scenes, gaussians=self.decoder(scenes.latent, scenes.present))
        return scenes[0] if self.batch_size is None else scenes

    def placed(self, to_model: Float64[Tensor, "*S 4 4"], cameras: Cameras) -> Self:
        return replace(self, to_world=inverted(to_model) @ self.to_world, cameras=cameras)

    def remove(self, k: int) -> "Scene3D":
        """Without object k. The others keep their numbers."""
        others = self.gaussians.pick(~self._rows_of(k))
        presence = self.presence.clone()
        presence[k] = 0
        return replace(self._with(others), presence=presence)

    def move(self, k: int, by: Vector) -> "Scene3D":
        """With object k moved by a displacement (x, y, z) in the user's world."""
        rows = self._rows_of(k)
        shift = self._canonical_displacement(by)
        return self._with(self.gaussians.transformed(rows, similarity(torch.eye(3).to(shift), 1.0, shift)))

    def turn(self, k: int, degrees: float | Tensor) -> "Scene3D":
        """With object k turned about the vertical through its centre, anticlockwise seen from above."""
        angle = torch.as_tensor(degrees).to(self.gaussians.mean).deg2rad()
        if angle.numel() != 1 or not angle.isfinite():
            raise InputError(f"an angle must be finite, not {degrees}")
        return self._about(k, about_z(angle.view(())), self._centre(k))

    def scale(self, k: int, factor: float | Tensor) -> "Scene3D":
        """With object k `factor` times as large. Its lowest point stays where it is, so it stays on its support."""
        if not 1 / FARTHEST_EDIT < factor < FARTHEST_EDIT:
            raise InputError(f"a scale factor must be positive, and within {FARTHEST_EDIT:g} times 1, not {factor}")
        identity = torch.eye(3).to(self.gaussians.mean)
        foot = torch.cat([self._centre(k)[:2], self.extent(identity[2:])[k, 0]])
        return self._about(k, factor * identity, foot)

    def copy(self, k: int, by: Vector = (0, 0, 0)) -> "Scene3D":
        """With a copy of object k, moved `by`. The copy is the last object, number -1."""
        return self.insert(self, k, by)

    def insert(self, other: "Scene3D", k: int, by: Vector = (0, 0, 0)) -> "Scene3D":
        """With object k of another scene, which becomes the last object, number -1.

        It keeps its size in world units, and stands on this scene's support as it stood on the other's. If the two
        scenes share a world and a support, that is the same place. It is then moved `by`.
        """
        self._require_single()
        if not isinstance(other, Scene3D) or not self._is_like(other):
            raise InputError("objects can be brought in only from a scene of the same model")
        other = other.to(self.presence.device)
        added = other.gaussians_of(k)
        added = added.transformed(added.owner >= 0, self._transform_from(other))
        return self._appended(added, other.presence[k], other.latent[k]).move(-1, by)

    def join(self, k: int, other: int) -> "Scene3D":
        """With object `other` made a part of object k. Nothing moves, and the rest keep their numbers."""
        own_rows, other_rows = self._rows_of(k), self._rows_of(other)
        if own_rows.equal(other_rows):
            raise InputError(f"object {k} cannot be joined with itself; name two objects")
        presence = self.presence.clone()
        presence[other] = 0
        owner = self.gaussians.owner.masked_fill(other_rows, k % len(presence))
        return replace(self, presence=presence, gaussians=replace(self.gaussians, owner=owner))

    def cut(self, k: int, point: Vector, normal: Vector) -> "Scene3D":
        """With object k cut in two by a plane in the user's world. Both pieces are closed, and stay where they are.

        The piece that the normal points to becomes the last object, number -1.
        """
        rows = self._rows_of(k)
        from_world = inverted(self.to_world)
        origin = transformed_points(from_world, self._vector("a point", point)[None])[0]
        direction = rotation_of(from_world) @ self._vector("a normal", normal)
        if not direction.norm() > 0:
            raise InputError("a plane's normal must not be zero")
        behind, ahead = self.gaussians.pick(rows).halves(origin.float(), (direction / direction.norm()).float())
        if not len(behind.owner) or not len(ahead.owner):
            raise InputError("the plane misses the object, so it cuts nothing off; put it through the object")
        rest = replace(self, gaussians=self.gaussians.pick(~rows).joined(behind))
        return rest._appended(ahead, self.presence[k], self.latent[k])

    def save(self, path: str | PathLike[str], *, force: bool = False) -> None:
        """Writes a file that `load_scene` opens, with no need of the model."""
        try:
            scene = conformed(replace(self, decoder=None))
            scene._check()
        except ValueError as error:
            raise InputError(f"this scene could not be opened again, so {path} was not written: {error}") from error
        save_bundle(scene, path, force=force)

    @classmethod
    def images(cls, variants: Sequence[Self], cameras: Cameras) -> list[Tensor]:
        first = variants[0]
        blobs = [scene.gaussians.batched() for scene in variants if isinstance(scene.gaussians, Blobs)]
        if len(blobs) < len(variants):
            return super().images(variants, cameras)
        if not all(first._has_same_background(other) for other in variants[1:]):
            return [image for scene in variants for image in cls.images([scene], cameras)]
        with torch.inference_mode():
            scenes = first.batched()
            images = Blobs.images(blobs, scenes.background, scenes._canonical(first._checked(cameras)))
        return [ordinary(image[0] if first.batch_size is None else image) for image in images]

    @staticmethod
    def stack(scenes: Sequence["Scene3D"]) -> "Scene3D":
        """A batch of single scenes that have equally many cameras. Those with fewer objects are padded."""
        fits = [scene.fit for scene in scenes if scene.fit is not None]
        codes = [scene.global_latent for scene in scenes if scene.global_latent is not None]
        are_codes_alike = len(codes) == len(scenes) and len({code.shape for code in codes}) == 1
        full = [scene.full for scene in scenes if scene.full is not None]
        units = [scene.metres_per_unit for scene in scenes if scene.metres_per_unit is not None]
        return Scene3D(
            presence=pad_sequence([scene.presence for scene in scenes], batch_first=True),
            latent=pad_sequence([scene.latent for scene in scenes], batch_first=True),
            global_latent=torch.stack(codes) if are_codes_alike else None,
            cameras=stacked([scene.cameras for scene in scenes]),
            gaussians=Gaussians.stack([scene.gaussians for scene in scenes]),
            background=stacked([scene.background for scene in scenes]),
            to_world=torch.stack([scene.to_world for scene in scenes]),
            fit=stacked(fits) if len(fits) == len(scenes) else None,
            full=torch.stack(full) if len(full) == len(scenes) else None,
            metres_per_unit=torch.stack(units) if len(units) == len(scenes) else None,
        )

    @property
    def _world_dtype(self) -> torch.dtype:
        return torch.float32 if self.cameras.pose is None else self.cameras.pose.dtype

    def _check(self) -> None:
        """Raises a ValueError if the fields, each of which has its annotated shape, do not make one scene."""
        objects = self.presence.shape[-1]
        if self.presence.ndim > 2 or self.batch_size == 0 or objects > MAX_OBJECTS:
            raise ValueError(
                f"presence has shape {tuple(self.presence.shape)}; a scene has up to {MAX_OBJECTS} objects"
            )
        owner = self.gaussians.owner
        if ((owner < NO_OWNER) | (owner >= objects)).any():
            raise ValueError("a Gaussian belongs to an object that the scene does not have")
        has_gaussians = self.present.new_zeros(*owner.shape[:-1], objects + 1).scatter(-1, owner + 1, True)[..., 1:]
        if not torch.equal(has_gaussians, self.present):
            raise ValueError("the objects that have Gaussians are not those that are present")
        volume = self.to_world[..., :3, :3].det()
        if not (holds_rotation(self.to_world) & ((volume / scale_of(self.to_world) ** 3 - 1).abs() < 0.01)).all():
            raise ValueError("to_world is not a rotation with a uniform scale")
        self.background.check()
        self.gaussians.check(self.background)

    def _require_single(self) -> None:
        if self.batch_size is not None:
            raise InputError("only one scene can be edited at a time; pick it first, as in scenes[0]")

    def _is_like(self, other: "Scene3D") -> bool:
        return other.gaussians.is_like(self.gaussians) and other.latent.shape[-1] == self.latent.shape[-1]

    def _rows_of(self, k: int) -> Bool[Tensor, " N"]:
        self._require_single()
        if not -len(self.presence) <= k < len(self.presence) or not self.present[k]:
            raise InputError(f"there is no object {k}; this scene has objects {self.present.nonzero()[:, 0].tolist()}")
        return self.gaussians.owner == k % len(self.presence)

    def _with(self, gaussians: Gaussians) -> "Scene3D":
        return replace(self, gaussians=gaussians, background=self.background.under(gaussians))

    def _appended(self, gaussians: Gaussians, presence: Float[Tensor, ""], latent: Float[Tensor, " Z"]) -> "Scene3D":
        """With one more object. The shadows stay as they are."""
        if len(self.presence) >= MAX_OBJECTS:
            raise InputError(f"a scene holds at most {MAX_OBJECTS} objects")
        return replace(
            self,
            presence=torch.cat([self.presence, presence[None]]),
            latent=torch.cat([self.latent, latent[None]]),
            gaussians=self.gaussians.joined(gaussians.owned_by(len(self.presence))),
        )

    def _centre(self, k: int) -> Float[Tensor, " 3"]:
        """`position` in the canonical frame."""
        self._rows_of(k)
        world_axes = rotation_of(self.to_world).float()
        return self.extent(world_axes)[k].mean(0) @ world_axes

    def _about(self, k: int, linear: Float[Tensor, "3 3"], pivot: Float[Tensor, " 3"]) -> "Scene3D":
        return self._with(self.gaussians.transformed(self._rows_of(k), similarity(linear, 1.0, pivot - linear @ pivot)))

    def _vector(self, what: str, values: Vector) -> Float64[Tensor, " 3"]:
        vector = as_tensor(what, values, torch.float64).to(self.presence.device)
        if vector.shape != (3,) or not vector.isfinite().all():
            raise InputError(f"{what} is three finite numbers, not {values}")
        return vector

    def _canonical_displacement(self, by: Vector) -> Float[Tensor, " 3"]:
        shift = inverted(self.to_world)[:3, :3] @ self._vector("a displacement", by)
        if shift.norm() > FARTHEST_EDIT:
            limit = FARTHEST_EDIT * float(scale_of(self.to_world))
            raise InputError(f"an object of this scene can be moved by at most {limit:.3g} units, not by {by}")
        return shift.float()

    def _transform_from(self, other: "Scene3D") -> Float[Tensor, "4 4"]:
        """From another scene's canonical frame to this one's."""
        through_world = (inverted(self.to_world) @ other.to_world).float()
        scale = float(scale_of(through_world))
        lift = self.background.support_height - scale * other.background.support_height
        is_level = rotation_of(through_world)[2, 2] > math.cos(math.radians(3))
        is_near = through_world[:2, 3].norm() < 2 + 2 * scale and (through_world[2, 3] - lift).abs() < 0.1
        if is_level and is_near:
            return through_world
        return similarity(torch.eye(3).to(lift), scale, torch.nn.functional.pad(lift[None], (2, 0)))

    def _has_same_background(self, other: "Scene3D") -> bool:
        own, others = (scene.background.tensors() | {"to_world": scene.to_world} for scene in (self, other))
        return own.keys() == others.keys() and all(own[name].equal(others[name]) for name in own)

    def _checked(self, cameras: Cameras) -> Cameras:
        if isinstance(cameras, Cameras):
            cameras = copy.copy(cameras)
            cameras.pose, cameras.intrinsics = checked_pinholes(cameras)
        return super()._checked(cameras)

    def _canonical(self, cameras: Cameras) -> Cameras:
        """A batch's cameras in its canonical frames."""
        assert cameras.pose is not None
        canonical = copy.copy(cameras)
        canonical.pose = transformed_poses(inverted(self.to_world), cameras.pose.double()).float()
        return canonical

    def _draw(self, cameras: Cameras, *, layers: bool = True) -> Rendering:
        objects = self.presence.shape[1]
        rendering = self.gaussians.render(self.background, self._canonical(cameras), objects, layers=layers)
        assert rendering.depth is not None
        return replace(rendering, depth=rendering.depth * scale_of(self.to_world).float()[:, None, None, None])

    def _draw_without_layers(self, cameras: Cameras) -> Rendering:
        return self._draw(cameras, layers=False)


STORED_TYPES = (Scene3D, Cameras, Fit, Gaussians, Background, Splats, Table, Blobs, RayBackground)
"""With their subclasses. The package's own are listed, so that they have been imported when a file names them."""


def load_scene(path: str | PathLike[str], device: torch.device | str = "cpu") -> Scene3D:
    """The scene, or the batch of scenes, that `Scene3D.save` wrote."""
    scene = open_bundle(path, STORED_TYPES)
    if not isinstance(scene, Scene3D):
        raise InputError(f"{path} holds no 3D scene")
    try:
        scene._check()
    except ValueError as error:
        raise InputError(f"{path} is damaged ({error}); restore it from a copy") from error
    return scene.to(device)
