"""The initial estimate of where a scene's lamp stands, from its shadows."""

import torch
from jaxtyping import Float
from torch import Tensor, nn

from wholepart.models.welis3d.config import WeLIS3DConfig
from wholepart.models.welis3d.observation import Observation
from wholepart.rendering.floor_shadows import Lighting

CANDIDATES_PER_AXIS = 7
DARKEST = 0.4  # A pixel that has lost more of its brightness than this is no surer to be a shadow.
TINT_PENALTY = 50  # A shadow is grey: it stops counting once its channels' squared spread reaches 1 / this.
SCORE_GAIN = 15


class LampEstimator(nn.Module):
    """Tries a grid of slants, and takes a soft argmax of how dark the floor is where the parts' shadows would fall."""

    candidates: Float[Tensor, "L 2"]

    def __init__(self, config: WeLIS3DConfig) -> None:
        super().__init__()
        self.mean_slant = nn.Parameter(torch.zeros(2))
        self.gain = nn.Parameter(torch.tensor(0.8))
        self.sharpness = nn.Parameter(torch.tensor(1.0))
        axis = torch.linspace(-config.max_slant, config.max_slant, CANDIDATES_PER_AXIS)
        self.register_buffer("candidates", torch.cartesian_prod(axis, axis), persistent=False)

    def forward(
        self,
        observation: Observation,
        centre: Float[Tensor, "B K 3"],
        presence: Float[Tensor, "B K"],
        lighting: Lighting,
    ) -> Float[Tensor, "B 2"]:
        """The slant, from the parts' centres in the canonical frame."""
        weight = (SCORE_GAIN * self.sharpness * self._scores(observation, centre, presence, lighting)).softmax(1)
        return self.mean_slant + self.gain * weight @ self.candidates

    @torch.no_grad()
    def _scores(
        self,
        observation: Observation,
        centre: Float[Tensor, "B K 3"],
        presence: Float[Tensor, "B K"],
        lighting: Lighting,
    ) -> Float[Tensor, "B L"]:
        points = centre.mT[..., None]  # (B, 3, K, 1)
        slant, height = lighting.slant_at(points, self.candidates.T[None, :, None])
        xy = points[:, :2] + slant * height  # (B, 2, K, L)
        on_floor = torch.cat([xy, lighting.floor_height.expand_as(xy[:, :1])], 1).flatten(2).mT  # (B, K * L, 3)
        darkness = observation.read(_shadow_evidence(observation), on_floor)[:, :, 0]  # (B, V, K * L)
        darkness = (darkness * observation.valid[..., None]).sum(1) / observation.valid.sum(1, keepdim=True)
        return (presence[:, None] @ darkness.unflatten(1, (centre.shape[1], -1)))[:, 0]


def _shadow_evidence(observation: Observation) -> Float[Tensor, "B V 1 h w"]:
    """By how much each pixel is darker than the background, if it has kept its hue. It has half the images' size."""
    ratio = observation.image / observation.background.clamp(min=0.05)
    brightness = ratio.mean(2, keepdim=True)
    greyness = (1 - TINT_PENALTY * (ratio - brightness).square().sum(2, keepdim=True)).clamp(min=0)
    darkness = (1 - brightness).clamp(0, DARKEST) * greyness
    return nn.functional.avg_pool2d(darkness.flatten(0, 1), 2, ceil_mode=True).unflatten(0, darkness.shape[:2])
