"""One scene of toys: it can be photographed from any camera, and knows its own geometry exactly."""

from functools import cached_property

import numpy as np
import torch
from jaxtyping import Bool, Float, Int
from numpy import ndarray
from numpy.random import Generator
from scipy import ndimage
from scipy.spatial import KDTree

from wholepart.data.generators.toys.arrangement import SPACING, arrange
from wholepart.data.generators.toys.plan import Plan
from wholepart.data.generators.toys.room import draw_room
from wholepart.data.generators.toys.sensor import Sensor
from wholepart.data.generators.toys.shading import Shader
from wholepart.data.generators.toys.tracing import Tracer, contains
from wholepart.geometry.pinholes import Pinholes
from wholepart.procedural import Photographs

SUBPIXELS = np.array([[-0.33, -0.15], [0.15, -0.33], [0.33, 0.15], [-0.15, 0.33]], np.float32)
SHADOW_MARGIN = 0.2  # beyond the toys, within which shadows fall on the table


class ToyScene:
    """The `ProceduralScene` that follows from a plan and a generator's state."""

    def __init__(self, plan: Plan, size: tuple[int, int], rng: Generator) -> None:
        self.cameras = plan.cameras(size)
        self.toys = arrange(rng, plan.count, plan.reach)
        self.boxes = np.array([toy.box for toy in self.toys], np.float32).reshape(-1, 2, 3)
        bare = np.array([[-0.1, -0.1, 0], [0.1, 0.1, 0]], np.float32)
        outline = np.concatenate([bare, *(toy.points[:300] for toy in self.toys)])
        radius = float(np.abs(outline).max())

        room = draw_room(rng, outline, plan.viewpoints)
        owned = [(0, solid) for solid in room]
        owned += [(label, solid) for label, toy in enumerate(self.toys, 1) for solid in toy.solids]
        # The last entry is the label of a ray that meets nothing, whose face is -1.
        self.label_of_face = np.concatenate([*(np.full(len(solid.corners), label) for label, solid in owned), [0]])
        self.shader = Shader([solid for _, solid in owned], radius + SHADOW_MARGIN, rng)
        self.table = room[0]
        self.sensor = Sensor.draw(rng)

    def photograph(self, cameras: Pinholes, rng: Generator, *, with_depth: bool = True) -> Photographs:
        """Views with the faults of this scene's rig. The labels and the exact depth fit the images."""
        rows = []
        for eye, rays in zip(cameras.eyes.numpy(), self._misaimed(cameras, rng).rays().numpy(), strict=True):
            hits = self.shader.tracer.first_hits(eye, rays)
            radiance = self.shader.radiance(eye, rays.reshape(-1, 3), hits)
            label = self.label_of_face[hits.face].reshape(cameras.size)
            depth = np.where(hits.face < 0, 0, hits.distance).reshape(cameras.size)
            cover = (label > 0).astype(np.float32)
            self._antialias(eye, rays, label, radiance, cover)
            image = self.sensor.develop(radiance.reshape(3, *cameras.size), rng)
            sensed = self.sensor.measure(depth, rng) if with_depth else np.zeros_like(depth)
            rows.append((image, sensed, depth, label, cover))
        return Photographs(*(torch.from_numpy(np.stack(field)) for field in zip(*rows, strict=True)))

    def amodal_masks(self, cameras: Pinholes) -> Bool[ndarray, "V K H W"]:
        """Each object's silhouette, were it alone."""
        masks = np.zeros((len(cameras), len(self.toys), *cameras.size), bool)
        eyes = cameras.eyes.numpy()[:, None, None]
        rays = cameras.rays().numpy()
        for k, toy in enumerate(self.toys):
            masks[:, k] = Tracer(toy.solids).is_blocked(eyes, rays).reshape(masks[:, k].shape)
        return masks

    def surface(self) -> tuple[Float[ndarray, "P 3"], Int[ndarray, " P"]]:
        """Points spread evenly over the objects' surfaces, and their labels."""
        return self._surface[0], self._surface[2]

    def nearest_object(
        self, points: Float[ndarray, "P 3"], reach: float
    ) -> tuple[Float[ndarray, " P"], Int[ndarray, " P"]]:
        """Each point's distance to the nearest object, 0 inside it, and its label. Past `reach`: `reach` and 0."""
        distance, label = np.full(len(points), reach, np.float32), np.zeros(len(points), np.int64)
        samples, normals, labels = self._surface
        to_sample, nearest = self._tree.query(points, distance_upper_bound=reach)
        near = np.flatnonzero(np.isfinite(to_sample))
        nearest = nearest[near]
        # The nearest sample lies a little to the side of the nearest point of the surface; its tangent plane does not.
        to_plane = np.abs(np.einsum("pi,pi->p", points[near] - samples[nearest], normals[nearest]))
        distance[near] = np.maximum(to_plane, to_sample[near] - SPACING / 2)
        label[near] = labels[nearest]

        coordinates = np.ascontiguousarray(points.T)
        for number, (toy, (low, high)) in enumerate(zip(self.toys, self.boxes[..., None], strict=True), 1):
            in_box = np.flatnonzero(((coordinates >= low) & (coordinates <= high)).all(0))
            for solid in toy.solids if len(in_box) else []:
                inside = in_box[contains(solid, points[in_box])]
                distance[inside], label[inside] = 0, number
        return distance, label

    def is_over_table(self, places: Float[ndarray, "P 2"]) -> Bool[ndarray, " P"]:
        above = np.pad(places, ((0, 0), (0, 1)), constant_values=1)
        return Tracer([self.table]).is_blocked(above, np.array([0, 0, -1.0]))

    @cached_property
    def _surface(self) -> tuple[ndarray, ndarray, ndarray]:
        nothing = np.zeros((0, 3), np.float32)
        points = np.concatenate([nothing, *(toy.points for toy in self.toys)])
        normals = np.concatenate([nothing, *(toy.normals for toy in self.toys)])
        return points, normals, np.repeat(np.arange(1, len(self.toys) + 1), [len(toy.points) for toy in self.toys])

    @cached_property
    def _tree(self) -> KDTree:
        return KDTree(self._surface[0], leafsize=32, compact_nodes=False, balanced_tree=False)

    def _misaimed(self, cameras: Pinholes, rng: Generator) -> Pinholes:
        """A small error in a camera's rotation shifts its image, as moving the principal point does."""
        shift = np.pad(rng.normal(0, self.sensor.aim_error, (len(cameras), 2)), ((0, 0), (2, 0)))
        return Pinholes(cameras.pose, cameras.intrinsics + torch.from_numpy(shift).float(), cameras.size)

    def _antialias(self, eye: ndarray, rays: ndarray, label: ndarray, radiance: ndarray, cover: ndarray) -> None:
        """Shoots more rays through the pixels on objects' outlines, and corrects `radiance` and `cover` in place."""
        outline = np.flatnonzero(ndimage.maximum_filter(label, 2) != ndimage.minimum_filter(label, 2))
        outline = np.union1d(outline, (outline - 1).clip(min=0))
        outline = np.union1d(outline, (outline - label.shape[1]).clip(min=0))
        if not len(outline) or min(label.shape) < 2:
            return
        pixel_steps = np.stack([rays[0, 1] - rays[0, 0], rays[1, 0] - rays[0, 0]])
        directions = (rays.reshape(-1, 3)[outline] + (SUBPIXELS @ pixel_steps)[:, None]).reshape(-1, 3)
        hits = self.shader.tracer.first_hits(eye, directions)
        radiance[:, outline] = self.shader.radiance(eye, directions, hits).reshape(3, len(SUBPIXELS), -1).mean(1)
        cover.flat[outline] = (self.label_of_face[hits.face] > 0).reshape(len(SUBPIXELS), -1).mean(0)
