"""The initial posterior of each part, from its proposal and from the images in a region of interest (RoI) round it."""

import math
from dataclasses import dataclass

import torch
from jaxtyping import Bool, Float
from torch import Tensor, nn
from torch.nn.functional import normalize, pad, silu

from wholepart.models.welis3d.config import WeLIS3DConfig
from wholepart.models.welis3d.latents import POSE_SIZE, SECTOR_SIZE, SHARED_SIZE
from wholepart.models.welis3d.observation import Observation
from wholepart.models.welis3d.sectors import (
    SECTORS,
    from_sector_frames,
    in_sector_frames,
    sector_rotations,
    with_all_sectors,
)
from wholepart.parts.colours import standardised_colour
from wholepart.parts.layers import mlp
from wholepart.parts.proposals import CONTEXT, Proposals

# The RoI's points in one sector, as shares of its radius and its half height, and in radians.
RADII = (0.4 / 1.35, 0.75 / 1.35, 1.05 / 1.35, 1.0)
HEIGHTS = (-1.0, -1 / 3, 1 / 3, 1.0)
ANGLES = (-math.pi / (2 * SECTORS), math.pi / (2 * SECTORS))

POINT_INPUTS = 7
POINT_FEATURES = 6
SECTOR_FEATURES = 32
OCCLUSION_SHARPNESS = 3  # How quickly a view stops counting as its colour departs from the proposal's.
TINT_GAIN = 1.2  # from a standardised colour to about its logit
START_LOG_VARIANCE = -6


@dataclass
class Encoding:
    """The initial posterior of K parts, and what refinement needs to know of how they were seen."""

    latent: Float[Tensor, "B K Z"]
    log_variance: Float[Tensor, "B K Z"]
    logit: Float[Tensor, "B K"]
    """Of presence."""
    roi_centre: Float[Tensor, "B K 3"]
    """In object scales."""
    state: Float[Tensor, "B K S width"]
    ray_moments: Float[Tensor, "B K 3 3"]
    """The mean over views of d d^T, for the unit direction d from the part to the eye."""
    contrast: Float[Tensor, "B K 1"]
    """The squared difference between the part's colour and the background's."""


