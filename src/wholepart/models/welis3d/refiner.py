"""Iterative amortised inference: a learned, preconditioned step of gradient descent on the likelihood."""

from dataclasses import dataclass

import torch
from jaxtyping import Float
from torch import Tensor, nn
from torch.nn.functional import pad

from wholepart.models.welis3d.config import WeLIS3DConfig
from wholepart.models.welis3d.encoder import Encoding
from wholepart.models.welis3d.latents import ATTRIBUTES, AXIAL, POSITION, SECTOR_SIZE, SHARED_SIZE, Estimate, Gradient
from wholepart.models.welis3d.sectors import SECTORS, from_sector_frames, in_sector_frames, with_all_sectors
from wholepart.parts.layers import mlp

EMBEDDING = 16  # of each Gaussian's gradient
MESSAGE = 16  # from each sector to the others
STATE_DECAY = 0.7

# Gradients are measured in these units, which are their usual sizes on images of 64x64 pixels.
LATENT_UNIT = 20
OFFSET_UNIT = 1.5
PRESENCE_UNIT = 20
SLANT_UNIT = 50

# Past the steps that were trained, each is shorter than the one before.
FIRST_PACE = 0.9
PACE_DECAY = 0.92
OFFSET_DECAY = 0.15  # The offsets then fade as they are added to, so that they cannot fit the observed views alone.


@dataclass
class Preconditioned:
    """A `Gradient`, scaled so that its size says about how far the optimum is, and then squashed."""

    shared: Float[Tensor, "B K shared"]
    """For the pose and the shared code."""
    sectors: Float[Tensor, "B K sectors"]
    offsets: Float[Tensor, "B K G A"]
    presence: Float[Tensor, "B K 1"]
    slant: Float[Tensor, "B 2"]
    gain: Float[Tensor, "B K 1"]
    """The factor that made up for each part's contrast."""
    curvature: Float[Tensor, "B K 3 3"]
    """About the Hessian of the likelihood in each part's position, without that factor."""


