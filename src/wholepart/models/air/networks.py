"""AIR's networks: where to look next and whether anything is there, what is there, and the background."""

import torch
from torch import Tensor, nn

from wholepart.distributions.gaussian import Gaussian
from wholepart.geometry.nms import highest_cell
from wholepart.parts.backgrounds import FlatBackground
from wholepart.parts.colours import likeness, strongest_colour
from wholepart.parts.layers import mlp
from wholepart.parts.spatial_transformer import AttentionWindow

State = tuple[Tensor, Tensor]


def encoder(channels: int, size: tuple[int, int], layers: list[tuple[int, int]], width: int) -> nn.Sequential:
    """3x3 convolutions with the given channels and strides, then a dense layer."""
    modules: list[nn.Module] = []
    for outputs, stride in layers:
        modules += [nn.Conv2d(channels, outputs, 3, stride, 1), nn.ReLU(inplace=True)]
        channels, size = outputs, (-(-size[0] // stride), -(-size[1] // stride))
    dense = nn.Linear(channels * size[0] * size[1], width)
    return nn.Sequential(*modules, nn.Flatten(), dense, nn.LayerNorm(width), nn.ReLU())


class PaperNetworks(nn.Module):
    background_size = 4

    def __init__(self, latent: int, size: tuple[int, int]) -> None:
        super().__init__()
        self.cells, layers = 4 * -(-max(size) // 8), [(32, 1), (32, 2), (64, 1), (64, 2)]
        self.look, self.memory = encoder(6, size, layers, 512), nn.LSTMCell(512, 256)
        self.presence, self.pose = (mlp(256, 256, 256, n, activation=nn.ReLU) for n in (1, 8))
        self.read = nn.Sequential(encoder(6, (self.cells,) * 2, layers, 512), nn.Linear(512, 2 * latent))
        quarter, modules = self.cells // 4, list[nn.Module]([nn.ReLU()])
        for channels, outputs in ((64, 32), (32, 3)):
            modules += [nn.Upsample(scale_factor=2), nn.Conv2d(channels, channels, 3, 1, 1), nn.ReLU()]
            modules += [nn.Conv2d(channels, outputs, 3, 1, 1), nn.ReLU()]
        start = mlp(latent, 512, 64 * quarter**2, activation=nn.ReLU), nn.Unflatten(1, (64, quarter, quarter))
        self.patch = nn.Sequential(*start, *modules[:-1])
        self.read_background = nn.Sequential(encoder(3, size, [(4, 2), (4, 2)], 32), nn.Linear(32, 8))
        self.background_colour = mlp(4, 16, 3, activation=nn.ReLU)

    def background_belief(self, image: Tensor) -> Gaussian:
        return Gaussian.of(self.read_background(2 * image - 1))

    def background(self, latent: Tensor) -> Tensor:
        return (self.background_colour(latent)[..., None, None] + 1) / 2

    def where(self, image: Tensor, canvas: Tensor, state: State | None) -> tuple[Tensor, Gaussian, State]:
        """The logit of one more object, its pose, and the LSTM's state."""
        after = self.memory(self.look(2 * torch.cat([image, canvas], 1) - 1), state)
        return self.presence(after[0])[:, 0], Gaussian.of(self.pose(after[0])), after

    def what(self, image: Tensor, canvas: Tensor, window: AttentionWindow) -> Gaussian:
        return Gaussian.of(self.read(2 * window.crop(torch.cat([image, canvas], 1)) - 1))


class FastNetworks(nn.Module):
    """Each step looks where most is left to explain, and a patch is one colour times a shape."""

    background_size, cells = 3, 24

    def __init__(self, latent: int, size: tuple[int, int]) -> None:
        super().__init__()
        layers, frame = [(16, 2), (32, 2)], (self.cells, self.cells)
        self.look, self.memory, self.head = (
            encoder(2, frame, layers, 128),
            nn.LSTMCell(128, 128),
            mlp(256, 128, 9, gain=0.1),
        )
        self.read = nn.Sequential(encoder(2, frame, layers, 256), mlp(256, 2 * latent, gain=0.3))
        self.outline, cells = mlp(latent - 3, 128, 256, self.cells**2, gain=0.1), torch.linspace(-1, 1, self.cells)
        self.blob = nn.Parameter((0.5 - 4 * (cells[:, None].square() + cells.square())).clamp(min=-4))
        self.background = FlatBackground()

    def background_belief(self, image: Tensor) -> Gaussian:
        mean = self.background.infer(image)
        return Gaussian(mean, torch.full_like(mean, -12.0))

    def where(self, image: Tensor, canvas: Tensor, state: State | None) -> tuple[Tensor, Gaussian, State]:
        left, size = image - canvas, (image.shape[2], image.shape[3])
        heat = nn.functional.adaptive_avg_pool2d(left.abs().amax(1, keepdim=True).square(), 12)
        for _ in range(2):
            heat = nn.functional.avg_pool2d(heat, 3, 1, 1)
        shift = ((highest_cell(heat[:, 0])[1] - 5.5) / 6).clamp(-0.7, 0.7).atanh()
        start = nn.functional.pad(shift, (0, 2), value=0.3)
        features = self.look(_glimpse(AttentionWindow.of_pose(start, size, self.cells).crop(left))[0])
        after = self.memory(features, state)
        logit, mean, log_variance = self.head(torch.cat([features, after[0]], 1)).split([1, 4, 4], 1)
        return 2 + 3 * logit[:, 0], Gaussian(start + 0.5 * mean.tanh(), log_variance - 8), after

    def what(self, image: Tensor, canvas: Tensor, window: AttentionWindow) -> Gaussian:
        glimpse, tint = _glimpse(window.detach().crop(image - canvas))
        belief, pad = Gaussian.of(self.read(glimpse)), nn.functional.pad
        mean = torch.cat([tint * (1 + 0.2 * belief.mean[:, :3]), belief.mean[:, 3:]], 1)
        return Gaussian(mean, belief.log_variance - 4 - pad(torch.full_like(tint, 4), (0, mean.shape[1] - 3)))

    def patch(self, latent: Tensor) -> Tensor:
        shape = (self.blob + 4 * self.outline(latent[:, 3:]).view(-1, 1, self.cells, self.cells)).sigmoid()
        return latent[:, :3, None, None] * shape


def _glimpse(left: Tensor) -> tuple[Tensor, Tensor]:
    """Of a crop of what is left to explain: its amount and its likeness to the middle's colour; and that colour."""
    amount, cells = left.abs().amax(1, keepdim=True), torch.linspace(-1, 1, left.shape[2], device=left.device)
    tint = strongest_colour(left, amount * (-3 * (cells[:, None].square() + cells.square())).exp())
    return torch.cat([amount, likeness(left, tint)], 1), tint[:, :, 0, 0]
