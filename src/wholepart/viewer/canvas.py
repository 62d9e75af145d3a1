"""The page's 3D canvas, in a scene's canonical frame: its objects as splats or meshes, its support and its cameras."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from jaxtyping import Float
from numpy import ndarray
from scipy.spatial.transform import Rotation
from torch.nn.functional import grid_sample
from viser import FrameHandle, SceneApi

from wholepart.cameras import Cameras
from wholepart.data.readers.optics import OPENCV_AXES
from wholepart.exporters.photos import Photos
from wholepart.geometry.checks import checked_pinholes
from wholepart.geometry.similarity import inverted, transformed_points, transformed_poses
from wholepart.scene3d.scene import Scene3D
from wholepart.scene3d.table import Table, contracted
from wholepart.sheets import colour_labels, evenly_spaced
from wholepart.viewer.pictures import as_bytes
from wholepart.viewer.study import Study

SPLATS = "3D objects"
MESHES = "3D meshes"
MESH_DETAIL = 0.6  # of an export's
# viser holds covariances as float16, in which a surfel's would be all but zero. So they are sent enlarged.
ENLARGEMENT = 32
MAX_CAMERAS = 200
FRUSTUM_SIZE = 0.06  # as a share of the cameras' distance
SAME_POSE = 1e-3
SUPPORT_REACH = 1.5
SUPPORT_PIXELS = 512
SUPPORT_DROP = 0.01  # The support is drawn this much too low, so that it hides none of the splats that lie on it.
CHOSEN_COLOUR = (25, 113, 194)
OBSERVED_COLOUR = (0, 0, 0)
UNSEEN_COLOUR = (170, 170, 170)


@dataclass(frozen=True)
class Frustum:
    pose: Float[ndarray, "4 4"]
    """In the canonical frame, with OpenCV's axes as viser has them."""
    fov: float
    """From top to bottom."""
    aspect: float