class Refiner(nn.Module):
    """A recurrent network that passes messages between a part's sectors, and predicts how far to follow each gradient.

    It also predicts a free shift of the latent, and the change of presence.
    """

    def __init__(self, config: WeLIS3DConfig) -> None:
        super().__init__()
        width = config.encoder_width
        self.trained_steps = config.iterations
        self.embedding = nn.Sequential(nn.Linear(ATTRIBUTES, EMBEDDING), nn.SiLU())
        self.sector_input = nn.Linear(width + config.gaussians_per_sector * EMBEDDING + 2 * SECTOR_SIZE + 6, width)
        self.shared_input = nn.Linear(2 * SHARED_SIZE + 4, width)
        self.message = nn.Sequential(nn.SiLU(), nn.Linear(width, MESSAGE))
        self.aggregate = mlp(MESSAGE * SECTORS, width, width, gain=0.5)
        self.sector_head = nn.Sequential(nn.SiLU(), mlp(width, 2 * SECTOR_SIZE + 3, gain=0.1))
        self.shared_head = nn.Sequential(nn.SiLU(), mlp(width, width, 2 * SHARED_SIZE + 1 + ATTRIBUTES, gain=0.1))
        self.offset_head = mlp(EMBEDDING, ATTRIBUTES, gain=0.1)
        self.log_damping = nn.Parameter(torch.zeros(3))
        self.log_slant_rate = nn.Parameter(torch.tensor(0.0))

    def forward(
        self, step: int, estimate: Estimate, gradient: Gradient, state: Float[Tensor, "B K S width"], encoding: Encoding
    ) -> tuple[Estimate, Float[Tensor, "B K S width"]]:
        """The next estimate, and the state for the next step. The first step takes the encoding's own state."""
        scaled = self._precondition(gradient, encoding)
        embedded = self.embedding(scaled.offsets)  # (B, K, G, EMBEDDING)
        next_state = self._next_state(state, estimate, scaled, embedded, encoding)

        sector_shift, sector_rate, position_shift = self.sector_head(next_state).split([SECTOR_SIZE] * 2 + [3], -1)
        shared_outputs = self.shared_head(next_state.mean(2))
        shared_shift, shared_rate, logit, offset_bias = shared_outputs.split([SHARED_SIZE] * 2 + [1, ATTRIBUTES], -1)

        # Each rate is bounded, and starts small.
        latent_rate = 0.5 * (2 * torch.cat([shared_rate, sector_rate.flatten(2)], -1) - 2).sigmoid()
        offset_rate = (2 * (self.offset_head(embedded) + offset_bias[:, :, None]) - 3.3).sigmoid()
        slant_rate = 0.01 * (3 * self.log_slant_rate).exp()
        latent_step = latent_rate * torch.cat([scaled.shared, scaled.sectors], -1)
        offset_step = (offset_rate * scaled.offsets).permute(0, 3, 1, 2)
        slant_step = slant_rate * scaled.slant

        if step >= self.trained_steps:
            # The last trained step is taken again, from its own state, but without its free shifts, which would add up.
            pace = FIRST_PACE * PACE_DECAY ** (step - self.trained_steps)
            descended = Estimate(
                latent=estimate.latent - pace * latent_step,
                offsets=estimate.offsets - pace * (offset_step + OFFSET_DECAY * estimate.offsets),
                logit=estimate.logit,
                slant=estimate.slant - pace * slant_step,
            )
            return descended, state

        shared_shift = 0.5 * shared_shift + pad(from_sector_frames(position_shift), (0, SHARED_SIZE - 3))
        updated = Estimate(
            latent=estimate.latent + torch.cat([shared_shift, sector_shift.flatten(2)], -1) - latent_step,
            offsets=estimate.offsets - offset_step,
            logit=estimate.logit + 3 * logit[..., 0],
            slant=estimate.slant - slant_step,
        )
        return updated, next_state if step + 1 < self.trained_steps else state

    def _precondition(self, gradient: Gradient, encoding: Encoding) -> Preconditioned:
        """As in the Levenberg-Marquardt method, with a Hessian that is known roughly without computing it.

        It grows with the part's contrast, so a faint part must follow its gradient farther than a bright one. And it is
        small along the rays from which the part is seen, as moving it that way hardly changes the images.
        """
        gain = 0.2 / (encoding.contrast + 0.05)
        curvature = torch.diag(1 + 0.15 * (4 * self.log_damping).exp()) - encoding.ray_moments
        position, shared, sectors = (gradient.latent / LATENT_UNIT).split(
            [3, SHARED_SIZE - 3, SECTORS * SECTOR_SIZE], -1
        )
        position = torch.linalg.solve_ex(curvature, (0.3 * gain * position)[..., None]).result[..., 0]
        # Squashing keeps a gradient's sign, and its size while that is small. The position also keeps its direction.
        position = position * (1 + position.square().sum(-1, keepdim=True)).pow(-0.35)
        return Preconditioned(
            shared=torch.cat([position, shared.asinh()], -1),
            sectors=(4 * gain * sectors).asinh(),
            offsets=(gradient.offsets.permute(0, 2, 3, 1) * (gain[..., None] / OFFSET_UNIT)).asinh(),
            presence=(gradient.presence[..., None] / PRESENCE_UNIT).asinh(),
            slant=(gradient.slant / SLANT_UNIT).asinh(),
            gain=gain,
            curvature=curvature,
        )

    def _next_state(
        self,
        state: Float[Tensor, "B K S width"],
        estimate: Estimate,
        scaled: Preconditioned,
        embedded: Float[Tensor, "B K G E"],
        encoding: Encoding,
    ) -> Float[Tensor, "B K S width"]:
        shared, sectors = estimate.latent.split([SHARED_SIZE, SECTORS * SECTOR_SIZE], -1)
        by_sector = (*state.shape[:3], -1)
        sector_inputs = [
            state,
            embedded[:, :, :-AXIAL].reshape(by_sector),
            sectors.reshape(by_sector),
            scaled.sectors.reshape(by_sector),
            in_sector_frames(scaled.shared[..., POSITION]),
            in_sector_frames(2 * encoding.ray_moments[..., 2]),
        ]
        overlap = _overlap_with_earlier_parts(estimate, scaled.curvature)
        shared_inputs = [
            shared,
            scaled.shared,
            scaled.presence,
            estimate.logit[..., None] / 4,
            scaled.gain,
            3 * overlap,
        ]
        shared_update = self.shared_input(torch.cat(shared_inputs, -1))[:, :, None]
        update = self.sector_input(torch.cat(sector_inputs, -1)) + shared_update  # (B, K, S, width)
        return STATE_DECAY * state + update + self.aggregate(with_all_sectors(self.message(update)))


@torch.no_grad()
def _overlap_with_earlier_parts(estimate: Estimate, curvature: Float[Tensor, "B K 3 3"]) -> Float[Tensor, "B K 1"]:
    """Two opaque parts in one place hide each other's gradient, so the later one must be told of the earlier.

    Distances are measured as the views see them, so a part that lies behind another along their rays is near it.
    """
    position = estimate.latent[..., POSITION]
    apart = position[:, :, None] - position[:, None]  # (B, K, K, 3)
    squared_distance = (apart @ curvature * apart).sum(-1)
    return (-squared_distance.clamp(max=20)).exp().tril(-1) @ estimate.logit.sigmoid()[..., None]
