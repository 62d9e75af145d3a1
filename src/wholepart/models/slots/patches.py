"""The ``fast`` presets' decoder: each object is a small patch, drawn around the point where its position projects."""

import torch
from torch import Tensor, nn

from wholepart.geometry.projection import project
from wholepart.images import read_maps
from wholepart.parts.layers import mlp
from wholepart.rendering.mixture import Layers

# What an object's latent starts out meaning. The rest is free, and the network may reinterpret all but the position.
POSITION = slice(0, 3)  # in usual object radii
COLOUR = slice(3, 6)
PRESENCE = 6
SIZE = 7

PATCH = 16
HIDDEN = 96
FOVEA = 1.4  # the patch covers the whole image, and spends 70% of its width on this many radii either side


def presence_logit(objects: Tensor) -> Tensor:
    return 6 * objects[..., PRESENCE]


class PatchDecoder(nn.Module):
    def __init__(self, latent: int) -> None:
        super().__init__()
        self.own, self.outlook = mlp(latent, 128, 2 * HIDDEN), mlp(12, 64, HIDDEN)
        self.project = nn.Sequential(nn.SiLU(), nn.Linear(HIDDEN, HIDDEN), nn.SiLU())
        self.frame, self.patch = mlp(HIDDEN, 8, gain=0.1), nn.Linear(HIDDEN, 5 * PATCH * PATCH)
        self.depth_gain = nn.Parameter(torch.tensor(1.0))
        warped = (torch.arange(PATCH) + 0.5) * 2 / PATCH - 1
        axis = FOVEA * warped / (1 - warped.square()).sqrt()
        distance = (axis[:, None].square() + axis.square()).sqrt()
        disc, faint_shadow = 1 - distance, -1.5 - 0.5 * distance
        with torch.no_grad():
            self.patch.weight *= 0.1
            self.patch.bias.copy_(torch.cat([torch.zeros(3, PATCH, PATCH), disc[None], faint_shadow[None]]).flatten())

    def forward(self, objects: Tensor, background: Tensor, camera: Tensor, at: Tensor, radius: Tensor) -> Layers:
        """Layers from objects (B, K - 1, Z), the background's colours (B, V, 3, P) and pixels (B, V, P, 2)."""
        position = objects[..., POSITION] * radius
        centre, depth = project(camera, position)
        axes = camera[:, :, None, :2, :3].flatten(-2).expand(-1, -1, objects.shape[1], -1)
        where = [axes, 2 * centre, 4 * depth - 4, 2 * position[:, None].expand(-1, camera.shape[1], -1, -1)]
        # The look of an object meets the view through a product, in which a rotation is linear.
        gain, bias = self.own(objects)[:, None].chunk(2, -1)
        hidden = self.project(torch.addcmul(bias, gain + 0.5, self.outlook(torch.cat(where, -1))))
        shift, stretch, tint, lift = self.frame(hidden).split([2, 2, 3, 1], -1)
        patch = self.patch(hidden).unflatten(-1, (5, PATCH, PATCH))

        size = radius / depth * (0.9 * (0.3 * objects[:, None, :, SIZE, None] + stretch).tanh()).exp()
        local = (at[:, :, None] - (centre + 0.3 * size * shift.tanh())[:, :, :, None]) / (FOVEA * size[:, :, :, None])
        colour, shape, shadow = read_maps(patch, local * (1 + local.square()).rsqrt()).split([3, 1, 1], 3)
        colour = colour + (0.5 + 0.25 * objects[:, None, :, COLOUR] + tint)[..., None]

        # A mask's logit levels off at a ceiling, which is higher for nearer objects and far below zero for absent ones.
        nearness = self.depth_gain * (1 - depth) + 0.1 * lift
        presence = presence_logit(objects)[:, None, :, None]
        ceiling = _soft_minimum(8 + 6 * (3 * nearness).tanh(), presence + 4 * presence.relu())
        logit = _soft_minimum(8 * shape[:, :, :, 0], ceiling).clamp(min=-20)
        shade = 1 - 0.7 * (presence.sigmoid() * (2 * shadow[:, :, :, 0]).sigmoid()).sum(2).tanh()
        return Layers(
            torch.cat([(shade[:, :, None] * background)[:, :, None], colour], 2),
            nn.functional.pad(logit, (0, 0, 1, 0)),
            shade,
            nearness[..., 0],
        )


def _soft_minimum(a: Tensor, b: Tensor) -> Tensor:
    return b - nn.functional.softplus((b - a).clamp(min=-20))