class PartEncoder(nn.Module):
    """Reads every view at a cylinder of 3D points round each proposal, and pools over the views.

    At each point it asks how far the image is from the part's own colour. A point that has that colour in all views is
    inside the part, so the features are a soft visual hull, and do not depend on which colour it is.
    """

    points: Float[Tensor, "R+1 3"]
    """The RoI's points in object scales, sector by sector, and then its centre."""

    def __init__(self, config: WeLIS3DConfig) -> None:
        super().__init__()
        width = config.encoder_width
        radii = [config.roi_radius * share for share in RADII]
        heights = [config.roi_half_height * share for share in HEIGHTS]
        radius, angle, height = torch.cartesian_prod(*map(torch.tensor, (radii, ANGLES, heights))).T
        points = torch.stack([radius * angle.cos(), radius * angle.sin(), height], 1) @ sector_rotations().mT
        self.register_buffer("points", pad(points.flatten(0, 1), (0, 0, 0, 1)), persistent=False)

        self.centre_head = mlp(CONTEXT, 3, gain=0.1)
        self.point_layer = nn.Linear(POINT_INPUTS, POINT_FEATURES)
        self.sector_net = nn.Sequential(
            nn.Linear(2 * POINT_FEATURES * len(radius), SECTOR_FEATURES), nn.LayerNorm(SECTOR_FEATURES), nn.SiLU()
        )
        self.sector_input = nn.Linear(SECTOR_FEATURES * SECTORS + 6, width)
        self.shared_input = nn.Linear(CONTEXT + 5, width)
        self.sector_bias = nn.Parameter(torch.zeros(SECTORS, width))  # The light does not turn with the object.
        self.sector_head = nn.Sequential(nn.SiLU(), mlp(width, width, 2 * SECTOR_SIZE + 3))
        self.shared_head = nn.Sequential(nn.SiLU(), mlp(2 * width, 128, 2 * SHARED_SIZE + 1, gain=0.3))

    def forward(self, observation: Observation, proposals: Proposals, object_scale: Float[Tensor, ""]) -> Encoding:
        valid = observation.valid[:, :, None, None]  # (B, V, 1, 1)
        views = observation.valid.sum(1)[:, None, None]  # (B, 1, 1)
        # No gradient passes through where the images are read. The centre loss trains the RoI's place instead.
        roi_centre = proposals.position + self.centre_head(proposals.context)
        centre = roi_centre.detach()

        at_points, at_centre = self._read_roi(observation, centre, object_scale)
        colour = _unoccluded_colour(at_centre, proposals.colour.detach(), valid)  # (B, K, 3)
        behind = (observation.read(observation.background, object_scale * centre).mT * valid).sum(1) / views
        contrast = ((colour + 2) / 4 - behind).square().sum(-1, keepdim=True)
        to_eye = normalize(observation.eye.mT - object_scale * centre[:, None], dim=-1) * valid  # (B, V, K, 3)

        sector_inputs = [
            with_all_sectors(self._sector_features(at_points, at_centre, colour, to_eye, observation.valid)),
            in_sector_frames(centre / 4),
            in_sector_frames(2 * to_eye.sum(1) / views),
        ]
        shared_inputs = [proposals.context, colour, 4 * contrast, 2 / views.expand_as(contrast)]
        shared_state = self.shared_input(torch.cat(shared_inputs, -1))[:, :, None]
        state = self.sector_input(torch.cat(sector_inputs, -1)) + shared_state + self.sector_bias  # (B, K, S, width)

        latent, log_variance, logit = self._posterior(state, centre, colour)
        ray_moments = to_eye.permute(0, 2, 3, 1) @ to_eye.transpose(1, 2) / views[..., None]
        return Encoding(latent, log_variance, proposals.objectness + logit, roi_centre, state, ray_moments, contrast)

    def _read_roi(
        self, observation: Observation, centre: Float[Tensor, "B K 3"], object_scale: Float[Tensor, ""]
    ) -> tuple[Float[Tensor, "B V K 4 R"], Float[Tensor, "B V K 3"]]:
        """The standardised colour and the foreground at the RoI's points, and the colour at its centre."""
        points = object_scale * (centre[:, :, None] + self.points)  # (B, K, R + 1, 3)
        maps = torch.cat([standardised_colour(observation.image), observation.foreground], 2)
        values = observation.read(maps, points.flatten(1, 2)).unflatten(-1, points.shape[1:3]).transpose(2, 3)
        return values[..., :-1], values[:, :, :, :3, -1]

    def _sector_features(
        self,
        at_points: Float[Tensor, "B V K 4 R"],
        at_centre: Float[Tensor, "B V K 3"],
        colour: Float[Tensor, "B K 3"],
        to_eye: Float[Tensor, "B V K 3"],
        valid: Bool[Tensor, "B V"],
    ) -> Float[Tensor, "B K S C"]:
        """Describes each point in each view, pools over the views, and gathers the points of each sector."""
        difference = at_points[:, :, :, :3] - colour[:, None, :, :, None]  # (B, V, K, 3, R)
        distance = (difference * difference).sum(3, keepdim=True).sqrt()
        foreground = 2 * at_points[:, :, :, 3:]
        nearness_to_eye = (to_eye @ self.points[:-1].T)[:, :, :, None]
        occlusion = (at_centre - colour[:, None]).norm(dim=3)[..., None, None].expand_as(distance)
        inputs = torch.cat([difference, distance, foreground, nearness_to_eye, occlusion], 3)
        # The layer is applied by hand, as its channels are not the last axis.
        weight = self.point_layer.weight.expand(*inputs.shape[:3], -1, -1)
        features = silu(weight @ inputs + self.point_layer.bias[:, None])  # (B, V, K, C, R)

        is_valid = valid[:, :, None, None, None]
        features = features * is_valid
        mean = features.sum(1) / is_valid.sum(1)
        greatest = (features - (~is_valid).float()).amax(1)  # SiLU stays above -1, so padding never wins.
        pooled = torch.cat([mean, greatest], 2).unflatten(-1, (SECTORS, -1))  # (B, K, 2 C, S, R / S)
        return self.sector_net(pooled.transpose(2, 3).flatten(3))

    def _posterior(
        self, state: Float[Tensor, "B K S width"], centre: Float[Tensor, "B K 3"], colour: Float[Tensor, "B K 3"]
    ) -> tuple[Float[Tensor, "B K Z"], Float[Tensor, "B K Z"], Float[Tensor, "B K"]]:
        """The latent's mean and log-variance, and a correction to the proposal's objectness."""
        sector_mean, sector_log_variance, shift = self.sector_head(state).split([SECTOR_SIZE, SECTOR_SIZE, 3], -1)
        pooled = torch.cat([state.mean(2), state.amax(2)], -1)
        shared_mean, shared_log_variance, logit = self.shared_head(pooled).split([SHARED_SIZE, SHARED_SIZE, 1], -1)
        # The pose is predicted as a change from a part of the usual size, at the RoI's centre and in its colour.
        pose = torch.cat([centre + from_sector_frames(shift), torch.zeros_like(logit), TINT_GAIN * colour], -1)
        mean = torch.cat([shared_mean + pad(pose, (0, SHARED_SIZE - POSE_SIZE)), sector_mean.flatten(2)], -1)
        log_variance = torch.cat([shared_log_variance, sector_log_variance.flatten(2)], -1) + START_LOG_VARIANCE
        return mean, log_variance.clamp(-12, 2), 3 * logit[..., 0]


def _unoccluded_colour(
    at_centre: Float[Tensor, "B V K 3"], expected: Float[Tensor, "B K 3"], valid: Bool[Tensor, "B V 1 1"]
) -> Float[Tensor, "B K 3"]:
    """The mean over the views that show about the `expected` colour. In the others, something stands in front."""
    departure = (at_centre - expected[:, None]).square().sum(3, keepdim=True)
    weight = (-OCCLUSION_SHARPNESS * departure).masked_fill(~valid, -torch.inf).softmax(1)
    return (weight * at_centre).sum(1)
