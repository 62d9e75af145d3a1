"""What the user drags on the canvas: the arrows that move an object, and the plane that cuts one."""

from collections.abc import Callable

import numpy as np
import torch
from scipy.spatial.transform import Rotation
from viser import SceneApi

from wholepart.geometry.similarity import level_axes
from wholepart.scene3d.gaussians import Gaussians
from wholepart.viewer.controls import in_order
from wholepart.viewer.study import Vector

SIDES = ("length", "width", "height")
PLANE_COLOUR = (224, 49, 49)
# viser draws splats over a handle, so a handle is this many times as long as its object's radius.
REACH = 1.7
LEAST_SIZE = 0.3
PLANE_MARGIN = 1.3  # The plane is drawn so many times as wide as its object.


class Arrows:
    def __init__(self, api: SceneApi, dragged: Callable[[], None]) -> None:
        self.controls = api.add_transform_controls("/arrows", disable_rotations=True, depth_test=False)
        self.controls.visible = False
        self.controls.on_update(in_order(dragged))

    def show_at(self, place: np.ndarray, radius: float) -> None:
        """On an object of that radius."""
        self.controls.scale = max(LEAST_SIZE, REACH * radius)
        if not np.allclose(self.controls.position, place, atol=1e-4):
            self.controls.position = place


class CuttingPlane:
    """It is the plane z = 0 of a handle, whose arrows slide it and whose rings tilt it."""

    def __init__(self, api: SceneApi) -> None:
        self.controls = api.add_transform_controls("/plane", disable_sliders=True, depth_test=False)
        self.controls.visible = False
        self.sheet = api.add_box("/plane/sheet", PLANE_COLOUR, (1, 1, 0.002), opacity=0.4, cast_shadow=False)

    @property
    def point_and_normal(self) -> tuple[Vector, Vector]:
        normal = Rotation.from_quat(self.controls.wxyz, scalar_first=True).as_matrix()[:, 2]
        return tuple(self.controls.position.tolist()), tuple(normal.tolist())

    def place(self, gaussians: Gaussians, side: str) -> None:
        """Through the middle of one object, across one of its `SIDES`."""
        points = gaussians.mean.cpu().double()
        spread = points[:, :2] - points[:, :2].mean(0)
        directions = torch.eye(3, dtype=torch.float64)
        directions[:2, :2] = torch.linalg.eigh(spread.T @ spread).eigenvectors.T.flip(0)  # The longest comes first.
        axes = level_axes(directions[SIDES.index(side)], directions[SIDES.index(side) - 1])
        low, high = (points @ axes).aminmax(dim=0)
        width, height, _ = (PLANE_MARGIN * (high - low) + 0.1).tolist()
        self.controls.position = (axes @ (low + high) / 2).numpy()
        self.controls.wxyz = Rotation.from_matrix(axes.numpy()).as_quat(scalar_first=True)
        self.controls.scale = max(LEAST_SIZE, REACH * float((high - low).norm()) / 2)
        self.sheet.dimensions = width, height, self.sheet.dimensions[2]
