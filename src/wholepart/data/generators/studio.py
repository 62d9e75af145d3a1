"""Photographs a MuJoCo scene: images, and the visible and complete mask of each object."""

import colorsys
from dataclasses import dataclass

import mujoco
import numpy as np

from wholepart.geometry.look_at import pose_of

SUPERSAMPLING = 2
SHOWN, HIDDEN = 0, 5  # geom groups


@dataclass
class Arrangement:
    geoms: list[np.ndarray]
    """Of each object."""
    position: np.ndarray
    """(K, 3)."""
    pose: np.ndarray
    """(V, 4, 4)."""


class Studio:
    """The model needs one camera. Only objects may hide objects."""

    def __init__(self, spec: mujoco.MjSpec, size: tuple[int, int]) -> None:
        spec.visual.global_.offheight, spec.visual.global_.offwidth = (SUPERSAMPLING * side for side in size)
        quality = spec.visual.quality
        quality.offsamples = 0
        quality.shadowsize = min(4096, 6 * max(size))
        quality.numquads = 1
        quality.numslices = max(16, max(size) // 8)
        quality.numstacks = max(8, max(size) // 16)
        self.size = size
        self.model = spec.compile()
        self.data = mujoco.MjData(self.model)
        self.scene = mujoco.MjvScene(self.model, self.model.ngeom)
        self.context = mujoco.MjrContext(self.model, mujoco.mjtFontScale.mjFONTSCALE_50)
        self.option = mujoco.MjvOption()
        self.camera = mujoco.MjvCamera()
        self.option.sitegroup[:] = 0
        self.camera.type = mujoco.mjtCamera.mjCAMERA_FIXED
        self.camera.fixedcamid = 0
        mujoco.mjr_setBuffer(mujoco.mjtFramebuffer.mjFB_OFFSCREEN, self.context)

    def shoot(self, things: Arrangement, record: np.ndarray) -> None:
        """Fills in a zeroed `Recipe.record`."""
        (height, width) = self.size
        model = self.model
        count = len(things.geoms)
        focal = height / 2 / np.tan(np.radians(model.cam_fovy[0]) / 2)
        record["intrinsics"] = (focal, focal, width / 2, height / 2)
        record["pose"] = things.pose
        record["count"] = count
        record["position"] = np.nan
        record["position"][:count] = things.position
        mujoco.mj_kinematics(model, self.data)
        mujoco.mj_comPos(model, self.data)
        mujoco.mj_camlight(model, self.data)

        groups = model.geom_group.copy()
        scale = SUPERSAMPLING
        colour = np.empty((scale * height, scale * width, 3), np.uint8)
        self._update_scene(shadows=True)
        for view, pose in enumerate(things.pose):
            self._draw(pose, colour, None)
            total = sum(colour[y::scale, x::scale].astype(np.uint16) for y, x in np.ndindex(scale, scale))
            record["image"][view, ::-1] = (total + scale**2 // 2) // scale**2
        depth = np.empty(self.size, np.float32)
        nearest = np.ones(record["label"].shape, np.float32)
        for k, geoms in enumerate(things.geoms):
            model.geom_group[:] = HIDDEN
            model.geom_group[geoms] = SHOWN
            self._update_scene(shadows=False)
            for view, pose in enumerate(things.pose):
                self._draw(pose, None, depth)
                record["amodal"][view, k, ::-1] = (depth < 1) * np.uint8(255)
                record["label"][view, ::-1][depth < nearest[view]] = k + 1
                np.minimum(nearest[view], depth, out=nearest[view])
        model.geom_group[:] = groups

    def _update_scene(self, *, shadows: bool) -> None:
        mujoco.mjv_updateScene(
            self.model, self.data, self.option, None, self.camera, mujoco.mjtCatBit.mjCAT_ALL, self.scene
        )
        flags = mujoco.mjtRndFlag
        self.scene.flags[flags.mjRND_REFLECTION] = False
        self.scene.flags[flags.mjRND_SHADOW] = shadows
        self.scene.flags[flags.mjRND_SEGMENT] = not shadows

    def _draw(self, pose: np.ndarray, colour: np.ndarray | None, depth: np.ndarray | None) -> None:
        """Into one of the two buffers, the bottom row first."""
        target = depth if colour is None else colour
        assert target is not None
        for eye in self.scene.camera:
            eye.pos = pose[:3, 3]
            eye.forward = -pose[:3, 2]
            eye.up = pose[:3, 1]
        self.scene.lights[0].dir = -pose[:3, 2]  # the headlight
        area = mujoco.MjrRect(0, 0, target.shape[1], target.shape[0])
        mujoco.mjr_render(area, self.scene, self.context)
        mujoco.mjr_readPixels(colour, depth, area, self.context)


def orbit(azimuth: np.ndarray, elevation: np.ndarray, distance: float, height: float) -> np.ndarray:
    """Level poses (V, 4, 4) that look at the point (0, 0, height). Angles are in radians."""
    back = np.stack([np.cos(azimuth) * np.cos(elevation), np.sin(azimuth) * np.cos(elevation), np.sin(elevation)], 1)
    right = np.stack([-np.sin(azimuth), np.cos(azimuth), np.zeros_like(azimuth)], 1)
    return pose_of(right, back, distance * back + [0, 0, height])


def any_hue(rng: np.random.Generator, saturation: tuple[float, float], value: tuple[float, float]) -> list[float]:
    """An opaque colour, with the other two sampled from these ranges."""
    return [*colorsys.hsv_to_rgb(rng.random(), rng.uniform(*saturation), rng.uniform(*value)), 1]


def add_pattern(spec: mujoco.MjSpec, name: str, grey: np.ndarray, repeat: float, **material: float) -> None:
    """A material whose geoms' colours are multiplied by a tiled picture (N, N) of values from 0 to 1."""
    texture = spec.add_texture(name=name, type=mujoco.mjtTexture.mjTEXTURE_2D, width=len(grey), height=len(grey))
    texture.data = np.repeat(255 * grey, 3).astype(np.uint8).tobytes()
    surface = spec.add_material(name=name, texrepeat=[repeat, repeat], **material)
    surface.textures[mujoco.mjtTextureRole.mjTEXROLE_RGB] = name


def light(spec: mujoco.MjSpec, height: float, cutoff: float) -> None:
    """A lamp that casts shadows, a weaker light from the camera, and the camera."""
    spec.worldbody.add_light(pos=[0, 0, height], dir=[0, 0, -1], diffuse=[0.45] * 3, cutoff=cutoff, exponent=1)
    headlight = spec.visual.headlight
    headlight.ambient = [0.45] * 3
    headlight.diffuse = [0.2] * 3
    headlight.specular = [0] * 3
    spec.worldbody.add_camera(fovy=45)
