"""The fast networks. Each object starts where the image is least explained, and one LSTM then updates the objects
in turn, each from a window that shows what the others leave unexplained."""

import math
from dataclasses import dataclass
from operator import itemgetter

import torch
from torch import Tensor, nn

from wholepart.distributions.gaussian import Gaussian
from wholepart.models.gmioo.background import TexturedBackground
from wholepart.models.gmioo.config import GMIOOConfig
from wholepart.models.gmioo.posterior import Posterior
from wholepart.models.gmioo.search import Search
from wholepart.models.layered.scene import Stack
from wholepart.parts.backgrounds import FlatBackground
from wholepart.parts.colours import distance, likeness, strongest_colour
from wholepart.parts.layers import BFloat16Runner, mlp
from wholepart.parts.spatial_transformer import AttentionWindow
from wholepart.tensors import Bundle

STATE, TEXTURE = 128, 13
SCALE = 0.25  # a window's log scale for one unit of its latent
CLEAR = 9.0  # outside its window, a shape's logit is minus this
NARROW = -8.0  # the log-variance of the background's posterior, which is fitted as a point


@dataclass(repr=False, eq=False)
class Slot(Bundle):
    """One object of each of B scenes."""

    latent: Tensor
    kl: Tensor
    logit: Tensor
    patch: Tensor
    """(B, 1, P, P): opacity in its own frame."""
    shape_logit: Tensor
    """(B, H, W)."""
    colour: Tensor
    state: Tensor
    """(B, 2 STATE): the LSTM's."""


@dataclass
class FastPosterior(Posterior):
    slots: list[Slot]


