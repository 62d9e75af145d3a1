"""The published networks: LSTMs that imitate coordinate ascent, on the background and then on each object."""

from dataclasses import dataclass
from itertools import pairwise

import torch
from torch import Tensor, nn

from wholepart.distributions.gaussian import Gaussian
from wholepart.models.gmioo.config import GMIOOConfig
from wholepart.models.gmioo.posterior import Posterior
from wholepart.models.layered.scene import Stack
from wholepart.parts.spatial_transformer import AttentionWindow

WIDTH, POSE_DEVIATION = 256, 0.5
State = tuple[Tensor, Tensor]


def dense(*sizes: int, last: bool = False) -> nn.Sequential:
    """Hidden layers of Linear, LayerNorm and ReLU. With `last`, the final one is linear."""
    layers = [m for a, b in pairwise(sizes) for m in (nn.Linear(a, b), nn.LayerNorm(b), nn.ReLU())]
    return nn.Sequential(*(layers[:-2] if last else layers))


def convolution(inputs: int, outputs: int, stride: int = 1) -> nn.Sequential:
    layer = nn.Conv2d(inputs, outputs, 3, stride, 1)
    nn.init.kaiming_normal_(layer.weight, mode="fan_out")
    nn.init.constant_(layer.bias, 0.01)  # type: ignore[arg-type]
    return nn.Sequential(layer, nn.GroupNorm(1, outputs), nn.ReLU(inplace=True))


