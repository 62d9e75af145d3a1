"""The network that all of N-EM's components share: an encoder, a sigmoid RNN and a decoder."""

from torch import Tensor, nn


class Component(nn.Module):
    def __init__(self, latent: int, size: tuple[int, int], channels: list[int], width: int, *, shuffle: bool) -> None:
        """With `shuffle` the decoder enlarges by rearranging channels, which is four times cheaper than repeating."""
        super().__init__()
        self.size, grid = size, [-(-side // 8) for side in size]
        down: list[nn.Module] = [nn.ZeroPad2d((0, -size[1] % 8, 0, -size[0] % 8))]
        up: list[nn.Module] = []
        for few, many in zip([3, *channels], channels, strict=False):
            down += [nn.Conv2d(few, many, 4, 2, 1), nn.GroupNorm(1, many), nn.ELU()]
            repeated = [nn.Upsample(scale_factor=2), nn.ZeroPad2d((1, 2, 1, 2)), nn.Conv2d(many, few, 4)]
            enlarge = [nn.Conv2d(many, 4 * few, 3, 1, 1), nn.PixelShuffle(2)] if shuffle else repeated
            up = [*enlarge, nn.GroupNorm(1, few), nn.ReLU(), *up]
        flat = channels[-1] * grid[0] * grid[1]
        self.encoder = nn.Sequential(*down, nn.Flatten(), nn.Linear(flat, width), nn.LayerNorm(width), nn.ELU())
        self.take, self.keep = nn.Linear(width, latent), nn.Linear(latent, latent, bias=False)
        dense = [nn.LayerNorm(latent), nn.Linear(latent, width), nn.LayerNorm(width), nn.ReLU(), nn.Linear(width, flat)]
        self.decoder = nn.Sequential(*dense, nn.LayerNorm(flat), nn.ReLU(), nn.Unflatten(1, (-1, *grid)), *up[:-2])

    def forward(self, error: Tensor, state: Tensor) -> Tensor:
        """The next states (B, K, Z), from each component's weighted error (B, K, 3, H, W)."""
        features = self.encoder(error.flatten(0, 1)).unflatten(0, error.shape[:2])
        return (self.take(features) + self.keep(state)).sigmoid()

    def decode(self, state: Tensor) -> Tensor:
        """Departures from the background, (B, K, 3, H, W)."""
        return 0.5 * self.decoder(state.flatten(0, 1))[..., : self.size[0], : self.size[1]].unflatten(
            0, state.shape[:2]
        )
