"""Our variant of AIR, which learns in a minute because no network has to learn where to look, or what a colour is.

Each step starts where the canvas explains the image least, and a patch is one colour times a shape. The generative
model and the order of inference are those of `paper.py`.
"""

from typing import ClassVar

import torch
from jaxtyping import Float
from torch import Tensor, nn
from torch.nn.functional import adaptive_avg_pool2d, avg_pool2d, pad

from wholepart.distributions.gaussian import Gaussian
from wholepart.geometry.nms import highest_cell
from wholepart.models.air.paper import AIR, WHERE, LSTMState, count_kl, encoder
from wholepart.models.base import Recipe, Terms
from wholepart.models.layered.fast import (
    ABSENT_KL_WEIGHT,
    LOGIT_WEIGHT,
    central_weights,
    presence_temperature,
    ramp_at,
    soft_blob,
)
from wholepart.parts.backgrounds import FlatBackground
from wholepart.parts.colours import likeness, strongest_colour
from wholepart.parts.layers import mlp
from wholepart.parts.spatial_transformer import AttentionWindow

CELLS = 24
CONVOLUTIONS = ((16, 2), (32, 2))  # channels and strides
TINT = 3  # z_what starts with the patch's colour, and goes on with its shape.

HEATMAP_SIDE = 12
FARTHEST_SHIFT = 0.7  # of a proposed window, where 1 is the image's edge
PROPOSED_SCALE = 0.3  # before the sigmoid

# The posteriors start narrow, since the first guesses are already good. These are added to their log-variances.
BACKGROUND_LOG_VARIANCE = -12.0
WHERE_LOG_VARIANCE = -8.0
TINT_LOG_VARIANCE = -8.0
SHAPE_LOG_VARIANCE = -4.0


class FastAIR(AIR):
    """The ``fast`` preset of ``air``."""

    recipe: ClassVar[Recipe] = "fast"
    background_size = FlatBackground.latent_size

    def build_networks(self) -> None:
        latent = self.config.latent
        self.cells = CELLS
        self.where_encoder = encoder(2, (CELLS, CELLS), CONVOLUTIONS, 128)
        self.lstm = nn.LSTMCell(128, 128)
        self.where_head = mlp(256, 128, 1 + 2 * WHERE.stop, gain=0.1)
        self.what_encoder = nn.Sequential(encoder(2, (CELLS, CELLS), CONVOLUTIONS, 256), mlp(256, 2 * latent, gain=0.3))
        self.what_decoder = mlp(latent - TINT, 128, 256, CELLS**2, gain=0.1)
        self.shape_bias = nn.Parameter(soft_blob(CELLS))
        self.flat_background = FlatBackground()

    def background(self, latent: Float[Tensor, "B C"]) -> Float[Tensor, "B 3 1 1"]:
        return self.flat_background(latent)

    def patch(self, what: Float[Tensor, "N Z"]) -> Float[Tensor, "N 3 cells cells"]:
        logit = self.shape_bias + 4 * self.what_decoder(what[:, TINT:]).view(-1, 1, CELLS, CELLS)
        return what[:, :TINT, None, None] * logit.sigmoid()

    def infer_background(self, image: Float[Tensor, "B 3 H W"]) -> Gaussian:
        mean = self.flat_background.infer(image)
        return Gaussian(mean, torch.full_like(mean, BACKGROUND_LOG_VARIANCE))

    def attend(
        self, image: Float[Tensor, "B 3 H W"], canvas: Float[Tensor, "B 3 H W"], state: LSTMState | None
    ) -> tuple[Float[Tensor, " B"], Gaussian, LSTMState]:
        """The network looks at a proposed window, and only corrects it."""
        residual = image - canvas
        proposal = _proposal(residual)
        features = self.where_encoder(self._inputs(self.window(proposal).crop(residual))[0])
        hidden, cell = self.lstm(features, state)
        logit, correction, log_variance = self.where_head(torch.cat([features, hidden], 1)).split([1, 4, 4], 1)
        q_where = Gaussian(proposal + 0.5 * correction.tanh(), log_variance + WHERE_LOG_VARIANCE)
        # Objects start out present, since one that is absent gets no gradient from which to improve.
        return 2 + 3 * logit[:, 0], q_where, (hidden, cell)

    def infer_what(
        self, image: Float[Tensor, "B 3 H W"], canvas: Float[Tensor, "B 3 H W"], window: AttentionWindow
    ) -> Gaussian:
        """The colour is read from the glimpse, and the network only rescales it."""
        inputs, tint = self._inputs(window.detach().crop(image - canvas))
        outputs = Gaussian.of(self.what_encoder(inputs))
        mean = torch.cat([tint * (1 + 0.2 * outputs.mean[:, :TINT]), outputs.mean[:, TINT:]], 1)
        offset = pad(torch.full_like(tint, TINT_LOG_VARIANCE), (0, mean.shape[1] - TINT), value=SHAPE_LOG_VARIANCE)
        return Gaussian(mean, outputs.log_variance + offset)

    def objective(self, image: Float[Tensor, "B 3 H W"], step: int, progress: float) -> Terms:
        """Equation A4: the priors come in slowly, and a latent's KL counts as far as its object exists."""
        config = self.config
        ramp = ramp_at(step)
        posterior = self.posterior(image, sample=True, relaxation=presence_temperature(ramp))
        error = posterior.squared_error(image)
        presence = posterior.presence.detach()
        regularisers = (
            config.beta * ((posterior.kl * (presence + ABSENT_KL_WEIGHT)).sum(1) + posterior.background_kl)
            + config.presence_beta * count_kl(posterior.logit, config.more)
            + LOGIT_WEIGHT * posterior.logit.square().sum(1)
        )
        loss = error / (2 * config.sigma**2) + ramp * regularisers
        return Terms(loss.mean(), error=error.mean() / image[0].numel(), notes={"objects": presence.sum(1).mean()})

    def _inputs(self, glimpse: Float[Tensor, "B 3 C C"]) -> tuple[Float[Tensor, "B 2 C C"], Float[Tensor, "B 3"]]:
        """A glimpse of the residual as two maps that hold for any colour, and the colour in its middle.

        The maps are the residual's size, and its likeness to that colour.
        """
        magnitude = glimpse.abs().amax(1, keepdim=True)
        tint = strongest_colour(glimpse, magnitude * central_weights(CELLS, glimpse.device))
        return torch.cat([magnitude, likeness(glimpse, tint)], 1), tint[:, :, 0, 0]


def _proposal(residual: Float[Tensor, "B 3 H W"]) -> Float[Tensor, "B 4"]:
    """The z_where of a window at the peak of the blurred residual."""
    heatmap = adaptive_avg_pool2d(residual.abs().amax(1, keepdim=True).square(), HEATMAP_SIDE)
    heatmap = avg_pool2d(avg_pool2d(heatmap, 3, 1, 1), 3, 1, 1)
    _, cell = highest_cell(heatmap[:, 0])
    shift = (cell - (HEATMAP_SIDE - 1) / 2) / (HEATMAP_SIDE / 2)
    return pad(shift.clamp(-FARTHEST_SHIFT, FARTHEST_SHIFT).atanh(), (0, 2), value=PROPOSED_SCALE)
