"""A scene of slots, of which one is the background, and the decoder that draws them."""

from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Self

import torch
from jaxtyping import Float, Float64, Int
from torch import Tensor

from wholepart.cameras import Cameras
from wholepart.models.rig import Rig
from wholepart.models.slots.decoder import SlotDecoder
from wholepart.models.slots.enlarging import LARGEST_EXACT, draw_large
from wholepart.models.slots.frozen import frozen_copy
from wholepart.rendering.pixels import Pixels
from wholepart.scene import Rendering, Scene

CHUNK_PIXELS = 1 << 13  # decoded at once, unless one view of each scene has more
ABSENT_LOGIT = -1e4
LOWEST_LOGIT = -30  # keeps the sigmoid off its slow path for very negative numbers


@dataclass(repr=False, eq=False)
class SlotScene(Scene):
    """The scene of WeLIS and MulMON. Its `latent` holds the slots other than the background's."""

    background_latent: Float[Tensor, "*S Z"]
    background_slot: Int[Tensor, "*S"]
    """Where the background stood among the model's slots; the objects keep their order."""
    decoder: SlotDecoder
    """The model's own if the scene was made with gradients. Else a copy, which further training does not change."""
    rig: Rig
    """It turns cameras into the viewpoint vectors that the decoder takes."""
    to_model: Float64[Tensor, "*S 4 4"] | None = field(default=None, kw_only=True)
    """If the scene is in another world than the training scenes: the similarity from its own to theirs."""

    @staticmethod
    def of(
        slots: Float[Tensor, "B K Z"],
        global_latent: Float[Tensor, "B G"] | None,
        cameras: Cameras,
        decoder: SlotDecoder,
        rig: Rig,
    ) -> "SlotScene":
        """Tells background, objects and unused slots apart by what they show in `cameras`.

        Unless the decoder keeps a slot for it, the background is the slot that covers the most. An object's presence is
        its highest opacity against the background, anywhere in these views.
        """
        pixels = Pixels.grid(decoder.presence_size, slots.device)
        chunks = rig.viewpoint(cameras).split(max(1, CHUNK_PIXELS // (len(slots) * len(pixels.uv))), 1)
        logit = torch.cat([decoder.for_views(chunk, pixels)(slots).logit for chunk in chunks], 1)  # (B, V, K, P)
        valid = cameras.valid[:, :, None]
        if decoder.has_background_slot:
            background = torch.zeros(len(slots), dtype=torch.long, device=slots.device)
        else:
            background = (logit.softmax(2).sum(-1) * valid).sum(1).argmax(1)
        opacity = (logit - logit.take_along_dim(background[:, None, None, None], 2)).amax(-1).sigmoid()  # (B, V, K)

        is_object = torch.arange(slots.shape[1], device=slots.device) != background[:, None]
        background_first = is_object.byte().argsort(dim=1, stable=True)
        presence = (opacity * valid).amax(1).gather(1, background_first[:, 1:])
        slots = slots.take_along_dim(background_first[..., None], 1)
        return SlotScene(
            presence=presence,
            latent=slots[:, 1:],
            global_latent=global_latent,
            cameras=cameras,
            background_latent=slots[:, 0],
            background_slot=background,
            decoder=decoder if torch.is_grad_enabled() else frozen_copy(decoder),
            rig=rig,
            full=(presence > 0.5).all(1),
        )

    def recoded(self, latent: Tensor) -> "SlotScene":
        return replace(self, latent=latent)

    def placed(self, to_model: Float64[Tensor, "*S 4 4"], cameras: Cameras) -> Self:
        return replace(self, to_model=to_model, cameras=cameras)

    def in_training_world(self) -> Self:
        """The same scene, for cameras like those that the model was trained with."""
        if self.to_model is None:
            return self
        scenes = self.batched()
        assert scenes.to_model is not None
        scenes = replace(scenes, cameras=self.rig.moved(scenes.cameras, scenes.to_model), to_model=None)
        return scenes[0] if self.batch_size is None else scenes

    def to(self, device: torch.device | str) -> Self:
        """On another device, the scene gets a frozen copy of its decoder there."""
        moved = super().to(device)
        if moved.presence.device != self.presence.device:
            moved.decoder = deepcopy(self.decoder).requires_grad_(False).to(device)
        return moved

    def _draw(self, cameras: Cameras, *, layers: bool = True) -> Rendering:
        assert cameras.size is not None
        size = cameras.size
        self.rig.check_aspect(size)
        if self.to_model is not None and cameras.pose is not None:
            cameras = self.rig.moved(cameras, self.to_model)
        draw = partial(self._draw_pixels, self.rig.viewpoint(cameras), with_layers=layers)
        if max(size) > LARGEST_EXACT:
            return draw_large(draw, size, self.latent.device)
        return draw(Pixels.grid(size, self.latent.device), size)

    def _draw_without_layers(self, cameras: Cameras) -> Rendering:
        return self._draw(cameras, layers=False)

    def _draw_pixels(
        self, viewpoint: Float[Tensor, "B V D"], pixels: Pixels, size: tuple[int, int], *, with_layers: bool
    ) -> Rendering:
        """As if the pixels were an image of this size."""
        decode = self.decoder.for_views(viewpoint, pixels)
        layers = decode(torch.cat([self.background_latent[:, None], self.latent], 1))
        is_absent = ~self.present[:, None, :, None]  # (B, 1, K, 1)
        # An object's logit against the background's gives its mask as if no other object hid it.
        amodal_logit = (layers.logit[:, :, 1:] - layers.logit[:, :, :1]).masked_fill(is_absent, ABSENT_LOGIT)
        highest, owner = amodal_logit.max(2)  # (B, V, P)
        unshaded = layers.colour[:, :, 0] / (1 if layers.shade is None else layers.shade[:, :, None])
        order = None
        if layers.nearness is not None:
            depth = (-layers.nearness).masked_fill(is_absent[..., 0], torch.inf)
            order = depth.argsort(dim=-1, stable=True).argsort(-1)

        def as_image(colour: Tensor) -> Tensor:
            return colour.clamp(0, 1).mT.unflatten(-2, size)

        kept = slice(None if with_layers else 0)
        is_shown = ~is_absent[:, :, kept]
        return Rendering(
            image=as_image(layers.blend()),
            label=((owner + 1) * (highest > 0)).unflatten(-1, size),
            owner=(owner + 1).unflatten(-1, size),
            amodal=(amodal_logit[:, :, kept].clamp(min=LOWEST_LOGIT).sigmoid() * is_shown).unflatten(-1, size),
            appearance=as_image(layers.colour[:, :, 1:][:, :, kept] * is_shown[..., None]),
            background=as_image(unshaded),
            order=order,
        )