def map_decoder(latent: int, channels: int, size: tuple[int, int]) -> nn.Sequential:
    half, quarter = ((-(-size[0] // n), -(-size[1] // n)) for n in (2, 4))
    start = [dense(latent, WIDTH, 16 * quarter[0] * quarter[1]), nn.Unflatten(1, (16, *quarter))]
    middle = [nn.Upsample(half), convolution(16, 16), convolution(16, 8)]
    return nn.Sequential(*start, *middle, nn.Upsample(size), convolution(8, 8), convolution(8, channels)[0])


def colour_decoder(latent: int, size: tuple[int, int] | None) -> nn.Sequential:
    """Gives maps of `size`, or one colour."""
    if size is not None:
        return map_decoder(latent, 3, size)
    return nn.Sequential(dense(latent, 16, 16, 3, last=True), nn.Unflatten(1, (3, 1, 1)))


class FirstStep(nn.Module):
    """An LSTM that only ever steps from the zero state, without the weights that this leaves unused."""

    def __init__(self) -> None:
        super().__init__()
        self.gates = nn.Linear(WIDTH, 3 * WIDTH)

    def forward(self, features: Tensor, state: None = None) -> State:
        take, content, give = self.gates(features).chunk(3, 1)
        cell = take.sigmoid() * content.tanh()
        return give.sigmoid() * cell.tanh(), cell


class Reader(nn.Module):
    """An encoder of several images, and a step of an LSTM."""

    def __init__(self, images: int, size: tuple[int, int], *, once: bool = False) -> None:
        super().__init__()
        layers = [convolution(3 * images, 8), convolution(8, 8, 2), convolution(8, 16), convolution(16, 16, 2)]
        self.encoder = nn.Sequential(*layers, nn.Flatten(), dense(16 * -(-size[0] // 4) * -(-size[1] // 4), WIDTH))
        self.cell = FirstStep() if once else nn.LSTMCell(WIDTH, WIDTH)

    def forward(self, images: list[Tensor], state: State | None = None) -> State:
        maps = torch.cat(images, 1).mul_(2).sub_(1)
        return self.cell(self.encoder(maps.contiguous(memory_format=torch.channels_last)), state)  # twice as fast


@dataclass
class Slot:
    where: State
    what: State
    latent: Tensor
    kl: Tensor
    logit: Tensor
    tau: Tensor
    own: tuple[Tensor, Tensor]
    """Shape and colour in the object's own frame."""
    shape: Tensor
    colour: Tensor


class PaperNetworks(nn.Module):
    def __init__(self, config: GMIOOConfig, size: tuple[int, int]) -> None:
        super().__init__()
        latent, self.side, self.size, patch = config.latent, config.patch, size, (config.patch, config.patch)
        self.groups, self.background_size = [2, 2 + latent, latent], latent
        self.find_background, self.find_where = Reader(1, size, once=True), Reader(2, size)
        self.find_what = Reader(2, patch, once=True)
        self.update_background, self.update_where, self.update_what = Reader(3, size), Reader(4, size), Reader(4, patch)
        self.hand_over, self.first_where = dense(WIDTH, WIDTH, WIDTH), FirstStep()
        self.background_head = dense(WIDTH, WIDTH, 2 * latent, last=True)
        self.pose_head = dense(WIDTH, WIDTH, WIDTH, 8, last=True)
        self.presence_head = dense(2 * WIDTH, 128, 64, 3, last=True)
        self.if_absent, self.if_present = (dense(WIDTH, WIDTH, 4 * latent, last=True) for _ in range(2))
        self.outline = map_decoder(latent, 1, patch)
        self.appearance = colour_decoder(latent, patch if config.textured else None)
        self.background = colour_decoder(latent, size if config.textured else None)

    def forward(self, image: Tensor, slots: int, passes: int, *, draw: bool) -> list[Posterior]:
        """The posterior after each pass."""
        found: list[Slot] = []
        posteriors: list[Posterior] = []
        state, running = self.find_background([image]), None
        for turn in range(1 + passes):
            if turn:
                background = posteriors[-1].stack.background.detach().expand_as(image)
                state = self.update_background([image, _over(found, background), background], state)
            belief = Gaussian.of(self.background_head(state[0]))
            background_latent = belief.sample() if draw else belief.mean
            painted = (self.background(background_latent) + 1) / 2
            background = painted.detach().expand_as(image)
            for k in range(slots):
                before = _over(found[:k], background)
                if turn:
                    found[k] = self._update(
                        found[k], image, before, _over(found[k + 1 :], background), background, draw
                    )
                else:
                    running = self.find_where([image, before], running)
                    where = self.first_where(self.hand_over(running[0]))
                    pose, kl, window = self._pose(where, draw)
                    what = self.find_what([window.crop(torch.cat([image, before], 1))])
                    found.append(self._slot(where, what, pose, kl, draw))
            fields = ("latent", "kl", "logit", "tau", "shape", "colour")
            latent, kl, logit, tau, shape, colour = (torch.stack([vars(s)[name] for s in found], 1) for name in fields)
            stack = Stack(shape[:, :, 0], colour, painted, torch.zeros_like(logit))
            posteriors.append(Posterior(latent, background_latent, kl, belief.kl(), logit, tau, stack))
        return posteriors

    def decode(self, latent: Tensor, background_latent: Tensor, size: tuple[int, int]) -> Stack:
        shape, colour = (part.unflatten(0, latent.shape[:2]) for part in self._decode(latent.flatten(0, 1))[1:])
        background = (self.background(background_latent) + 1) / 2
        return Stack(shape[:, :, 0], colour, background, torch.zeros_like(latent[..., 0]))

    def _decode(self, latent: Tensor) -> tuple[tuple[Tensor, Tensor], Tensor, Tensor]:
        _, shape, appearance = latent.split(self.groups, 1)
        patch = self.outline(shape[:, 2:]).sigmoid()
        colour, window = (
            (self.appearance(appearance) + 1) / 2,
            AttentionWindow.of_pose(latent[:, :4], self.size, self.side),
        )
        return (patch, colour), window.paste(patch, self.size), window.paste(colour, self.size)

    def _update(self, old: Slot, image: Tensor, before: Tensor, after: Tensor, background: Tensor, draw: bool) -> Slot:
        where = self.update_where([image, before, _over([old], background), after], old.where)
        pose, kl, window = self._pose(where, draw)
        with torch.no_grad():
            seen, before, behind, after = window.crop(torch.cat([image, before, background, after], 1)).chunk(4, 1)
            itself = behind.lerp(old.own[1], old.logit.sigmoid()[:, None, None, None] * old.own[0])
        return self._slot(where, self.update_what([seen, before, itself, after], old.what), pose, kl, draw)

    def _pose(self, where: State, draw: bool) -> tuple[Tensor, Tensor, AttentionWindow]:
        belief = Gaussian.of(self.pose_head(where[0]))
        prior = Gaussian(torch.zeros_like(belief.mean), torch.full_like(belief.mean, POSE_DEVIATION**2).log())
        pose = belief.sample() if draw else belief.mean
        return pose, belief.kl(prior), AttentionWindow.of_pose(pose, self.size, self.side)

    def _slot(self, where: State, what: State, pose: Tensor, pose_kl: Tensor, draw: bool) -> Slot:
        tau, logit = self.presence_head(torch.cat([where[0], what[0]], 1)).split([2, 1], 1)
        belief = Gaussian.of(self.if_absent(what[0]).lerp(self.if_present(what[0]), logit.sigmoid()))
        latent = torch.cat([pose, belief.sample() if draw else belief.mean], 1)
        tau = nn.functional.softplus(tau) + 1e-6
        return Slot(where, what, latent, pose_kl + belief.kl(), logit[:, 0], tau, *self._decode(latent))


@torch.no_grad()
def _over(slots: list[Slot], background: Tensor) -> Tensor:
    """Some objects on the background, the first in front."""
    for slot in reversed(slots):
        background = background.lerp(slot.colour, slot.logit.sigmoid()[:, None, None, None] * slot.shape)
    return background
