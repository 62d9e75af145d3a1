"""One tab of the browser. The tabs share the scene, and each has its own camera, picture and key."""

import math

import numpy as np
import torch
from jaxtyping import Float, UInt8
from numpy import ndarray
from scipy.spatial.transform import Rotation
from viser import ClientHandle

from wholepart.cameras import Cameras
from wholepart.data.readers.optics import OPENCV_AXES
from wholepart.images import fit_inside
from wholepart.scene3d.scene import Scene3D
from wholepart.viewer.canvas import MESHES
from wholepart.viewer.pictures import MODES, label_key, picture
from wholepart.viewer.study import Study
from wholepart.visualise.turntable import orbit

PICKING_SIDE = 192
MARGIN_GREY = 235
WIDEST_ASPECT = 4
INSET_ASPECT = 4 / 3
HOME_SHARE = 0.85  # of the cameras' distance. From farther out, their photos could hide the objects.
HOME_REACH = 1.15  # canonical units that are in view above the origin, and below
FAR_SHARE = 3.0
FAR_FOV = math.radians(50)
ELEVATION = math.radians(35)
SIDESTEP = math.radians(20)


class Tab:
    def __init__(self, client: ClientHandle, order: float) -> None:
        """`order` places its key and its inset among the shared controls."""
        self.client = client
        self.key = client.gui.add_html("", order=order)
        blank = np.zeros((1, 1, 3), np.uint8)
        self.inset = client.gui.add_image(blank, label="The model's image", order=order, visible=False)
        self._drawn: tuple[object, ...] = ()

    def look_from(self, eye: Float[ndarray, " 3"], fov: float) -> None:
        """At the canonical origin."""
        camera = self.client.camera
        with self.client.atomic():
            camera.position = eye
            camera.fov = fov
            camera.look_at = (0, 0, 0)
            camera.up_direction = (0, 0, 1)

    def draw(self, study: Study, mode: str, side: int, chosen: int | None) -> None:
        """A picture's mode fills the canvas. Beside the 3D canvas, the model's own image is an inset."""
        camera = self.client.camera
        state = (study.scene, len(study.posterior_samples), mode, side, chosen, camera.update_timestamp)
        if state == self._drawn:
            return
        self._drawn = state
        is_inset = mode not in MODES
        cameras = self._cameras(study, side, INSET_ASPECT if is_inset else camera.aspect)
        shown = picture(study, "image" if is_inset else mode, cameras, chosen)
        self.key.content = label_key(study.scene) if mode == MESHES else shown.key
        self.inset.visible = is_inset
        if is_inset:
            self.inset.image = shown.pixels
        self.client.scene.set_background_image(None if is_inset else _framed(shown.pixels, camera.aspect), "png")

    def object_at(self, study: Study, place: tuple[float, float]) -> int | None:
        """Of a 3D scene. `place` goes from (0, 0) at the canvas's top left to (1, 1)."""
        cameras = self._cameras(study, PICKING_SIDE, self.client.camera.aspect)
        label = study.scene.render(cameras, layers=False).label[0]
        column, row = (min(int(share * size), size - 1) for share, size in zip(place, label.shape[::-1], strict=True))
        return int(label[row, column]) - 1 if label[row, column] else None

    def _cameras(self, study: Study, side: int, aspect: float) -> Cameras:
        """The browser's camera, as far as the scene can follow it. A 3D scene gets `side` pixels on the short side."""
        camera = self.client.camera
        frame = study.frame
        model = study.original.model
        if isinstance(study.scene, Scene3D):
            aspect = min(max(aspect, 1 / WIDEST_ASPECT), WIDEST_ASPECT)
            height, width = round(side / min(aspect, 1)), round(side * max(aspect, 1))
        else:
            assert model is not None
            if model.single_view:
                return study.scene.cameras.resized(*fit_inside(study.scene.cameras.size or (1, 1), side))
            height, width = fit_inside(model.rig.size, side)
            if model.rig.viewpoint_rule != "free" or not model.rig.frame:
                start = _first_eye(study)
                angle = math.atan2(camera.position[1], camera.position[0]) - math.atan2(start[1], start[0])
                return orbit(model, [angle]).resized(height, width)
        pose = np.eye(4)
        pose[:3, :3] = frame.axes @ Rotation.from_quat(camera.wxyz, scalar_first=True).as_matrix()
        pose[:3, 3] = frame.to_world(torch.tensor(camera.position, dtype=torch.float64))
        focal = height / 2 / math.tan(camera.fov / 2)
        return Cameras((pose @ OPENCV_AXES)[None], [focal, focal, width / 2, height / 2], size=(height, width))


def home_view(study: Study) -> tuple[Float[ndarray, " 3"], float]:
    """Where the browser's camera starts, and its vertical field of view."""
    if not isinstance(study.scene, Scene3D):
        return _first_eye(study), 2 * math.atan(1 / study.frame.distance)
    distance = max(HOME_SHARE * study.frame.distance, 2 * HOME_REACH)
    return _beside_first_eye(study, distance), 2 * math.atan(HOME_REACH / distance)


def far_view(study: Study) -> tuple[Float[ndarray, " 3"], float]:
    """The same for a view that has the scene's cameras in it."""
    return _beside_first_eye(study, FAR_SHARE * study.frame.distance), FAR_FOV


def _beside_first_eye(study: Study, distance: float) -> Float[ndarray, " 3"]:
    x, y, _ = _first_eye(study)
    return Rotation.from_euler("yz", [-ELEVATION, math.atan2(y, x) + SIDESTEP]).apply([distance, 0, 0])


def _first_eye(study: Study) -> Float[ndarray, " 3"]:
    """In the canonical frame: the first camera of a 3D scene, or else of the model's training data."""
    cameras = study.scene.cameras
    model = study.original.model
    has_frame = True
    if model is not None and not isinstance(study.scene, Scene3D):
        cameras = model.rig.cameras()
        has_frame = bool(model.rig.frame)
    if cameras.pose is None or not has_frame:
        return np.array([2.3, 0, 1])
    eye = cameras.pose[cameras.valid][0, :3, 3].cpu().double()
    return study.frame.from_world(eye - eye.new_tensor(study.frame.origin)).numpy()


def _framed(pixels: UInt8[ndarray, "h w 3"], aspect: float) -> UInt8[ndarray, "H W 3"]:
    """With margins, since the canvas stretches its background to its own shape."""
    height, width = pixels.shape[:2]
    spare = width / max(aspect, 0.1) - height, height * min(aspect, 10) - width
    rows, columns = (max(0, round(length / 2)) for length in spare)
    return np.pad(pixels, [(rows, rows), (columns, columns), (0, 0)], constant_values=MARGIN_GREY)
