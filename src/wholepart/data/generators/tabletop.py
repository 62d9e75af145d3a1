"""Simple solids that stand apart on a plain table."""

from dataclasses import dataclass

import mujoco
import numpy as np

from wholepart.data.generators.recipe import CHOICES, SMALL, Recipe
from wholepart.data.generators.studio import HIDDEN, SHOWN, Arrangement, Studio, add_pattern, any_hue, light, orbit

# A shape's geom and its sizes, then its half height and the radius of its footprint, all for a size of 1.
SHAPES = {
    "cube": (mujoco.mjtGeom.mjGEOM_BOX, (0.8, 0.8, 0.8), 0.8, 1.14),
    "sphere": (mujoco.mjtGeom.mjGEOM_SPHERE, (1, 0, 0), 1, 1),
    "cylinder": (mujoco.mjtGeom.mjGEOM_CYLINDER, (0.85, 0.95, 0), 0.95, 0.85),
    "capsule": (mujoco.mjtGeom.mjGEOM_CAPSULE, (0.65, 0.6, 0), 1.25, 0.65),
    "ellipsoid": (mujoco.mjtGeom.mjGEOM_ELLIPSOID, (1.2, 0.75, 0.75), 0.75, 1.2),
}
GAP = 0.2
TRIES = 200


@dataclass(frozen=True)
class Staging:
    """How large the objects are, how near to each other, and from where they are seen."""

    sizes: tuple[float, float]
    reach: float
    """Of the objects' centres from the middle. The table and the cameras' ring grow with it."""
    room_for: int
    """With more objects than this, the reach grows."""
    distance: float
    """Of the cameras, in units of the reach."""
    elevation: float
    """Of the ring, in degrees."""
    aim: float
    """The height of the point that the cameras look at."""
    lamp: float
    """Its height, in units of the reach."""
    shadows: bool


WIDE = Staging(sizes=(0.4, 0.7), reach=2.8, room_for=6, distance=2.7, elevation=35, aim=0.2, lamp=4, shadows=True)
# Each object fills much of a small image, and the low ring makes them hide each other. The light is even, since
# a shadow or the edge of the lamp's cone would be worth a slot of its own.
CLOSE = Staging(sizes=(0.55, 0.8), reach=1.4, room_for=3, distance=3.7, elevation=28, aim=0.45, lamp=30, shadows=False)


class Tabletop:
    def __init__(self, recipe: Recipe) -> None:
        self.recipe = recipe
        self.staging = CLOSE if recipe.name == SMALL else WIDE
        self.reach = self.staging.reach * max(1, max(recipe.objects) / self.staging.room_for) ** 0.5
        spec = mujoco.MjSpec()
        (y, x) = (np.indices((32, 32)) + 0.5) / 16 - 1
        marks = {"plain": 0 * x, "checker": x * y > 0, "stripes": y > 0, "dots": x * x + y * y < 0.4}
        for name in CHOICES["textures"]:
            add_pattern(spec, name, 1 - 0.45 * marks[name], 4 - (name == "checker") * 2, specular=0.4)
        spec.add_material(name="table", specular=0)
        spec.worldbody.add_geom(type=mujoco.mjtGeom.mjGEOM_PLANE, size=[0, 0, self.reach], material="table")
        for _ in range(max(recipe.objects)):
            spec.worldbody.add_body(mocap=True).add_geom(size=[1, 1, 1])
        light(spec, self.staging.lamp * self.reach, 60)
        spec.lights[0].castshadow = self.staging.shadows
        spec.stat.extent = self.reach
        spec.stat.center = [0, 0, 0]
        spec.visual.map.znear = 0.5
        self.studio = Studio(spec, (recipe.size[0], recipe.size[1]))

    def arrange(self, rng: np.random.Generator) -> Arrangement:
        recipe = self.recipe
        staging = self.staging
        model = self.studio.model
        data = self.studio.data
        count = int(rng.choice(recipe.objects))
        shapes = [SHAPES[name] for name in rng.choice(recipe.shapes, count)]
        sizes = rng.uniform(*staging.sizes, count)
        places = self._scatter(sizes * [shape[3] for shape in shapes], rng)
        model.geom_group[1:] = HIDDEN
        model.geom_rgba[0] = any_hue(rng, (0, 0.15), (0.55, 0.8))
        for k, ((kind, extents, half_height, _), size) in enumerate(zip(shapes, sizes, strict=True)):
            geom = model.geom(k + 1)
            half_turn = rng.uniform(0, np.pi)
            geom.type = kind
            geom.size = size * np.array(extents)
            geom.group = SHOWN
            geom.matid = model.material(rng.choice(recipe.textures)).id
            geom.rgba = any_hue(rng, (0.6, 1), (0.6, 1))
            data.mocap_pos[k] = *places[k], size * half_height
            data.mocap_quat[k] = np.cos(half_turn), 0, 0, np.sin(half_turn)
        model.light_pos[0, :2] = rng.uniform(-1.5, 1.5, 2) * self.reach
        azimuth = np.arange(recipe.views) * 360 / recipe.views
        elevation = np.full(recipe.views, staging.elevation)
        if recipe.cameras == "free":
            azimuth, elevation = rng.uniform([0, 30], [360, 65], (recipe.views, 2)).T
        distance = staging.distance * self.reach * max(1, recipe.size[0] / recipe.size[1])
        pose = orbit(np.radians(azimuth), np.radians(elevation), distance, staging.aim)
        return Arrangement(list(np.arange(1, count + 1)[:, None]), data.mocap_pos[:count], pose)

    def _scatter(self, radii: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Centres (K, 2) of discs that keep `GAP` apart."""
        places = np.zeros((0, 2))
        while len(places) < len(radii):
            tries = rng.uniform(-self.reach, self.reach, (TRIES, 2))
            room = np.linalg.norm(tries[:, None] - places, axis=2) - radii[: len(places)] - radii[len(places)]
            free = tries[(room > GAP).all(1) & (np.linalg.norm(tries, axis=1) < self.reach)]
            places = np.vstack([places, free[0]]) if len(free) else places[:0]
        return places
