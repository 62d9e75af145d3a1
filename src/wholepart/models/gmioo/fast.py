"""The fast networks. Each object starts where the image is least explained, and one LSTM then updates the objects
in turn, each from a window that shows what the others leave unexplained."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from wholepart.models.gmioo.background import FlatBackground, TexturedBackground
from wholepart.models.gmioo.config import GMIOOConfig
from wholepart.models.gmioo.posterior import Posterior
from wholepart.models.layered.scene import Stack
from wholepart.parts.colours import distance, likeness, strongest_colour
from wholepart.parts.compositing import best_order
from wholepart.parts.gaussian import Gaussian
from wholepart.parts.layers import Reduced, mlp
from wholepart.parts.windows import Window

STATE, TEXTURE = 128, 13
SCALE = 0.25  # a window's log scale for one unit of its latent
CLEAR = 9.0  # outside its window, a shape's logit is minus this
NARROW = -8.0  # the log-variance of the background's posterior, which is fitted as a point


@dataclass
class Slot:
    """One object of each of B scenes."""

    latent: Tensor
    kl: Tensor
    logit: Tensor
    patch: Tensor
    """(B, 1, P, P): opacity in its own frame."""
    shape_logit: Tensor
    """(B, H, W)."""
    shape: Tensor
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
        """The posterior after each pass if gradients are enabled, else after the last."""
        size = image.shape[2], image.shape[3]
        with torch.no_grad():
            background_latent = self.background.infer(image)
            background = self.background(background_latent, size)
            front = image - background
            blurs = self._blur(size[0]), self._blur(size[1])
        background_kl = Gaussian(background_latent, torch.full_like(background_latent, NARROW)).kl()
        # For each object: how far the image is from that object alone on the background; and its opacity.
        plain, nothing = distance(front), image.new_zeros(()).expand(len(image), *size)
        misses, covers = [plain] * slots, [nothing] * slots
        seen = torch.cat([front, plain[:, None], nothing[:, None]], 1)
        unexplained, covered = seen[:, 3], seen[:, 4]
        found: list[Slot] = []
        posteriors, run = [], Reduced()
        for turn in range(1 + passes):
            tried = torch.ones_like(plain[:, :1, :1])
            for k in range(slots):
                for i, j in enumerate(j for j in range(len(found)) if j != k):
                    torch.minimum(unexplained if i else plain, misses[j], out=unexplained)
                    torch.maximum(covered if i else nothing, covers[j], out=covered)
                heat = blurs[0] @ (unexplained.clamp(max=self.contrast).square_() @ blurs[1].T) * tried
                slot = self._update(
                    seen, background, self._start(heat, size), found[k] if turn else None, run, draw=draw
                )
                found[k : k + 1] = [slot]
                with torch.no_grad():
                    exists = (slot.logit > 0)[:, None, None]
                    covers[k] = slot.shape * exists.float()
                    misses[k] = torch.addcmul(front, covers[k][:, None], background - slot.colour).abs_().amax(1)
                    tried = torch.where(exists, tried, tried * self._away(slot.latent[:, :2], heat.shape[1:], size))
            if torch.is_grad_enabled() or turn == passes:
                fields = ("latent", "kl", "logit", "shape", "colour")
                latent, kl, logit, shape, colour = (torch.stack([vars(s)[name] for s in found], 1) for name in fields)
                with torch.no_grad():
                    depth = best_order(torch.stack(covers, 1).flatten(2), torch.stack(misses, 1).flatten(2).square())
                stack = Stack(shape, colour, background, depth)
                posteriors.append(
                    FastPosterior(latent, background_latent, kl, background_kl, logit, None, stack, list(found))
                )
        return posteriors

    def decode(self, latent: Tensor, background_latent: Tensor, size: tuple[int, int]) -> Stack:
        _, logit, colour = (
            part.unflatten(0, latent.shape[:2]) for part in self._decode(latent.flatten(0, 1), size, Reduced())
        )
        return Stack(
            logit.sigmoid(), colour, self.background(background_latent, size), torch.zeros_like(latent[..., 0])
        )

    def window(self, pose: Tensor, size: tuple[int, int]) -> Window:
        """A shift of 1 is half of the image's longer side."""
        centre = (pose[:, :2] * max(size) + pose.new_tensor([size[1] - 1, size[0] - 1])) / 2
        return Window(centre, (SCALE * pose[:, 2:4]).exp() * (self.extent / self.side), self.side)

    def _decode(self, latent: Tensor, size: tuple[int, int], run: Reduced) -> tuple[Tensor, Tensor, Tensor]:
        """A shape's logits in its own frame and in the image, and its colour. Pasting logits keeps edges sharp."""
        window, (_, shape, appearance) = self.window(latent, size), latent.split(self.groups, 1)
        patch = 4 * run(self.outline, shape[:, 2:]).float().view(-1, 1, self.side, self.side)
        colour = (appearance[:, :3, None, None] + 1) / 2
        if self.texture is not None:
            coarse = Window(window.centre, 2 * window.step, self.side // 2)
            texture = self.texture(appearance[:, 3:]).view(-1, 3, coarse.cells, coarse.cells)
            colour = colour + coarse.paste(self.contrast * texture, size)
        return patch, window.paste(patch + CLEAR, size)[:, 0] - CLEAR, colour

    def _update(
        self, seen: Tensor, background: Tensor, start: Tensor, old: Slot | None, run: Reduced, *, draw: bool
    ) -> Slot:
        """An object that exists is looked at where it is; any other starts afresh."""
        size = seen.shape[2], seen.shape[3]
        pose, own, state = (
            start,
            seen.new_zeros(len(seen), 1, self.side, self.side),
            seen.new_zeros(len(seen), 2 * STATE),
        )
        where = self.middle
        if old is not None:
            exists = old.logit.detach()[:, None] > 0
            pose, state = torch.where(exists, old.latent[:, :4].detach(), start), old.state * exists
            own = old.patch.detach() * exists[..., None, None]
            where = where * (own + 0.02)
        with torch.no_grad():
            window = self.window(pose, size)
            front, unexplained, covered = window.crop(seen).split([3, 1, 1], 1)
            tint = strongest_colour(front, unexplained * where)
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
        state = torch.cat([hidden, cell], 1)
        return Slot(
            latent,
            posterior.kl(),
            0.5 + 3 * logit[:, 0],
            patch.sigmoid(),
            shape_logit,
            shape_logit.sigmoid(),
            colour,
            state,
        )

    def _blur(self, pixels: int) -> Tensor:
        """(N, pixels): sums around every third pixel, over about half an object."""
        at = torch.arange(pixels, device=self.cells.device)
        return (-((at[1::3, None] - at) * (4.5 / self.extent)).square().clamp(max=20)).exp()

    def _start(self, heat: Tensor, size: tuple[int, int]) -> Tensor:
        """The pose (B, 4) of a usual window on the hottest place."""
        place = heat.flatten(1).argmax(1)
        centre = 3 * torch.stack([place % heat.shape[2], place // heat.shape[2]], 1) + 1
        return nn.functional.pad((2 * centre - heat.new_tensor([size[1] - 1, size[0] - 1])) / max(size), (0, 2))

    def _away(self, shift: Tensor, grid: torch.Size, size: tuple[int, int]) -> Tensor:
        """Lowers the heat (B, h, w) where an object was looked for in vain."""
        centre = self.window(nn.functional.pad(shift, (0, 2)), size).centre
        at = 3 * torch.arange(max(grid), device=shift.device) + 1
        x, y = (-((at - centre[..., None]) * (3 / self.extent)).square().clamp(max=20)).exp().unbind(1)
        return 1 - 0.9 * y[:, : grid[0], None] * x[:, None, : grid[1]]
