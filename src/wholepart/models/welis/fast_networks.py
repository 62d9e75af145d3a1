"""The networks of our WeLIS. Its global latent is the background's code, and then a map over the decoder's anchors."""

import torch
from jaxtyping import Bool, Float
from torch import Tensor, nn

from wholepart.distributions.gaussian import Gaussian
from wholepart.distributions.mixtures import GaussianMixture
from wholepart.models.slots.fast.background import CODE_SIZE
from wholepart.models.slots.fast.decoder import PatchDecoder
from wholepart.models.slots.fast.patches import COLOUR, POSITION, PRESENCE
from wholepart.models.slots.observation import Observation
from wholepart.models.welis.config import WeLISConfig
from wholepart.models.welis.paper import LSTMState, StructuredPrior
from wholepart.parts.anchor_encoder import AnchorEncoder
from wholepart.parts.anchors import Anchors, heatmap_of, noise_with_peaks
from wholepart.parts.foreground import foreground_mask
from wholepart.parts.layers import mlp
from wholepart.parts.proposals import CONTEXT, ProposalReader
from wholepart.parts.refinement import gated_step, squashed

HIDDEN = 64  # of the LSTMs

# The posteriors start narrow, since the first guesses are already good.
EXPERT_BACKGROUND_LOG_VARIANCE = -6.0
BACKGROUND_LOG_VARIANCE = -7.0
OBJECT_LOG_VARIANCE = -5.0


class AnchorGlobalEncoder(nn.Module):
    """In place of Table 3: a view describes each anchor by the image round the point where that projects."""

    def __init__(self) -> None:
        super().__init__()
        self.background_log_variance = nn.Parameter(torch.full((CODE_SIZE,), EXPERT_BACKGROUND_LOG_VARIANCE))
        self.anchor_encoder = AnchorEncoder(48, (64, 64))

    def forward(self, observation: Observation, decoder: PatchDecoder) -> Gaussian:
        """(B, V, G)."""
        residual = observation.residual
        code = observation.background_code
        assert residual is not None
        assert code is not None
        camera = decoder.projections(observation.viewpoint).detach()
        of_anchors = self.anchor_encoder(
            observation.image, residual, foreground_mask(residual), camera, decoder.anchors
        )
        return Gaussian(
            torch.cat([code, of_anchors.mean], -1),
            torch.cat([self.background_log_variance.expand_as(code), of_anchors.log_variance], -1),
        )


class ProposalSequentialEncoder(nn.Module):
    """In place of Table 4: slot 0 is the background, and each later slot starts at the next peak of the heatmap."""

    def __init__(self, slots: int, latent: int) -> None:
        super().__init__()
        self.objects = slots - 1
        self.latent = latent
        self.reader = ProposalReader()
        self.lstm = nn.LSTMCell(CONTEXT + 2 * latent, HIDDEN)
        self.head = mlp(HIDDEN + CONTEXT, 2 * latent, gain=0.1)
        self.background_gain = nn.Parameter(torch.ones(CODE_SIZE))
        self.background_log_variance = nn.Parameter(torch.full((latent,), BACKGROUND_LOG_VARIANCE))

    def forward(
        self, global_latent: Float[Tensor, "B G"], anchors: Anchors
    ) -> tuple[Float[Tensor, "B K C"], Float[Tensor, "B K _"]]:
        """The slots' parameters, and what each has read of the map."""
        code = global_latent[:, :CODE_SIZE]
        anchor_map = global_latent[:, CODE_SIZE:]
        mean = nn.functional.pad(self.background_gain * code, (0, self.latent - CODE_SIZE))
        parameters = [torch.cat([mean, self.background_log_variance.expand_as(mean)], -1)]

        # An object takes its position, colour and presence from its proposal. The LSTM only corrects them.
        proposals = self.reader(anchor_map, anchors, self.objects)
        guesses = global_latent.new_zeros(len(global_latent), self.objects, 2 * self.latent)
        guesses[..., POSITION] = proposals.position
        guesses[..., COLOUR] = proposals.colour
        guesses[..., PRESENCE] = 0.5 * proposals.objectness
        guesses[..., self.latent :] = OBJECT_LOG_VARIANCE
        state = None
        for context, guess in zip(proposals.context.unbind(1), guesses.unbind(1), strict=True):
            # A third of the parameters is of about unit size, as the LSTM's other inputs are.
            state = self.lstm(torch.cat([context, parameters[-1] / 3], -1), state)
            parameters.append(guess + self.head(torch.cat([state[0], context], -1)))
        return torch.stack(parameters, 1), nn.functional.pad(proposals.context, (0, 0, 1, 0))


