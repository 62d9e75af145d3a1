"""A scene of slots, of which one is the background, and the decoder that draws them."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from wholepart.cameras import Cameras
from wholepart.rendering.mixture import Layers
from wholepart.scene import Rendering, Scene


@dataclass(repr=False, eq=False)
class SlotScene(Scene):
    background_latent: Tensor
    """(Z,): the code of the background's slot."""
    background_slot: Tensor
    """Where the background stood among the model's slots; the objects keep their order."""
    decode: Callable[[Tensor, Cameras], Layers]
    """Draws slots (B, K + 1, Z), the background first, at every pixel of the cameras' images."""

    @staticmethod
    def of(
        slots: Tensor,
        whole: Tensor | None,
        cameras: Cameras,
        decode: Callable[[Tensor, Cameras], Layers],
        *,
        background_first: bool,
    ) -> "SlotScene":
        """Tells background, objects and unused slots apart by what they show in `cameras`.

        Unless it is known to come first, the background is the slot that covers the most. An object's presence is its
        highest opacity against the background, anywhere in these views.
        """
        logit = torch.stack([decode(slots, cameras.select([view])).logit[:, 0] for view in range(cameras.num_views)], 1)
        valid = cameras.valid[:, :, None]
        area = (logit.softmax(2).sum(-1) * valid).sum(1)
        background = torch.zeros_like(area.argmax(1)) if background_first else area.argmax(1)
        order = (
            (torch.arange(slots.shape[1], device=slots.device) != background[:, None])
            .byte()
            .argsort(dim=1, stable=True)
        )
        opacity = (logit - logit.take_along_dim(background[:, None, None, None], 2)).amax(-1).sigmoid()
        presence, slots = (opacity * valid).amax(1).gather(1, order), slots.take_along_dim(order[..., None], 1)
        full = (presence[:, 1:] > 0.5).all(1)
        return SlotScene(presence[:, 1:], slots[:, 1:], whole, cameras, slots[:, 0], background, decode, full=full)

    def recoded(self, latent: Tensor) -> "SlotScene":
        return replace(self, latent=latent)

    def _draw(self, cameras: Cameras) -> Rendering:
        assert cameras.size is not None
        size = cameras.size
        layers = self.decode(torch.cat([self.background_latent[:, None], self.latent], 1), cameras)
        absent = ~self.present[:, None, :, None]
        lead = (layers.logit[:, :, 1:] - layers.logit[:, :, :1]).masked_fill(absent, -1e4)
        best, owner = lead.max(2)
        background = layers.colour[:, :, 0] / (1 if layers.shade is None else layers.shade[:, :, None])
        order = None
        if layers.nearness is not None:
            order = (-layers.nearness).masked_fill(absent[..., 0], torch.inf).argsort(dim=-1, stable=True).argsort(-1)

        def picture(colour: Tensor) -> Tensor:
            return colour.clamp(0, 1).mT.unflatten(-2, size)

        return Rendering(
            image=picture(layers.blend()),
            label=((owner + 1) * (best > 0)).unflatten(-1, size),
            owner=(owner + 1).unflatten(-1, size),
            amodal=(lead.clamp(min=-30).sigmoid() * ~absent).unflatten(-1, size),
            appearance=picture(layers.colour[:, :, 1:] * ~absent[..., None]),
            background=picture(background),
            order=order,
        )
