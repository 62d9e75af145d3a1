"""Infers a floor's own pattern, such as a tablecloth's, from one scene's views.

Each view is warped onto the floor, and each texel is a robust mean of what the views show there. A view counts if
others agree with it, and if its colour is a usual one on this floor. Agreement alone would not do: all views show the
same object at the texels under it, and a card is as flat as the floor.
"""

import torch
from jaxtyping import Bool, Float
from torch import Tensor
from torch.nn.functional import pad

from wholepart.geometry.projection import extent, project
from wholepart.images import inpainted, read_maps
from wholepart.rendering.plane_textures import texel_places
from wholepart.rendering.ray_maps import TEXTURE_KNEE

BORDER = 1 / 4  # of the texture's width is left out on each side. The rest reaches two canonical units from the origin.
AGREEMENT = 0.08  # the usual difference between two views' colours at one place of the floor
ALONE = 0.15  # the weight of a view that no other agrees with
WIDEST_SPREAD, NARROWEST_SPREAD = 0.15, 0.02  # of the floor's colours, as standard deviations
SPREAD_ROUNDS = 2
UNUSUAL = 12.0  # the squared Mahalanobis distance at which a colour is as likely an object's as the floor's
NO_FLOOR = 10.0  # a residual so unusual that its pixel, and any blend with it, has no weight
SHADOW_CHANCE = 0.06  # So low that one view of the lit floor outweighs two that see a grey object in front of it.
DARKEST_SHADOW = 0.5  # the share of its colour that the floor keeps in a shadow


def floor_pattern(
    residual: Float[Tensor, "B V 3 H W"],
    floor_colour: Float[Tensor, "B 3"],
    camera: Float[Tensor, "B V 3 4"],
    valid: Bool[Tensor, "B V"],
    height: Float[Tensor, ""],
    side: int,
) -> Float[Tensor, "B 3 side side"]:
    """What to add to the floor's texture. `residual` is the images less the background that all scenes share."""
    border = round(BORDER * side)
    places = texel_places(side, TEXTURE_KNEE, camera.device)[border:-border, border:-border]
    xy, _ = project(camera, torch.cat([places, height.expand_as(places[..., :1])], 2).flatten(0, 1)[None])
    uv = xy / extent(residual.shape[-2:], camera.device)
    seen = ((uv[..., 0].abs() < 1) & (uv[..., 1].abs() < 1) & valid[..., None]).float()  # (B, V, T)
    colour = read_maps(residual, uv)  # (B, V, 3, T)

    support = ALONE * seen
    for shift in range(1, colour.shape[1]):
        difference = (colour - colour.roll(shift, 1)).square().sum(2)
        support = support + seen * seen.roll(shift, 1) / (1 + difference / AGREEMENT**2).square()

    is_central = seen.sum(1, keepdim=True) == valid.sum(1)[:, None, None]
    whitening = _whitening(colour[..., ::7], (support * is_central)[..., ::7])
    weight = (support * _is_like_floor(colour, floor_colour, whitening)).square()
    total = weight.sum(1, keepdim=True)
    mean = (weight[:, :, None] * colour).sum(1) / (total + 1e-9)
    confidence = (total / ALONE**2).clamp(max=1)
    pattern = inpainted(*(maps.unflatten(2, places.shape[:2]) for maps in (confidence * mean, confidence)))
    return pad(pattern, (border,) * 4)


def _whitening(colour: Float[Tensor, "B V 3 T"], support: Float[Tensor, "B V T"]) -> Float[Tensor, "B 1 3 3"]:
    """The matrix that gives the floor's colours unit variance, by iteratively reweighted least squares."""
    identity = torch.eye(3, device=colour.device)
    whitening = identity / WIDEST_SPREAD
    for _ in range(SPREAD_ROUNDS):
        weight = support * _is_usual(2 * (whitening @ colour).square().sum(2))
        scatter = ((weight[:, :, None] * colour) @ colour.mT).sum(1, keepdim=True)
        covariance = scatter / (weight.sum((1, 2)).view(-1, 1, 1, 1) + 1e-3) + NARROWEST_SPREAD**2 * identity
        whitening = torch.linalg.inv_ex(torch.linalg.cholesky_ex(covariance).L).inverse
    return whitening


def _is_like_floor(
    colour: Float[Tensor, "B V 3 T"], floor_colour: Float[Tensor, "B 3"], whitening: Float[Tensor, "B 1 3 3"]
) -> Float[Tensor, "B V T"]:
    """Near 1 for a usual colour of the floor, and `SHADOW_CHANCE` for one that would be usual in some grey shadow."""
    white = whitening @ colour
    darker = -whitening @ floor_colour[:, None, :, None]  # (B, 1, 3, 1)
    shadow = (darker.mT @ white / (darker.mT @ darker + 1e-6)).clamp(0, 1 - DARKEST_SHADOW)
    in_shadow = _is_usual(torch.addcmul(white, shadow, darker, value=-1).square().sum(2))
    return _is_usual(white.square().sum(2)).maximum(SHADOW_CHANCE * in_shadow)


def _is_usual(squared_distance: Tensor) -> Tensor:
    return ((UNUSUAL - squared_distance) / 2).clamp(min=-10).sigmoid()
