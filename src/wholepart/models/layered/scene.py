"""A scene of flat layers: complete objects, in an order, before a background."""

from dataclasses import dataclass
from typing import ClassVar

import torch
from jaxtyping import Float
from torch import Tensor

from wholepart.cameras import Cameras
from wholepart.images import resize
from wholepart.rendering.compositing import compositing_weights
from wholepart.scene import Rendering, Scene
from wholepart.tensors import Bundle

OPAQUE = 1 - 1e-5  # the greatest opacity, as compositing takes the logarithm of what is left


@dataclass(repr=False, eq=False)
class Stack(Bundle):
    """K layers of each of B scenes. A flat colour has a height and width of 1."""

    shape: Float[Tensor, "B K H W"]
    """Each complete object's opacity, if it exists."""
    colour: Float[Tensor, "B K 3 #H #W"]
    background: Float[Tensor, "B 3 #H #W"]
    depth: Float[Tensor, "B K"] | None
    """Lower is in front. None if the model has no order; then earlier layers are drawn in front."""
    owner_score: Float[Tensor, "B K H W"] | None = None
    """A pixel belongs to the object with the highest. By default it is the compositing weight."""

    @staticmethod
    def of_pictures(
        layers: Float[Tensor, "B K 3 H W"],
        background: Float[Tensor, "B 3 #H #W"],
        owner_score: Float[Tensor, "B K H W"] | None = None,
    ) -> "Stack":
        """For a model with no masks, from a picture of each object alone on the background.

        An object is taken to be opaque where it differs most from the background.
        """
        residual = layers.clamp(0, 1) - background[:, None].clamp(0, 1)
        contrast = residual.abs().amax(2)  # (B, K, H, W)
        shape = contrast / (contrast.amax((2, 3), keepdim=True) + 1e-6)
        colour = background[:, None] + residual / (shape[:, :, None] + 1e-6)
        return Stack(shape, colour, background, None, owner_score)

    def compose(
        self, presence: Float[Tensor, "B K"]
    ) -> tuple[Float[Tensor, "B 3 H W"], Float[Tensor, "B K H W"], Float[Tensor, "B 1 H W"]]:
        """Alpha compositing: the image, each object's weight in it, and the transmittance left for the background."""
        size = self.shape.shape[2:]
        depth = torch.zeros_like(presence) if self.depth is None else self.depth
        weights, transmittance = compositing_weights(self.shape.flatten(2) * (OPAQUE * presence[..., None]), depth)
        colour = self.colour.flatten(3)  # (B, K, 3, P), or (B, K, 3, 1) if flat
        is_flat = colour.shape[3] == 1
        objects = colour[..., 0].mT @ weights if is_flat else (weights[:, :, None] * colour).sum(1)  # (B, 3, P)
        image = torch.addcmul(objects, transmittance, self.background.flatten(2))
        return image.unflatten(2, size), weights.unflatten(2, size), transmittance.unflatten(2, size)


@dataclass(repr=False, eq=False)
class LayeredScene(Scene):
    """It looks the same from every camera; cameras give only the size at which it is drawn."""

    background_latent: Float[Tensor, "*S C"]
    stack: Stack

    is_flat: ClassVar = True

    def _draw(self, cameras: Cameras) -> Rendering:
        assert cameras.size is not None
        size = cameras.size
        present = self.present  # (B, K)
        stack = self.stack.map(lambda t: resize(t, size) if t.ndim > 3 and t.shape[-2:] != (1, 1) else t)
        image, weights, transmittance = stack.compose(present.float())
        amodal = stack.shape * present[..., None, None]  # (B, K, H, W)
        # Where no object has any weight, the trace of the amodal mask decides.
        score = weights + 1e-6 * amodal if stack.owner_score is None else stack.owner_score
        owner = score.masked_fill(~present[..., None, None], -torch.inf).max(1).indices[:, None] + 1  # (B, 1, H, W)
        order = None
        if stack.depth is not None:
            order = stack.depth.masked_fill(~present, torch.inf).argsort(dim=1, stable=True).argsort(1)[:, None]

        def as_view(colour: Tensor) -> Tensor:
            return colour.clamp(0, 1).movedim(-3, -1).expand(*colour.shape[:-3], *size, 3)[:, None]

        return Rendering(
            image=as_view(image),
            label=owner * (transmittance < 0.5),
            owner=owner,
            amodal=amodal[:, None].clamp(0, 1),
            appearance=as_view(stack.colour),
            background=as_view(stack.background),
            order=order,
        )
