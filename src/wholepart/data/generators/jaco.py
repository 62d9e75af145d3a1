"""A Kinova Jaco arm and a ball in a room of changing colours, after the set of GQN (Eslami et al., 2018)."""

from importlib.metadata import distribution

import mujoco
import numpy as np

from wholepart.data.generators.recipe import Recipe
from wholepart.data.generators.studio import Arrangement, Studio, add_pattern, any_hue, light, orbit

JOINTS = np.array([[0, 6.28], [2.2, 4.1], [0.9, 2.4], [0, 6.28], [0, 6.28], [0, 6.28], [0.2, 1.2]])  # last: the fingers
ROOM = 1.7
BALL = 0.085
CLEARANCE = 0.24


class Jaco:
    def __init__(self, recipe: Recipe) -> None:
        kinova = distribution("dm_control").locate_file("dm_control/third_party/kinova")
        spec, hand = (mujoco.MjSpec.from_file(f"{kinova}/jaco_{part}.xml") for part in ("arm", "hand"))
        spec.attach(hand, site=spec.site("wristsite"), prefix="hand/")
        for geom in spec.geoms:
            geom.group = 0
            geom.material = ""
        add_pattern(spec, "tiles", 1 - 0.15 * ((np.indices((64, 64)) // 32).sum(0) % 2), 3, specular=0)
        world = spec.worldbody
        kinds = mujoco.mjtGeom
        world.add_geom(type=kinds.mjGEOM_PLANE, size=[ROOM, ROOM, 2 * ROOM], material="tiles")
        for x, y in ((1, 0), (-1, 0), (0, 1), (0, -1)):
            middle = [(ROOM + 0.05) * x, (ROOM + 0.05) * y, 1]
            size = [0.05 if side else ROOM + 0.1 for side in (x, y)]
            world.add_geom(type=kinds.mjGEOM_BOX, pos=middle, size=[*size, 1])
        world.add_body(mocap=True).add_geom(name="ball", type=kinds.mjGEOM_SPHERE, size=[BALL, 0, 0])
        light(spec, 2.5, 60)
        self.views = recipe.views
        self.studio = Studio(spec, (recipe.size[0], recipe.size[1]))
        self.ball = self.studio.model.geom("ball").id
        self.arm = np.setdiff1d(np.flatnonzero(self.studio.model.geom_bodyid), self.ball)

    def arrange(self, rng: np.random.Generator) -> Arrangement:
        model = self.studio.model
        data = self.studio.data
        model.geom_rgba[:] = any_hue(rng, (0.05, 0.5), (0.6, 1))
        model.geom_rgba[0] = any_hue(rng, (0.05, 0.5), (0.5, 0.9))
        model.geom_rgba[self.arm] = any_hue(rng, (0.6, 1), (0.4, 1))
        model.geom_rgba[self.ball] = any_hue(rng, (0.7, 1), (0.7, 1))
        model.light_pos[0, :2] = rng.uniform(-0.7, 0.7, 2)
        while True:  # until the arm is clear of the floor and of the ball
            data.qpos[:] = rng.uniform(JOINTS[:, 0], JOINTS[:, 1])[[0, 1, 2, 3, 4, 5, 6, 6, 6]]
            data.mocap_pos[0] = ball = rng.uniform([-0.4, -0.4, 0.09], [0.4, 0.4, 0.55])
            mujoco.mj_kinematics(model, data)
            links = data.geom_xpos[self.arm]
            if links[:, 2].min() > 0.05 and np.linalg.norm(links - ball, axis=1).min() > CLEARANCE:
                break
        azimuth, elevation = np.radians(rng.uniform([0, 12], [360, 55], (self.views, 2))).T
        return Arrangement(
            [self.arm, np.array([self.ball])], np.stack([np.zeros(3), ball]), orbit(azimuth, elevation, 1.6, 0.38)
        )
