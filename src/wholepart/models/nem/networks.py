"""The M-step that all of N-EM's components share: an encoder, a sigmoid RNN and a decoder."""

import torch
from torch import Tensor, nn

from wholepart.parts.colours import likeness, strongest_colour
from wholepart.parts.layers import mlp
from wholepart.parts.spatial_transformer import AttentionWindow

CELLS, SPAN = 20, 0.6  # of a window's side: its cells, and its share of the image's longer side
REACH = 0.14  # how far around itself a component looks for its pixels, as such a share


class PaperComponent(nn.Module):
    def __init__(self, latent: int, size: tuple[int, int]) -> None:
        super().__init__()
        self.size, self.state_size, grid, width = size, latent, [-(-side // 8) for side in size], 512
        down: list[nn.Module] = [nn.ZeroPad2d((0, -size[1] % 8, 0, -size[0] % 8))]
        up: list[nn.Module] = []
        for few, many in ((3, 32), (32, 64), (64, 128)):
            down += [nn.Conv2d(few, many, 4, 2, 1), nn.GroupNorm(1, many), nn.ELU()]
            enlarge = [nn.Upsample(scale_factor=2), nn.ZeroPad2d((1, 2, 1, 2)), nn.Conv2d(many, few, 4)]
            up = [*enlarge, nn.GroupNorm(1, few), nn.ReLU(), *up]
        flat = many * grid[0] * grid[1]
        self.encoder = nn.Sequential(*down, nn.Flatten(), nn.Linear(flat, width), nn.LayerNorm(width), nn.ELU())
        self.take, self.keep = nn.Linear(width, latent), nn.Linear(latent, latent, bias=False)
        dense = [nn.LayerNorm(latent), nn.Linear(latent, width), nn.LayerNorm(width), nn.ReLU(), nn.Linear(width, flat)]
        self.decoder = nn.Sequential(*dense, nn.LayerNorm(flat), nn.ReLU(), nn.Unflatten(1, (-1, *grid)), *up[:-2])

    def forward(self, front: Tensor, share: Tensor, mean: Tensor, state: Tensor) -> Tensor:
        """The next states (N, Z), from images less their background, responsibilities (N, 1, H, W) and means."""
        return (self.take(self.encoder(share * (front - mean))) + self.keep(state)).sigmoid()

    def decode(self, state: Tensor) -> Tensor:
        """Departures from the background, (N, 3, H, W)."""
        return 0.5 * self.decoder(state)[..., : self.size[0], : self.size[1]]


class FastComponent(nn.Module):
    """Its place and colour follow the pixels that it is responsible for; the RNN gives its shape, in a window there."""

    def __init__(self, latent: int, size: tuple[int, int]) -> None:
        super().__init__()
        self.size, self.state_size = size, 5 + latent
        self.encoder = nn.Sequential(nn.Flatten(), nn.Linear(CELLS**2, 256), nn.LayerNorm(256), nn.ELU())
        self.take, self.keep = nn.Linear(256, latent), nn.Linear(latent, latent, bias=False)
        self.decoder = nn.Sequential(nn.LayerNorm(latent), mlp(latent, 256, CELLS**2, gain=0.3))

    def forward(self, front: Tensor, share: Tensor, mean: Tensor, state: Tensor) -> Tensor:
        centre, hidden = state[:, :2].detach(), state[:, 5:]
        with torch.no_grad():
            mine = share * front.abs().amax(1, keepdim=True)
            at = torch.arange(max(self.size), device=front.device) / max(self.size)
            for first in (~hidden.any(1)[:, None, None], torch.zeros_like(centre[:, :1, None], dtype=torch.bool)):
                near = (-((at - centre[..., None]) / REACH).square().clamp(max=12) / 2).exp()
                x, y = near.masked_fill(first, 1).unbind(1)
                weight = mine[:, 0] * share[:, 0] * y[:, : self.size[0], None] * x[:, None, : self.size[1]] + 1e-9
                moments = [profile @ at[: profile.shape[1]] for profile in (weight.sum(1), weight.sum(2))]
                centre = torch.stack(moments, 1) / weight.sum((1, 2))[:, None]
            seen, own = self._window(centre).crop(torch.cat([front, share], 1)).split([3, 1], 1)
            tint = strongest_colour(front, weight[:, None])
        hidden = (self.take(self.encoder(own * likeness(seen, tint))) + self.keep(hidden)).sigmoid()
        return torch.cat([centre, tint.flatten(1), hidden], 1)

    def decode(self, state: Tensor) -> Tensor:
        shape = (3 * self.decoder(state[:, 5:]) - 1).sigmoid().view(-1, 1, CELLS, CELLS)
        return state[:, 2:5, None, None].detach() * self._window(state[:, :2].detach()).paste(shape, self.size)

    def _window(self, centre: Tensor) -> AttentionWindow:
        return AttentionWindow(centre * max(self.size), torch.full_like(centre, SPAN * max(self.size) / CELLS), CELLS)
