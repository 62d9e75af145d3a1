"""A model whose scene is a set of slots: how it takes views, scores a decoding and makes a `Scene`."""

from dataclasses import dataclass

import torch
from torch import Tensor

from wholepart.cameras import Cameras
from wholepart.images import fit_inside, resize
from wholepart.models.base import Model
from wholepart.models.rig import Rig
from wholepart.models.slots.config import SlotConfig
from wholepart.models.slots.networks import Observation, SlotNetworks
from wholepart.models.slots.scene import SlotScene
from wholepart.parts.foreground import foreground_mask
from wholepart.rendering.mixture import Layers, log_normaliser
from wholepart.rendering.pixels import Pixels, all_pixels, foreground_probabilities, sample_pixels
from wholepart.views import Views

INFERENCE_PIXELS = 4  # inference scores this many times the pixels that training does


@dataclass
class Cost:
    """What one decoding costs in each view, (B, V), in nats."""

    nll: Tensor
    price: Tensor


class SlotModel(Model):
    config: SlotConfig
    networks: SlotNetworks
    mask_floor: float = 0.0
    """Added to every mask in the likelihood."""

    def __init__(self, config: SlotConfig, rig: Rig) -> None:
        super().__init__(config, rig)
        self.size = fit_inside(rig.size, config.resolution)

    def observe(self, views: Views, viewpoint_noise: float = 0.0, *, explain: bool = True) -> Observation:
        """A batch of views in the networks' terms; with `explain`, also what they work out about the background."""
        self.rig.check_aspect(views.size)
        viewpoint = self.rig.viewpoint(views.cameras)
        if viewpoint_noise:
            viewpoint = viewpoint + viewpoint_noise * torch.randn_like(viewpoint)
        seen = Observation(resize(views.image.movedim(-1, 2), self.size).contiguous(), viewpoint, views.valid)
        return self.networks.explain(seen) if explain else seen

    def cost(self, layers: Layers, pixels: Pixels) -> Cost:
        assert pixels.colour is not None
        nll = layers.nll(pixels.colour, self.config.sigma, per_channel=self.config.per_channel, floor=self.mask_floor)
        claimed = 1 - layers.log_masks[:, :, 0].exp()
        return Cost((pixels.area * nll).sum(-1), self.config.pixel_price * (pixels.area * claimed).sum(-1))

    def pixels(self, seen: Observation, *, training: bool) -> Pixels:
        """The pixels to score: a random sample in training, else a larger one that is always the same."""
        if not self.config.pixels or seen.residual is None:
            return all_pixels(seen.image)
        count = self.config.pixels * (1 if training else INFERENCE_PIXELS)
        probability = foreground_probabilities(foreground_mask(seen.residual)[:, :, 0] > 0.5, 2, 0.12)
        return sample_pixels(seen.image, count, probability, random=training)

    def error(self, nll: Tensor, valid: Tensor) -> Tensor:
        """Views' negative log-likelihoods (B, V), written as one mean squared error."""
        per_value = (nll.detach() * valid).sum() / valid.sum().clamp(min=1) / (3 * self.size[0] * self.size[1])
        return 2 * self.config.sigma**2 * (per_value - log_normaliser(self.config.sigma))

    def _scene(self, slots: Tensor, whole: Tensor | None, cameras: Cameras | None = None) -> SlotScene:
        """By default with the remembered cameras."""
        if cameras is None:
            cameras = self._remembered_cameras(len(slots))
        coarse = fit_inside(self.size, 32) if self.config.networks == "fast" else self.size

        def glance(slots: Tensor, cameras: Cameras) -> Layers:
            return self.networks.decoder(self.rig.viewpoint(cameras), Pixels.grid(coarse, self.device))(slots)

        scene = SlotScene.of(slots, whole, cameras, glance, background_first=self.config.networks == "fast")
        scene.decode = self._decode
        return scene

    def _decode(self, slots: Tensor, cameras: Cameras) -> Layers:
        assert cameras.size is not None
        self.rig.check_aspect(cameras.size)
        return self.networks.decoder(self.rig.viewpoint(cameras), Pixels.grid(cameras.size, slots.device))(slots)
