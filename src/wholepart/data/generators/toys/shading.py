"""Renders solids: textures, a lamp with soft shadows, light from the sky and the table, highlights and reflections."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float, Int
from numpy import ndarray
from numpy.random import Generator
from scipy import ndimage

from wholepart.data.generators.toys.materials import log_uniform
from wholepart.data.generators.toys.patterns import look_up
from wholepart.data.generators.toys.solids import Solid, normalised
from wholepart.data.generators.toys.tracing import Hits, Tracer

GAMMA = 2.2
OFFSET = 5e-4  # by which a ray starts off the surface that it leaves
LAMP_MAP = 150  # cells along each side of the map of the lamp's light on the table
SKY_MAP = 48  # the same for the sky's light
SKY_RAYS = 10  # from each of its cells
SUNLIT_SHARE = 0.2  # of scenes, whose shadows are so dark and sharp that they look like flat objects
FILL_LIGHTS = 2  # Rays that stand for the sky, on surfaces other than the table.


@dataclass(frozen=True)
class Lighting:
    lamp_direction: Float[ndarray, " 3"]
    lamp: Float[ndarray, " 3"]
    """Its colour on a surface that faces it, in linear RGB."""
    sky: Float[ndarray, " 3"]
    softness: float
    """The width of a shadow's edge, relative to its distance from what casts it."""
    falloff: Float[ndarray, " 3"]
    """The gradient of the log of all light across the room."""
    shininess: float

    @staticmethod
    def draw(rng: Generator) -> "Lighting":
        direction = normalised(np.append(rng.normal(0, 0.8, 2).clip(-1.8, 1.8), 1))
        is_sunlit = rng.random() < SUNLIT_SHARE
        direct = rng.uniform(0.85, 0.99) if is_sunlit else rng.choice([rng.uniform(0, 0.3), rng.uniform(0.3, 0.92)])
        lamp_tint, sky_tint = np.exp(rng.normal(0, rng.choice([0.03, 0.15]), (2, 3)))
        return Lighting(
            lamp_direction=direction.astype(np.float32),
            lamp=(direct / direction[2] * lamp_tint).astype(np.float32),
            sky=((1 - direct) * sky_tint).astype(np.float32),
            softness=log_uniform(rng, 0.01, 0.06 if is_sunlit else 0.35),
            falloff=rng.normal(0, 0.4 * rng.random(), 3).astype(np.float32),
            shininess=log_uniform(rng, 8, 120),
        )