class FastNetworks(nn.Module):
    extent: Tensor
    """The side of a usual object's window, in pixels."""
    contrast: Tensor
    """By how much a rather faint object differs from the background, in the channel where it differs most."""
    cells: Tensor
    middle: Tensor

    def __init__(self, config: GMIOOConfig, size: tuple[int, int]) -> None:
        super().__init__()
        self.textured, self.side, side = config.textured, config.patch, config.patch
        self.groups = [2, 2 + config.latent, 3 + TEXTURE * config.textured]
        self.background = TexturedBackground(size) if config.textured else FlatBackground()
        self.background_size = self.background.latent_size
        first, second = nn.Conv2d(5 + 3 * config.textured, 24, 4, 2, 1), nn.Conv2d(24, 48, 3, 2, 1)
        for layer in (first, second):
            nn.init.kaiming_normal_(layer.weight)
        self.look = nn.Sequential(first, nn.ReLU(inplace=True), second, nn.ReLU(inplace=True))
        self.look.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.digest = nn.Sequential(nn.Linear(48 * math.ceil(side // 2 / 2) ** 2, 256), nn.LayerNorm(256), nn.SiLU())
        self.memory, self.head = nn.LSTMCell(256, STATE), mlp(256 + STATE + 2, 256, 2 * sum(self.groups) + 1, gain=0.1)
        self.outline = mlp(config.latent, 128, 256, side * side, gain=0.1)
        self.texture = mlp(TEXTURE, 128, 3 * (side // 2) ** 2, gain=0.1) if config.textured else None

        cells = torch.linspace(-1, 1, side)
        radius = cells[:, None].square() + cells.square()
        with torch.no_grad():  # every shape starts as a soft blob
            self.outline[-1].bias.copy_((0.5 - 4 * radius).clamp(min=-4).flatten() / 4)  # type: ignore[operator]
        self.register_buffer("cells", cells, persistent=False)
        self.register_buffer("middle", (-3 * radius).exp(), persistent=False)
        self.register_buffer("extent", torch.tensor(0.5 * max(size)))
        self.register_buffer("contrast", torch.tensor(1.0))

    def learners(self) -> list[nn.Module]:
        return [module for module in self.children() if module is not self.background]

    def forward(self, image: Tensor, slots: int, passes: int, *, draw: bool) -> list[FastPosterior]:
        """With gradients enabled: the posterior after each pass. Else only after the last, and a slot is updated only
        in the scenes where that could change something."""
        size, learning = (image.shape[2], image.shape[3]), torch.is_grad_enabled()
        with torch.no_grad():
            background_latent = self.background.infer(image)
            background = self.background(background_latent, size)
        background_kl = Gaussian(background_latent, torch.full_like(background_latent, NARROW)).kl()
        search, run = Search(image, background, slots, self.extent, self.contrast), BFloat16Runner()
        found, posteriors = [self._blank(image) for _ in range(slots)], []
        for turn in range(1 + passes):
            search.begin_pass()
            for k, old in enumerate(found):
                rows, seen, start = search.look(k, everywhere=learning)
                if not len(rows):
                    continue
                if learning:
                    found[k] = new = self._update(seen, background, start, old, run, draw=draw)
                else:
                    new = self._update(seen, background[rows], start, old.map(itemgetter(rows)), run, draw=draw)
                    for name, values in vars(new).items():
                        getattr(old, name).index_copy_(0, rows, values)
                search.note(k, rows, new.logit > 0, new.shape_logit, new.colour, self.window(new.latent, size).centre)
            if learning or turn == passes:
                fields = ("latent", "kl", "logit", "shape_logit", "colour")
                latent, kl, logit, shape, colour = (torch.stack([vars(s)[name] for s in found], 1) for name in fields)
                stack = Stack(shape.sigmoid_(), colour, background, search.order())
                posteriors.append(
                    FastPosterior(latent, background_latent, kl, background_kl, logit, None, stack, list(found))
                )
        return posteriors

    def decode(self, latent: Tensor, background_latent: Tensor, size: tuple[int, int]) -> Stack:
        _, logit, colour = (
            part.unflatten(0, latent.shape[:2]) for part in self._decode(latent.flatten(0, 1), size, BFloat16Runner())
        )
        return Stack(
            logit.sigmoid(), colour, self.background(background_latent, size), torch.zeros_like(latent[..., 0])
        )

    def window(self, pose: Tensor, size: tuple[int, int]) -> AttentionWindow:
        """A shift of 1 is half of the image's longer side."""
        centre = (pose[:, :2] * max(size) + pose.new_tensor([size[1] - 1, size[0] - 1])) / 2
        return AttentionWindow(centre, (SCALE * pose[:, 2:4]).exp() * (self.extent / self.side), self.side)

    def _decode(self, latent: Tensor, size: tuple[int, int], run: BFloat16Runner) -> tuple[Tensor, Tensor, Tensor]:
        """A shape's logits in its own frame and in the image, and its colour. Pasting logits keeps edges sharp."""
        window, (_, shape, appearance) = self.window(latent, size), latent.split(self.groups, 1)
        patch = 4 * run(self.outline, shape[:, 2:]).float().view(-1, 1, self.side, self.side)
        colour = (appearance[:, :3, None, None] + 1) / 2
        if self.texture is not None:
            coarse = AttentionWindow(window.centre, 2 * window.step, self.side // 2)
            texture = self.texture(appearance[:, 3:]).view(-1, 3, coarse.cells, coarse.cells)
            colour = colour + coarse.paste(self.contrast * texture, size)
        return patch, window.paste(patch + CLEAR, size)[:, 0] - CLEAR, colour

    def _blank(self, image: Tensor) -> Slot:
        """An absent object."""
        size = image.shape[2:]
        colour = (3, *size) if self.textured else (3, 1, 1)
        shapes = (sum(self.groups),), (), (), (1, self.side, self.side), size, colour, (2 * STATE,)
        blank = Slot(*(image.new_zeros(len(image), *shape) for shape in shapes))
        blank.logit.fill_(-CLEAR)
        blank.shape_logit.fill_(-CLEAR)
        return blank

    def _update(
        self, seen: Tensor, background: Tensor, start: Tensor, old: Slot, run: BFloat16Runner, *, draw: bool
    ) -> Slot:
        """An object that exists is looked at where it is; any other in a usual window around the pixel `start`."""
        size, exists = (seen.shape[2], seen.shape[3]), old.logit.detach()[:, None] > 0
        start = nn.functional.pad((2 * start - seen.new_tensor([size[1] - 1, size[0] - 1])) / max(size), (0, 2))
        pose, state = torch.where(exists, old.latent[:, :4].detach(), start), old.state * exists
        own = old.patch.detach() * exists[..., None, None]
        with torch.no_grad():
            window = self.window(pose, size)
            front, unexplained, covered = window.crop(seen).split([3, 1, 1], 1)
            tint = strongest_colour(front, unexplained * self.middle * (own + 0.02))
            strength = tint.abs().amax(1, keepdim=True).maximum(0.5 * self.contrast)
            maps = [(distance(front)[:, None] / strength).clamp_(max=1), likeness(front, tint)]
            maps += [(unexplained / strength).clamp_(max=1), covered, own]
            maps += [(front - tint) / self.contrast] * self.textured
            glimpse = torch.cat(maps, 1)
            behind = window.crop(background).mean((2, 3)) if self.textured else background[:, :, 0, 0]
        features = run(self.digest, run(self.look, glimpse).permute(0, 2, 3, 1).flatten(1)).float()
        hidden, cell = self.memory(features, state.chunk(2, 1))
        mean, log_variance, logit = self.head(torch.cat([features, hidden, pose[:, 2:]], 1)).split(
            [sum(self.groups)] * 2 + [1], 1
        )
        shift, scale, shape, recolour, texture = mean.split([2, 2, self.groups[1] - 2, 3, self.groups[2] - 3], 1)
        shift = pose[:, :2] + shift.tanh() * (0.7 * self.extent / max(size))
        scale = 3.5 * ((0.8 * pose[:, 2:] + scale) / 3.5).tanh()
        tint = tint[:, :, 0, 0]
        colour = behind + tint + 0.1 * (self.contrast * recolour if self.textured else tint * recolour.mean(1, True))
        floor = torch.full_like(mean[0], -4.0)
        floor[:2], floor[2:4], floor[-self.groups[2] :][:3] = -10, -6, -9
        posterior = Gaussian(torch.cat([shift, scale, shape, 2 * colour - 1, texture], 1), log_variance + floor)
        latent = posterior.sample() if draw else posterior.mean
        patch, shape_logit, colour = self._decode(latent, size, run)
        state, logit = torch.cat([hidden, cell], 1), 0.5 + 3 * logit[:, 0]
        return Slot(latent, posterior.kl(), logit, patch.sigmoid(), shape_logit, colour, state)