class Canvas:
    def __init__(self, api: SceneApi) -> None:
        self.api = api
        api.set_up_direction("+z")
        self.root = api.add_frame("/scene", show_axes=False)
        self.objects: dict[int, FrameHandle] = {}
        """Each is at its object's centre, and carries its splats or its mesh, its number and its outline."""
        self.centres: dict[int, Float[ndarray, " 3"]] = {}
        """Before any move."""
        self.radii: dict[int, float] = {}
        self._study: Study | None = None
        self._drawn: tuple[Scene3D, str] | None = None
        self._outlines: dict[int, FrameHandle] = {}

    def needs_meshing(self, study: Study, mode: str) -> bool:
        return mode == MESHES and (study.state.base, mode) != self._drawn

    def show(self, study: Study, mode: str, chosen: int | None) -> None:
        """It is blank in a mode other than its own two. Only what has changed is sent again."""
        base = study.state.base
        self.root.visible = mode in (SPLATS, MESHES)
        if not self.root.visible or not isinstance(base, Scene3D):
            return
        if study is not self._study:
            self._add_surroundings(study, base.to("cpu"))
            self._study = study
        if (base, mode) != self._drawn:
            self._add_objects(base.to("cpu"), mode)
            self._drawn = base, mode
        for k, edit in study.state.edits.items():
            half_turn = math.radians(edit.degrees) / 2
            self.objects[k].position = self.centres[k] + study.frame.from_world(torch.tensor(edit.shift)).numpy()
            self.objects[k].wxyz = math.cos(half_turn), 0, 0, math.sin(half_turn)
            self.objects[k].visible = not edit.hidden
            self._outlines[k].visible = k == chosen

    def _add_objects(self, scene: Scene3D, mode: str) -> None:
        self.api.remove_by_name("/scene/objects")
        self.api.add_frame("/scene/objects", show_axes=False)
        centres = transformed_points(inverted(scene.to_world), scene.position.double()).numpy()
        boxes = scene.extent(torch.eye(3)).numpy()
        self.centres = {k: centres[k] for k in scene.present.nonzero()[:, 0].tolist()}
        self.radii = {k: math.dist(*boxes[k]) / 2 for k in self.centres}
        self.objects = {}
        self._outlines = {}
        for k, centre in self.centres.items():
            name = f"/scene/objects/{k}"
            box = boxes[k] - centre
            self.objects[k] = self.api.add_frame(name, show_axes=False, position=centre)
            self._outlines[k] = self.api.add_frame(f"{name}/outline", show_axes=False, visible=False)
            self.api.add_line_segments(f"{name}/outline/edges", _edges(box), CHOSEN_COLOUR, thickness=0.004)
            self.api.add_label(f"{name}/number", str(k + 1), position=(0, 0, box[1, 2]), anchor="bottom-center")
            if mode == MESHES:
                self._add_mesh(f"{name}/mesh", scene, k)
            else:
                self._add_splats(f"{name}/splats", scene, k)

    def _add_splats(self, name: str, scene: Scene3D, k: int) -> None:
        splats = scene.gaussians_of(k).for_alpha_blending()
        self.api.add_gaussian_splats(
            name,
            ENLARGEMENT * (splats.mean.numpy() - self.centres[k]),
            ENLARGEMENT**2 * splats.covariance.numpy(),
            as_bytes(splats.colour),
            as_bytes(splats.opacity[:, None]),
            scale=1 / ENLARGEMENT,
        )

    def _add_mesh(self, name: str, scene: Scene3D, k: int) -> None:
        mesh = scene.gaussians_of(k).mesh(MESH_DETAIL)
        colour = as_bytes(colour_labels(torch.tensor(k + 1)))
        self.api.add_mesh_simple(name, mesh.vertices.numpy() - self.centres[k], mesh.faces.numpy(), color=colour)

    def _add_surroundings(self, study: Study, scene: Scene3D) -> None:
        self.api.remove_by_name("/scene/surroundings")
        self.api.add_frame("/scene/surroundings", show_axes=False)
        self._add_support("/scene/surroundings/support", scene)

        photos = study.original.photos
        thumbnails = study.original.thumbnails
        own = _frusta(scene, scene.cameras)
        every = [] if photos is None else _frusta(scene, Photos.of(photos).cameras)
        own_poses = np.stack([frustum.pose for frustum in own])
        unseen = [frustum for frustum in every if np.abs(own_poses - frustum.pose).max((1, 2)).min() > SAME_POSE]
        size = FRUSTUM_SIZE * study.frame.distance
        for view in evenly_spaced(range(len(own)), MAX_CAMERAS):
            image = None if thumbnails is None else thumbnails[view]
            self._add_frustum(f"observed-{view}", own[view], size, OBSERVED_COLOUR, image)
        for view in evenly_spaced(range(len(unseen)), MAX_CAMERAS):
            self._add_frustum(f"unseen-{view}", unseen[view], size, UNSEEN_COLOUR, None)

    def _add_frustum(
        self, name: str, frustum: Frustum, size: float, colour: tuple[int, int, int], image: ndarray | None
    ) -> None:
        self.api.add_camera_frustum(
            f"/scene/surroundings/{name}",
            frustum.fov,
            frustum.aspect,
            scale=size,
            thickness=size / 30,
            color=colour,
            image=image,
            wxyz=Rotation.from_matrix(frustum.pose[:3, :3]).as_quat(scalar_first=True),
            position=frustum.pose[:3, 3],
        )

    def _add_support(self, name: str, scene: Scene3D) -> None:
        side = 2 * SUPPORT_REACH
        place = (0, 0, float(scene.background.support_height) - SUPPORT_DROP)
        if not isinstance(scene.background, Table):
            self.api.add_grid(name, side, side, cell_size=side / 12, section_size=side, position=place)
            return
        line = torch.linspace(-SUPPORT_REACH, SUPPORT_REACH, SUPPORT_PIXELS)
        places = contracted(torch.stack(torch.meshgrid(line, line, indexing="xy"), -1))
        texture = scene.background.bare_texture[None]
        colours = grid_sample(texture, places[None], padding_mode="border", align_corners=False)[0]
        image = as_bytes(colours.movedim(0, -1))
        self.api.add_image(name, image, side, side, cast_shadow=False, receive_shadow=False, position=place)


def _frusta(scene: Scene3D, cameras: Cameras) -> list[Frustum]:
    """Of the views that are not padding."""
    assert cameras.size is not None
    height, width = cameras.size
    pose, intrinsics = checked_pinholes(cameras)
    poses = transformed_poses(inverted(scene.to_world), pose[cameras.valid].double()).numpy() @ OPENCV_AXES
    fovs = 2 * (height / 2 / intrinsics[cameras.valid, 1]).atan()
    return [Frustum(own, fov, width / height) for own, fov in zip(poses, fovs.tolist(), strict=True)]


def _edges(box: Float[ndarray, "2 3"]) -> Float[ndarray, "12 2 3"]:
    corners = np.array([[box[i >> axis & 1, axis] for axis in range(3)] for i in range(8)])
    return corners[[(i, i | 1 << axis) for i in range(8) for axis in range(3) if not i >> axis & 1]]
