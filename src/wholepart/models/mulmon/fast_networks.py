"""The networks of our MulMON: one that starts a slot at a proposal, and one that refines it."""

import torch
from jaxtyping import Bool, Float
from torch import Tensor, nn

from wholepart.geometry.projection import extent, project
from wholepart.models.mulmon.fast_proposals import BlobProposals
from wholepart.models.mulmon.paper import IMAGE_INPUTS, LSTMState, View
from wholepart.models.slots.fast.decoder import PatchDecoder
from wholepart.models.slots.fast.patches import COLOUR, POSITION, PRESENCE
from wholepart.parts.layers import mlp
from wholepart.parts.refinement import gated_step, squashed

OBJECT_LOG_VARIANCE = -5.0  # A new slot starts narrow, since its proposal is already a good guess.
FEATURES = 16  # of each pixel
HIDDEN = 64
LARGEST_INPUT = 4
# The centres of a slot's windows, in object scales from where its position projects.
WINDOWS = [[0, 0], [1, 0], [-1, 0], [0, 1], [0, -1], [0.7, 0.7], [-0.7, 0.7], [0.7, -0.7], [-0.7, -0.7]]
WINDOW_PRECISION = 6  # of each, as a Gaussian


class SlotInitialiser(nn.Module):
    """An object takes its position, colour and presence from its proposal. The network only corrects them."""

    def __init__(self, latent: int) -> None:
        super().__init__()
        self.latent = latent
        self.net = mlp(9, 64, 2 * latent, gain=0.1)

    def forward(self, blobs: BlobProposals, is_first_view: Bool[Tensor, "B 1 1"]) -> Float[Tensor, "B N C"]:
        guesses = blobs.position.new_zeros(*blobs.position.shape[:2], 2 * self.latent)
        guesses[..., POSITION] = blobs.position
        guesses[..., COLOUR] = blobs.colour
        guesses[..., PRESENCE] = 0.5 * blobs.log_area[..., 0]
        guesses[..., self.latent :] = OBJECT_LOG_VARIANCE
        inputs = [blobs.position, blobs.colour, blobs.log_area, blobs.covered, is_first_view.expand_as(blobs.covered)]
        return guesses + self.net(torch.cat(inputs, -1))


class WindowRefinementNetwork(nn.Module):
    """In place of convolutions, a slot pools the image-sized inputs in a few windows about its place in the image.

    The update includes a step of gradient descent, so it helps before anything is learned.
    """

    windows: Float[Tensor, "W 2"]

    def __init__(self, latent: int) -> None:
        super().__init__()
        self.pixel_layer = nn.Sequential(nn.Linear(IMAGE_INPUTS, FEATURES), nn.SiLU())
        self.mlp = mlp(4 * latent + 6 + len(WINDOWS) * FEATURES, 128, HIDDEN)
        self.lstm = nn.LSTMCell(HIDDEN, HIDDEN)
        self.head = mlp(HIDDEN, 4 * latent, gain=0.1)
        self.register_buffer("windows", torch.tensor(WINDOWS), persistent=False)

    def forward(
        self,
        parameters: Float[Tensor, "B K C"],
        gradient: Float[Tensor, "B K C"],
        inputs: Float[Tensor, "B K 15 P"],
        view: View,
        decoder: PatchDecoder,
        state: LSTMState | None,
    ) -> tuple[Float[Tensor, "B K C"], LSTMState]:
        with torch.no_grad():
            camera = decoder.projections(view.observation.viewpoint)
            weights = self._window_weights(parameters[..., POSITION], camera, view, decoder)
            inputs = inputs.clamp(-LARGEST_INPUT, LARGEST_INPUT).mT
        pooled = (weights @ self.pixel_layer(inputs)).flatten(2)  # (B, K, W * FEATURES)
        # The camera's lateral axes say which way in the world a shift in the image is.
        lateral_axes = camera[:, :, :2, :3].flatten(2).expand(-1, parameters.shape[1], -1)
        gradient = squashed(gradient)
        features = self.mlp(torch.cat([parameters, gradient, lateral_axes, pooled], -1))
        hidden, cell = self.lstm(features.flatten(0, 1), state)
        return gated_step(self.head(hidden).unflatten(0, parameters.shape[:2]), gradient), (hidden, cell)

    def _window_weights(
        self, position: Float[Tensor, "B K 3"], camera: Float[Tensor, "B 1 3 4"], view: View, decoder: PatchDecoder
    ) -> Float[Tensor, "B K W P"]:
        """Of each sampled pixel in each window. They sum to nearly 1, or to nearly 0 in a window with no samples."""
        assert isinstance(view.pixels.area, Tensor)
        scale = decoder.anchors.object_scale
        centre, depth = (part[:, 0, :, None] for part in project(camera, position * scale))
        local = (view.pixels.uv * extent(decoder.size, camera.device) - centre) * depth / scale  # (B, K, P, 2)
        # This is minus half the squared distance to each window, expanded so that it is a matrix product.
        squares = local.square().sum(-1)[:, :, None] + self.windows.square().sum(1)[:, None]
        exponent = self.windows @ local.mT - 0.5 * squares
        weights = (WINDOW_PRECISION * exponent).clamp(min=-20).exp() * view.pixels.area[:, None]
        return weights / (weights.sum(-1, keepdim=True) + 0.5)
