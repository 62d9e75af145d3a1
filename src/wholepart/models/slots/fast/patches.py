"""Objects as patches: each is a small picture, drawn round the point where its 3D position projects."""

import torch
from jaxtyping import Float
from torch import Tensor, nn

from wholepart.geometry.projection import project
from wholepart.images import read_maps
from wholepart.parts.layers import mlp
from wholepart.rendering.mixture import Layers

# What an object's latent means before training. The rest is free, and only position and presence keep their meaning.
POSITION = slice(0, 3)  # in object scales
COLOUR = slice(3, 6)  # a `standardised_colour`
PRESENCE = 6
SIZE = 7

PRESENCE_UNIT = 6  # the logit of presence for one unit of its latent
CELLS = 16  # along each side of a patch
CHANNELS = 5  # of a patch: its colour, its shape and its shadow
HIDDEN = 96
VIEW_FEATURES = 12  # the camera's two lateral axes, and the object's image coordinates, depth and position
FOVEA = 1.4  # A patch covers the whole image, but spends 70% of its width on this many radii either side.
LARGEST_LOG_STRETCH = 0.9
LARGEST_SHIFT = 0.3  # of a patch from its object's position, in radii
SHAPE_UNIT = 8  # a mask's logit for one unit of the patch's shape
DARKEST_SHADOW = 0.7  # the share of the background's colour that shadows can take away
LOWEST_LOGIT = -20  # keeps exp off its slow path for very negative numbers


def presence_logit(objects: Float[Tensor, "*batch Z"]) -> Float[Tensor, "*batch"]:
    return PRESENCE_UNIT * objects[..., PRESENCE]


class PatchNetwork(nn.Module):
    """Turns N objects and a background into the layers of a spatial mixture, in which the background is slot 0."""

    def __init__(self, latent: int) -> None:
        super().__init__()
        self.object_net = mlp(latent, 128, 2 * HIDDEN)
        self.view_net = mlp(VIEW_FEATURES, 64, HIDDEN)
        self.trunk = nn.Sequential(nn.SiLU(), nn.Linear(HIDDEN, HIDDEN), nn.SiLU())
        self.placement_head = mlp(HIDDEN, 8, gain=0.1)
        self.patch_head = nn.Linear(HIDDEN, CHANNELS * CELLS**2)
        self.depth_gain = nn.Parameter(torch.tensor(1.0))

        # Every object starts as a disc of one object scale, with a faint shadow round it.
        warped = (torch.arange(CELLS) + 0.5) * 2 / CELLS - 1
        position = FOVEA * warped / (1 - warped.square()).sqrt()
        distance = (position[:, None].square() + position.square()).sqrt()  # (CELLS, CELLS), in radii
        disc = 1 - distance
        shadow = -1.5 - 0.5 * distance
        with torch.no_grad():
            self.patch_head.weight *= 0.1
            self.patch_head.bias.copy_(torch.cat([torch.zeros(3, CELLS, CELLS), disc[None], shadow[None]]).flatten())

    def forward(
        self,
        objects: Float[Tensor, "B N Z"],
        background: Float[Tensor, "B V 3 P"],
        camera: Float[Tensor, "B V 3 4"],
        xy: Float[Tensor, "B V P 2"],
        object_scale: Float[Tensor, ""],
    ) -> Layers:
        """At the pixels whose image coordinates are `xy`, and at which the background has these colours."""
        position = objects[..., POSITION] * object_scale
        centre, depth = project(camera, position)  # (B, V, N, 2) and (B, V, N, 1)
        hidden = self._features(objects, camera, position, centre, depth)  # (B, V, N, HIDDEN)
        shift, stretch, tint, forward = self.placement_head(hidden).split([2, 2, 3, 1], -1)
        patch = self.patch_head(hidden).unflatten(-1, (CHANNELS, CELLS, CELLS))

        log_stretch = LARGEST_LOG_STRETCH * (0.3 * objects[:, None, :, SIZE, None] + stretch).tanh()
        radii = object_scale / depth * log_stretch.exp()  # (B, V, N, 2)
        centre = centre + LARGEST_SHIFT * radii * shift.tanh()
        local = (xy[:, :, None] - centre[:, :, :, None]) / (FOVEA * radii[:, :, :, None])  # (B, V, N, P, 2)
        colour, shape, shadow = read_maps(patch, local * (1 + local.square()).rsqrt()).split([3, 1, 1], 3)
        colour = colour + (0.5 + 0.25 * objects[:, None, :, COLOUR] + tint)[..., None]  # (B, V, N, 3, P)

        # A mask's logit levels off at a ceiling. That is between 2 and 14, and higher for a nearer object, so that the
        # softmax over slots lets it hide a farther one. For an absent object it is far below zero.
        nearness = self.depth_gain * (1 - depth) + 0.1 * forward
        presence = presence_logit(objects)[:, None, :, None]
        ceiling = _soft_minimum(8 + 6 * (3 * nearness).tanh(), presence + 4 * presence.relu())
        logit = _soft_minimum(SHAPE_UNIT * shape[:, :, :, 0], ceiling).clamp(min=LOWEST_LOGIT)  # (B, V, N, P)
        shade = 1 - DARKEST_SHADOW * (presence.sigmoid() * (2 * shadow[:, :, :, 0]).sigmoid()).sum(2).tanh()
        return Layers(
            colour=torch.cat([(shade[:, :, None] * background)[:, :, None], colour], 2),
            logit=nn.functional.pad(logit, (0, 0, 1, 0)),
            shade=shade,
            nearness=nearness[..., 0],
        )

    def _features(self, objects: Tensor, camera: Tensor, position: Tensor, centre: Tensor, depth: Tensor) -> Tensor:
        """Of each object in each view. The two meet in a product, in which a rotation is linear."""
        lateral_axes = camera[:, :, None, :2, :3].flatten(-2).expand(-1, -1, objects.shape[1], -1)
        # The factors bring each input to about unit variance.
        view = [lateral_axes, 2 * centre, 4 * depth - 4, 2 * position[:, None].expand(-1, camera.shape[1], -1, -1)]
        gain, bias = self.object_net(objects)[:, None].chunk(2, -1)
        return self.trunk(torch.addcmul(bias, gain + 0.5, self.view_net(torch.cat(view, -1))))


def _soft_minimum(a: Tensor, b: Tensor) -> Tensor:
    return b - nn.functional.softplus((b - a).clamp(min=LOWEST_LOGIT))