class Shader:
    """Gives the light that travels along rays. Colours are (3, P), in linear RGB."""

    def __init__(self, solids: Sequence[Solid], reach: float, rng: Generator) -> None:
        """The first solid is the table. Shadows fall on it within `reach` of the origin."""
        self.tracer = Tracer(solids)
        self.lighting = Lighting.draw(rng)
        self.reach = reach
        self.table_faces = len(solids[0].corners)
        self.normals = np.concatenate([solid.normals for solid in solids])

        materials = [material for solid in solids for material in solid.materials]
        firsts = np.cumsum([0] + [len(solid.materials) for solid in solids])
        self.material_of = np.concatenate([first + s.material_index for first, s in zip(firsts, solids, strict=False)])
        self.patterns = np.array([material.pattern for material in materials])
        self.palettes = np.stack([material.palette for material in materials], -1)  # (4, 3, materials)
        self.gloss = np.array([material.gloss for material in materials], np.float32)
        self.mirror = np.array([material.mirror for material in materials], np.float32)
        to_texels = np.stack([material.to_texels for material in materials])[self.material_of]
        self.texels = np.concatenate([solid.uv for solid in solids]) @ to_texels[:, :2] + to_texels[:, 2:]

        fill = rng.normal(0, 0.7, 2)
        self.fill_directions = normalised(np.array([[*fill, 1], [*-fill[::-1], 1]], np.float32))
        self.lamp_map, self.sky_map = self._table_light(rng)

    def radiance(self, origins: ndarray, directions: ndarray, hits: Hits, bounces: int = 1) -> Float[ndarray, "3 P"]:
        light = self.lighting
        missed = hits.face < 0
        points = origins + np.where(missed, 0, hits.distance)[:, None] * directions
        towards = normalised(directions)
        normals = normalised(np.einsum("pc,pci->pi", hits.barycentric, self.normals[hits.face]))
        material = self.material_of[hits.face]
        albedo = self._albedo(hits, material)

        lamp_seen, sky_seen = self._visibility(points, normals, hits.face)
        lamp_cosine = (normals @ light.lamp_direction).clip(min=0)
        upward = 0.5 + 0.5 * normals[:, 2]
        from_table = self.palettes[0, :, 0] ** GAMMA * (light.sky + light.lamp * light.lamp_direction[2])
        irradiance = (
            light.lamp[:, None] * (lamp_cosine * lamp_seen)
            + light.sky[:, None] * (upward * sky_seen)
            + from_table[:, None] * (0.7 * (1 - upward) * sky_seen + 0.02)
        )
        halfway = normalised(light.lamp_direction - towards)
        highlight = np.einsum("pi,pi->p", normals, halfway).clip(0.5, 1) ** np.float32(light.shininess)
        colour = albedo * irradiance + light.lamp[:, None] * (self.gloss[material] * highlight * lamp_seen)
        colour *= np.exp((points @ light.falloff).clip(-0.8, 0.5))

        shiny = np.flatnonzero((self.mirror[material] > 0) & ~missed)
        if bounces and len(shiny):
            normal = normals[shiny]
            start = points[shiny] + OFFSET * normal
            onward = towards[shiny] - 2 * np.einsum("pi,pi->p", towards[shiny], normal)[:, None] * normal
            reflection = self.radiance(start, onward, self.tracer.first_hits(start, onward), bounces - 1)
            colour[:, shiny] += self.mirror[material[shiny]] * (
                reflection * np.sqrt(albedo[:, shiny]) - colour[:, shiny]
            )
        colour[:, missed] = light.sky[:, None]
        return colour

    def _albedo(self, hits: Hits, material: Int[ndarray, " P"]) -> Float[ndarray, "3 P"]:
        texels = np.einsum("pc,pci->pi", hits.barycentric, self.texels[hits.face])
        *covers, brightness = look_up(self.patterns[material], texels)
        colour = self.palettes[0].take(material, 1)
        for cover, ink in zip(covers, self.palettes[1:], strict=True):
            colour += cover * (ink.take(material, 1) - colour)
        return (colour * brightness).clip(0.01, 1) ** np.float32(GAMMA)

    def _visibility(self, points: ndarray, normals: ndarray, face: ndarray) -> tuple[ndarray, ndarray]:
        """How much of the lamp and of the sky each point sees. The table reads its maps; the rest cast rays."""
        lamp_seen, sky_seen = np.ones((2, len(points)), np.float32)
        on_table = (face < self.table_faces) & (normals[:, 2] > 0.9)
        place = points[on_table, :2].T / (2 * self.reach) + 0.5
        for seen, light_map in ((lamp_seen, self.lamp_map), (sky_seen, self.sky_map)):
            cell = place * (len(light_map) - 1)
            seen[on_table] = ndimage.map_coordinates(light_map, cell, order=1, mode="grid-constant", cval=1)

        start = points[~on_table] + OFFSET * normals[~on_table]
        lamp_seen[~on_table] = ~self.tracer.is_blocked(start, self.lighting.lamp_direction)
        bent = normals[~on_table] * np.array([1, 1, 0.5], np.float32)
        blocked = sum(self.tracer.is_blocked(start, bent + direction) * 1.0 for direction in self.fill_directions)
        sky_seen[~on_table] = (1 - 0.5 * blocked / FILL_LIGHTS) * (0.75 + 0.25 * np.tanh(np.abs(start[:, 2]) / 0.03))
        return lamp_seen, sky_seen

    def _table_light(self, rng: Generator) -> tuple[ndarray, ndarray]:
        """Maps of how much of the lamp and of the sky the table sees."""

        def cells(side: int) -> ndarray:
            line = np.linspace(-self.reach, self.reach, side, dtype=np.float32)
            return np.stack(np.broadcast_arrays(line[:, None], line, np.float32(OFFSET)), -1).reshape(-1, 3)

        # A shadow is sharp where it meets what casts it, so each band of distances is blurred by its own width.
        distance = self.tracer.first_hits(cells(LAMP_MAP), self.lighting.lamp_direction).distance
        shadow = np.zeros((LAMP_MAP, LAMP_MAP), np.float32)
        for near, far in ((0, 0.04), (0.04, 0.12), (0.12, 0.6)):
            band = ((distance >= near) & (distance < far)).reshape(shadow.shape).astype(np.float32)
            width = self.lighting.softness * min(far, 0.25) / 2 * LAMP_MAP / (2 * self.reach)
            shadow += ndimage.gaussian_filter(band, 0.5 + width)

        directions = normalised(rng.standard_normal((SKY_RAYS, SKY_MAP**2, 3))) + np.array([0, 0, 1.05])
        covered = self.tracer.first_hits(cells(SKY_MAP), directions).distance < 0.5
        sky = 1 - 0.8 * ndimage.gaussian_filter(covered.reshape(SKY_RAYS, SKY_MAP, SKY_MAP).mean(0), 0.8)
        return 1 - shadow.clip(0, 1), sky.astype(np.float32)
