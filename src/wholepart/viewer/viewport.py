"""The page's 3D canvas, in canonical coordinates: the browser's camera, the scene's cameras, and its objects."""

import math
from collections.abc import Callable

import numpy as np
import torch
from scipy.spatial.transform import Rotation
from viser import CameraHandle, MeshHandle, TransformControlsEvent, ViserServer

from wholepart.cameras import Cameras
from wholepart.data.readers.optics import OPENCV_AXES
from wholepart.images import fit_inside
from wholepart.models.base import Model
from wholepart.scene3d.scene import Scene3D
from wholepart.viewer.study import Study, training_frame
from wholepart.visualise.turntable import orbit

MESH_DETAIL = 0.5  # of an export's
MAX_CAMERAS = 100
Vector = tuple[float, float, float]


class Viewport:
    def __init__(
        self,
        server: ViserServer,
        model: Model,
        first: Study | None,
        choose: Callable[[int], None],
        drag: Callable[[Vector], None],
    ) -> None:
        """The browser's camera starts near the `first` scene's. `choose` is told of a click on an object, and `drag`
        of the handle's new place."""
        self.api, self.choose = server.scene, choose
        self.frame = training_frame(model) if first is None else first.frame
        self.meshes: dict[int, MeshHandle] = {}
        self.centres: dict[int, np.ndarray] = {}
        self.drawn: Study | None = None
        self.api.set_up_direction("+z")
        self.root = self.api.add_frame("/scene", show_axes=False)
        self.handle = self.api.add_transform_controls(
            "/handle", 0.35, disable_rotations=True, depth_test=False, visible=False
        )
        self.start = np.array([2.3, 0, 1])
        is_own_frame = model.gives_3d and first is not None
        cameras = first.base.cameras if first is not None and is_own_frame else model.rig.cameras()
        if cameras.pose is not None and (is_own_frame or model.rig.frame):
            self.start = self._point(cameras.pose[cameras.valid][0, :3, 3])
        eye = self.start
        if model.gives_3d:  # above and beside that camera, whose picture would hide the scene
            eye = Rotation.from_euler("z", 0.5).apply(1.2 * eye) + np.array([0, 0, 0.5 * self.frame.distance])
        server.initial_camera.position, server.initial_camera.look_at = eye, (0, 0, 0)
        server.initial_camera.fov = 2 * math.atan(1 / self.frame.distance)

        @self.handle.on_update
        def _(event: TransformControlsEvent) -> None:
            drag(tuple(event.target.position))

    def cameras(self, study: Study, camera: CameraHandle, side: int, aspect: float) -> Cameras:
        """The browser's camera as the scene takes it, with `side` pixels along the shorter side."""
        model, frame = study.model, study.frame
        height, width = fit_inside(model.rig.size, side)
        if model.gives_3d:
            aspect = min(max(aspect, 0.25), 4)
            height, width = round(side / min(aspect, 1)), round(side * max(aspect, 1))
        elif model.rig.viewpoint_rule != "free" or not model.rig.frame:
            angle = math.atan2(camera.position[1], camera.position[0]) - math.atan2(self.start[1], self.start[0])
            return orbit(model, [angle]).resized(height, width)
        pose = np.eye(4)
        pose[:3, :3] = frame.axes @ Rotation.from_quat(camera.wxyz, scalar_first=True).as_matrix()
        pose[:3, 3] = frame.to_world(torch.tensor(camera.position))
        focal = height / 2 / math.tan(camera.fov / 2)
        return Cameras((pose @ OPENCV_AXES)[None], [focal, focal, width / 2, height / 2], size=(height, width))

    def shift_to(self, k: int, place: Vector) -> Vector:
        """The move in the user's world that takes object k to a place on the canvas."""
        return tuple((self.frame.unit * np.array(self.frame.axes) @ (place - self.centres[k])).tolist())

    def show(self, study: Study, chosen: int | None, *, solid: bool) -> None:
        """The objects are drawn as meshes, among the cameras, only if `solid`."""
        if not isinstance(base := study.base, Scene3D):
            return
        if study is not self.drawn:
            for mesh in self.meshes.values():
                mesh.remove()
            self.meshes, self.drawn = {}, study
            self.frame = study.frame
            self._add_cameras(study)
        position = base.position
        self.centres = {k: self._point(position[k]) for k in study.edits}
        self.root.visible, self.handle.visible = solid, solid and chosen is not None
        for k, edit in study.edits.items() if solid else ():
            if k not in self.meshes:
                self.meshes[k] = self._add_mesh(base, k)
            mesh, half = self.meshes[k], math.radians(edit.degrees) / 2
            mesh.position = self.centres[k] + self.frame.from_world(torch.tensor(edit.shift).double()).numpy()
            mesh.wxyz, mesh.visible = (math.cos(half), 0, 0, math.sin(half)), not edit.hidden
            if k == chosen and not np.allclose(self.handle.position, mesh.position, atol=1e-4):
                self.handle.position = mesh.position

    def _add_mesh(self, scene: Scene3D, k: int) -> MeshHandle:
        surface = scene.gaussians_of(k).mesh(MESH_DETAIL)
        colour = (255 * surface.colour.mean(0)).byte().numpy()
        vertices = surface.vertices.numpy() - self.centres[k]
        mesh = self.api.add_mesh_simple(f"/scene/object-{k}", vertices, surface.faces.numpy(), color=colour)
        mesh.on_click(lambda _: self.choose(k))
        return mesh

    def _add_cameras(self, study: Study) -> None:
        self.api.add_frame("/scene/cameras", show_axes=False).remove()
        cameras = study.base.cameras.to("cpu")
        assert cameras.pose is not None
        assert cameras.intrinsics is not None
        assert cameras.size is not None
        for view in cameras.valid.nonzero()[:MAX_CAMERAS, 0].tolist():
            turn = np.array(self.frame.axes).T @ (cameras.pose[view].numpy() @ OPENCV_AXES)[:3, :3]
            self.api.add_camera_frustum(
                f"/scene/cameras/{view}",
                2 * math.atan(cameras.size[0] / 2 / cameras.intrinsics[view, 1].item()),
                cameras.size[1] / cameras.size[0],
                scale=0.15,
                thickness=0.006,
                image=None if study.seen is None else (255 * study.seen.image[view]).byte().numpy(),
                wxyz=Rotation.from_matrix(turn).as_quat(scalar_first=True),
                position=self._point(cameras.pose[view, :3, 3]),
            )

    def _point(self, world: torch.Tensor) -> np.ndarray:
        return self.frame.from_world(
            world.cpu().double() - torch.tensor(self.frame.origin, dtype=torch.float64)
        ).numpy()
