"""A scene of flat layers: complete objects, in an order, before a background."""

from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from wholepart.cameras import Cameras
from wholepart.images import resize
from wholepart.rendering.compositing import compositing_weights
from wholepart.scene import Rendering, Scene
from wholepart.tensors import Bundle

OPAQUE = 1 - 1e-5


@dataclass(repr=False, eq=False)
class Stack(Bundle):
    """K layers of each of B scenes. A flat colour has a height and width of 1."""

    shape: Tensor
    """(B, K, H, W): each object's opacity, if it exists."""
    colour: Tensor
    """(B, K, 3, H, W)."""
    background: Tensor
    """(B, 3, H, W)."""
    depth: Tensor | None
    """(B, K): lower is in front. None if the model has no order; then earlier layers are drawn in front."""
    claim: Tensor | None = None
    """(B, K, H, W): a pixel's owner has the highest. By default it is the visible share."""

    @staticmethod
    def of_pictures(layers: Tensor, background: Tensor, claim: Tensor | None = None) -> "Stack":
        """For a model with no masks, from each object alone on the background, (B, K, 3, H, W). An object is opaque
        where it differs most from the background."""
        front = layers.clamp(0, 1) - background[:, None].clamp(0, 1)
        apart = front.abs().amax(2)
        shape = apart / (apart.amax((2, 3), keepdim=True) + 1e-6)
        return Stack(shape, background[:, None] + front / (shape[:, :, None] + 1e-6), background, None, claim)

    def compose(self, presence: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The image (B, 3, H, W), each object's visible share (B, K, H, W) and the background's (B, 1, H, W)."""
        size, depth = self.shape.shape[2:], torch.zeros_like(presence) if self.depth is None else self.depth
        share, rest = compositing_weights(self.shape.flatten(2) * (OPAQUE * presence[..., None]), depth)
        colour = self.colour.flatten(3)
        front = colour[..., 0].mT @ share if colour.shape[3] == 1 else (share[:, :, None] * colour).sum(1)
        image = torch.addcmul(front, rest, self.background.flatten(2))
        return image.unflatten(2, size), share.unflatten(2, size), rest.unflatten(2, size)


@dataclass(repr=False, eq=False)
class LayeredScene(Scene):
    """It looks the same from every camera; cameras give only the size at which it is drawn."""

    background_latent: Tensor
    stack: Stack

    is_flat: ClassVar = True

    def _draw(self, cameras: Cameras) -> Rendering:
        assert cameras.size is not None
        size, present = cameras.size, self.present
        stack = self.stack.map(lambda t: resize(t, size) if t.ndim > 3 and t.shape[-2:] != (1, 1) else t)
        image, share, rest = stack.compose(present.float())
        amodal = stack.shape * present[..., None, None]
        claim = share + 1e-6 * amodal if stack.claim is None else stack.claim
        owner = claim.masked_fill(~present[..., None, None], -torch.inf).max(1).indices + 1
        order = None
        if stack.depth is not None:
            order = stack.depth.masked_fill(~present, torch.inf).argsort(dim=1, stable=True).argsort(1)[:, None]

        def picture(colour: Tensor) -> Tensor:
            return colour.clamp(0, 1).movedim(-3, -1).expand(*colour.shape[:-3], *size, 3)[:, None]

        label = owner[:, None] * (rest < 0.5)
        pictures = picture(stack.colour), picture(stack.background)
        return Rendering(picture(image), label, owner[:, None], amodal[:, None].clamp(0, 1), *pictures, order)
