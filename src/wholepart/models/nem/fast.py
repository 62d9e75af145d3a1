"""Our variant of RNN-EM, which learns in a minute because its network has only an object's shape to learn.

A component's centre and colour follow the pixels that it is responsible for, in closed form. The RNN gives its shape,
in an attention window at that centre. The E-step and the loss are those of `paper.py`.
"""

from typing import ClassVar

import torch
from jaxtyping import Bool, Float
from torch import Tensor, nn

from wholepart.images import resize
from wholepart.models.base import Recipe
from wholepart.models.nem.paper import NEM
from wholepart.parts.colours import likeness, strongest_colour
from wholepart.parts.layers import mlp
from wholepart.parts.spatial_transformer import AttentionWindow

# A component's state. Lengths are shares of the image's longer side.
CENTRE = slice(0, 2)
TINT = slice(2, 5)  # its colour, less the prior's
HIDDEN = slice(5, None)

CELLS = 20  # along each side of the window
WINDOW_SIDE = 0.6
BANDWIDTH = 0.14  # of the mean shift that moves the centre
FEATURES = 256
INITIAL_GRID = (3, 3)  # The first responsibilities are interpolated from this many random logits,
INITIAL_DEVIATION = 4  # which have this standard deviation.


class FastNEM(NEM):
    """The ``fast`` preset of ``nem``."""

    recipe: ClassVar[Recipe] = "fast"
    explicit_state = HIDDEN.start

    def build_networks(self) -> tuple[nn.Module, nn.Linear, nn.Linear, nn.Module]:
        latent = self.config.latent
        return (
            nn.Sequential(nn.Flatten(), nn.Linear(CELLS**2, FEATURES), nn.LayerNorm(FEATURES), nn.ELU()),
            nn.Linear(FEATURES, latent),
            nn.Linear(latent, latent, bias=False),
            nn.Sequential(nn.LayerNorm(latent), mlp(latent, FEATURES, CELLS**2, gain=0.3)),
        )

    def m_step(
        self,
        residual: Float[Tensor, "N 3 H W"],
        responsibility: Float[Tensor, "N 1 H W"],
        mean: Float[Tensor, "N 3 H W"],
        state: Float[Tensor, "N Z"],
    ) -> Float[Tensor, "N Z"]:
        """Two steps of mean shift move the window. The RNN then sees the pixels there that have its colour."""
        hidden = state[:, HIDDEN]
        with torch.no_grad():
            # The responsibility counts twice, so that pixels which the components share pull on none of them much.
            mass = (responsibility * residual.abs().amax(1, keepdim=True) * responsibility)[:, 0]  # (N, H, W)
            is_new = ~hidden.any(1)
            centre, _ = self._mean_shift(state[:, CENTRE], mass, is_new)
            centre, weight = self._mean_shift(centre, mass, torch.zeros_like(is_new))
            glimpse, own = self._window(centre).crop(torch.cat([residual, responsibility], 1)).split([3, 1], 1)
            tint = strongest_colour(residual, weight[:, None])
        hidden = self.rnn(self.encoder(own * likeness(glimpse, tint)), hidden)
        return torch.cat([centre, tint.flatten(1), hidden], 1)

    def component_mean(self, state: Float[Tensor, "N Z"]) -> Float[Tensor, "N 3 H W"]:
        """One colour times a shape. The scale and the shift of the logits make an untrained shape faint."""
        shape = (3 * self.decoder(state[:, HIDDEN]) - 1).sigmoid().view(-1, 1, CELLS, CELLS)
        return state[:, TINT, None, None].detach() * self._window(state[:, CENTRE].detach()).paste(shape, self.size)

    def initial_responsibilities(self, count: int, generator: torch.Generator | None) -> Float[Tensor, "B K H W"]:
        """Smooth ones, so that the components' centres start apart."""
        noise = torch.randn(count, self.config.slots, *INITIAL_GRID, generator=generator).to(self.device)
        return (INITIAL_DEVIATION * resize(noise, self.size)).softmax(1)

    def _mean_shift(
        self, centre: Float[Tensor, "N 2"], mass: Float[Tensor, "N H W"], is_new: Bool[Tensor, " N"]
    ) -> tuple[Float[Tensor, "N 2"], Float[Tensor, "N H W"]]:
        """The centroid of the mass near `centre`, and that mass. A new component has no centre, and takes all of it."""
        height, width = self.size
        position = torch.arange(max(self.size), device=mass.device) / max(self.size)
        kernel = (-((position - centre[..., None]) / BANDWIDTH).square().clamp(max=12) / 2).exp()  # (N, 2, pixels)
        along_x, along_y = kernel.masked_fill(is_new[:, None, None], 1).unbind(1)
        weight = mass * along_y[:, :height, None] * along_x[:, None, :width] + 1e-9
        moments = torch.stack([weight.sum(1) @ position[:width], weight.sum(2) @ position[:height]], 1)
        return moments / weight.sum((1, 2))[:, None], weight

    def _window(self, centre: Float[Tensor, "N 2"]) -> AttentionWindow:
        side = max(self.size)
        return AttentionWindow(centre * side, torch.full_like(centre, WINDOW_SIDE * side / CELLS), CELLS)
