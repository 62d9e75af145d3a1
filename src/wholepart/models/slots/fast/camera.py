"""Self-calibration: a camera that is learned from images and viewpoint vectors alone.

Cameras and landmarks are fitted to each other, as in bundle adjustment. The resulting world has an arbitrary origin and
orientation, may be mirrored, and has half the image's longer side as its unit.
"""

import torch
from jaxtyping import Float
from torch import Tensor, nn

from wholepart.models.slots.fast.landmarks import Landmarks, triangulate
from wholepart.parts.anchors import Anchors
from wholepart.parts.layers import mlp

AFFINE = 8  # A projection's first two rows have this many entries.
PERSPECTIVE = 3  # Its last row has this many more, and then a 1, so that the world's origin has depth 1.
PERSPECTIVE_UNIT = 0.2
INLIER_ERROR = 0.03  # A landmark that is reprojected farther off was probably hidden, or was two objects.
LEAST_SKEW_WEIGHT = 0.02
OFF_CENTRE_WEIGHT = 0.1
RADIUS_SAMPLES = 1000


class LearnedCamera(nn.Module):
    """Maps a standardised viewpoint vector to a 3x4 projection matrix."""

    def __init__(self, viewpoint_size: int) -> None:
        super().__init__()
        self.linear = mlp(viewpoint_size, AFFINE + PERSPECTIVE, gain=0.5)
        self.correction = mlp(viewpoint_size, 64, 64, AFFINE + PERSPECTIVE, gain=0.1)

    def forward(self, viewpoint: Float[Tensor, "B V D"], freedom: float = 1.0) -> Float[Tensor, "B V 3 4"]:
        """At a `freedom` of 0, the cameras are affine and linear in the viewpoint."""
        entries = self.linear(viewpoint) + freedom * self.correction(viewpoint)
        affine, perspective = entries.split([AFFINE, PERSPECTIVE], -1)
        last_row = nn.functional.pad(PERSPECTIVE_UNIT * freedom * perspective, (0, 1), value=1)
        return torch.cat([affine, last_row], -1).unflatten(-1, (3, 4))

    def loss(self, landmarks: Landmarks, viewpoint: Float[Tensor, "B V D"], freedom: float) -> Float[Tensor, ""]:
        """A Cauchy loss on the reprojection error, and a pull towards cameras that keep angles and look at the origin.

        Raise `freedom` from 0 to 1 during the fit. At 0 the Cauchy loss is also three times as wide, so the problem is
        nearly quadratic, and has few local minima.
        """
        camera = self(viewpoint, freedom)
        _, squared_error, _ = triangulate(camera, landmarks)
        cauchy = (squared_error / (INLIER_ERROR * (3 - 2 * freedom)) ** 2).log1p()
        error = (landmarks.weight * cauchy).sum() / (landmarks.weight.sum() + 1e-6)
        axes = camera[..., :2, :3]
        skew = (axes @ axes.mT - torch.eye(2, device=axes.device)).square().sum((-1, -2))
        off_centre = camera[..., :2, 3].square().sum(-1) + camera[..., 2, :3].square().sum(-1)
        return error + ((LEAST_SKEW_WEIGHT + freedom) * skew + OFF_CENTRE_WEIGHT * off_centre).mean()

    @torch.no_grad()
    def place_anchors(self, anchors: Anchors, landmarks: Landmarks, viewpoint: Float[Tensor, "B V D"]) -> None:
        """Spreads the anchors over the landmarks' positions, and takes their median radius as the object scale."""
        points, squared_error, depth = triangulate(self(viewpoint), landmarks)
        confidence = landmarks.weight / (1 + squared_error / INLIER_ERROR**2)  # (B, V, J)
        radii = ((confidence * landmarks.radius * depth).sum(1) / (confidence.sum(1) + 1e-6)).flatten()
        weight = confidence.mean(1).flatten().square()
        object_scale = radii[torch.multinomial(weight + 1e-12, RADIUS_SAMPLES, replacement=True)].median()
        anchors.init_from_data(points.flatten(0, 1), weight, object_scale)