def noise_like(global_latent: Float[Tensor, "B G"], anchors: Anchors, objects: int) -> Float[Tensor, "B G"]:
    """Samples of N(0, I) whose heatmaps are rearranged to have the same highest peaks as these global latents'."""
    peaks = anchors.peaks(heatmap_of(global_latent[:, CODE_SIZE:]), objects)
    return torch.cat([torch.randn_like(global_latent[:, :CODE_SIZE]), noise_with_peaks(peaks, len(anchors.points))], 1)


class GatedRefinementNetwork(nn.Module):
    """In place of Table 5: the update includes a step of gradient descent, so it helps before anything is learned."""

    def __init__(self, latent: int) -> None:
        super().__init__()
        self.mlp = mlp(4 * latent + CONTEXT, 128, HIDDEN)
        self.lstm = nn.LSTMCell(HIDDEN, HIDDEN)
        self.head = mlp(HIDDEN, 4 * latent, gain=0.1)

    def forward(
        self,
        parameters: Float[Tensor, "B K C"],
        gradient: Float[Tensor, "B K C"],
        context: Float[Tensor, "B K _"],
        state: LSTMState | None,
    ) -> tuple[Float[Tensor, "B K C"], LSTMState]:
        gradient = squashed(gradient)
        hidden, cell = self.lstm(self.mlp(torch.cat([parameters, gradient, context], -1)).flatten(0, 1), state)
        return gated_step(self.head(hidden).unflatten(0, parameters.shape[:2]), gradient), (hidden, cell)


class ResidualStructuredPrior(StructuredPrior):
    """Table 6, narrower, and predicting corrections: an object stays about where z^0 is, and may look like anything."""

    is_position: Bool[Tensor, "K 1 Z"]
    scale: Float[Tensor, "K 1 Z"]
    """The standard deviation of inferred slots, which is the unit of the corrections."""

    def __init__(self, config: WeLISConfig) -> None:
        super().__init__(config, width=128, feed_forward=256, norm_first=True, head_gain=0.3)
        self.modes = nn.Parameter(0.5 * torch.randn(config.slots, self.components, config.latent))
        is_position = torch.zeros(config.slots, 1, config.latent, dtype=torch.bool)
        is_position[1:, :, POSITION] = True
        self.register_buffer("is_position", is_position, persistent=False)
        self.register_buffer("scale", torch.ones(config.slots, 1, config.latent))

    def init_from_data(self, slots: Float[Tensor, "B K Z"]) -> None:
        """Starts the mixture's components at some inferred slots."""
        self.modes.copy_(slots[torch.arange(self.components) % len(slots)].transpose(0, 1))
        self.scale.copy_(slots.std(0, correction=0)[:, None].clamp(min=1e-3))

    def forward(self, initial: Float[Tensor, "B K C"]) -> GaussianMixture:
        outputs = super().forward(initial)
        centres = torch.where(self.is_position, Gaussian.of(initial).mean[:, :, None], self.modes)  # (B, K, M, Z)
        # The bound on the log-variance keeps a component from collapsing onto one slot.
        corrections = Gaussian(0.5 * outputs.components.mean, 4 * (outputs.components.log_variance / 4).tanh() - 2)
        return GaussianMixture(outputs.logits, corrections.rescaled(centres, self.scale))
