"""The networks of the ``fast`` preset, which learn in minutes because they need not learn what a position is.

A learned camera (`Lens`) ties three things to one 3D world: the global latent is a map over places in it, each slot
starts at a peak of that map, and each slot is decoded around the point where its position projects.
"""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from wholepart.models.base import Terms
from wholepart.models.welis.config import WeLISConfig
from wholepart.models.welis.fast_decoder import PatchDecoder
from wholepart.models.welis.fast_sequence import PeakSequence
from wholepart.models.welis.networks import Decode, Networks, Observation
from wholepart.parts.backdrop import CODE_SIZE, Backdrop, paint
from wholepart.parts.gaussian import Gaussian
from wholepart.parts.layers import fit_inside, mlp, read_maps, resize
from wholepart.parts.lens import Landmarks, Lens
from wholepart.parts.map_encoder import CONTEXT, MapEncoder
from wholepart.parts.mixture import Layers
from wholepart.parts.pixels import Pixels, some_pixels
from wholepart.parts.places import CELL, Places, extent


class FastNetworks(Networks):
    viewpoint_mean: Tensor
    viewpoint_scale: Tensor

    def __init__(self, config: WeLISConfig, viewpoint_size: int, size: tuple[int, int]) -> None:
        super().__init__()
        self.size, z = size, config.latent
        self.backdrop = Backdrop(viewpoint_size, size)
        self.backdrop_log_variance = nn.Parameter(torch.full((CODE_SIZE,), -6.0))
        self.lens, self.places = Lens(viewpoint_size), Places((config.global_latent - CODE_SIZE) // CELL)
        self.encoder, self.sequence, self.patches = (
            MapEncoder(48, (64, 64)),
            PeakSequence(config.slots, z),
            PatchDecoder(z),
        )
        self.evidence, self.memory = mlp(4 * z + CONTEXT, 128, 64), nn.LSTMCell(64, 64)
        self.update = mlp(64, 4 * z, gain=0.1)
        self.register_buffer("viewpoint_mean", torch.zeros(viewpoint_size))
        self.register_buffer("viewpoint_scale", torch.ones(viewpoint_size))

    def explain(self, seen: Observation) -> Observation:
        residual, code = self.backdrop.explain(seen.image, self._standard(seen.viewpoint))
        return replace(seen, residual=residual, backdrop=code)

    def experts(self, seen: Observation) -> Gaussian:
        assert seen.backdrop is not None
        cells = self.encoder(seen.image, seen.residual, self.lens(self._standard(seen.viewpoint)).detach(), self.places)
        log_variance = torch.cat([self.backdrop_log_variance.expand_as(seen.backdrop), cells.log_variance], -1)
        return Gaussian(torch.cat([seen.backdrop, cells.mean], -1), log_variance)

    def first_slots(self, whole: Tensor) -> tuple[Tensor, Tensor]:
        return self.sequence(whole, self.places)

    def refine(self, slots: Tensor, gradient: Tensor, context: Tensor, state: Any) -> tuple[Tensor, Any]:
        gradient = (gradient / 30).asinh()  # keeps the size of the gradient, which says how far the optimum is
        state = self.memory(self.evidence(torch.cat([slots, gradient, context], -1)).flatten(0, 1), state)
        shift, rate = self.update(state[0]).unflatten(0, slots.shape[:2]).chunk(2, -1)
        return shift - 0.5 * (2 * rate - 2.5).sigmoid() * gradient, state

    def decoder(self, viewpoint: Tensor, pixels: Pixels) -> Decode:
        viewpoint = self._standard(viewpoint)
        camera, values = self.lens(viewpoint), read_maps(self.backdrop(viewpoint), pixels.at)
        at = (pixels.at * extent(self.size, viewpoint.device)).expand(*viewpoint.shape[:2], -1, -1)

        def decode(z: Tensor) -> Layers:
            background = paint(values, z[:, :1, :CODE_SIZE])
            return self.patches(z[:, 1:], background, camera, at, self.places.radius)

        return decode

    # The two short stages before the model proper.

    def measure(self, viewpoint: Tensor) -> None:
        """Learns to standardise viewpoint vectors, from a sample (N, D) of them."""
        spread = viewpoint.std(0, correction=0)
        self.viewpoint_mean.copy_(viewpoint.mean(0))
        self.viewpoint_scale.copy_(torch.where(spread > 1e-4, spread, 1))

    def backdrop_objective(self, seen: Observation) -> Terms:
        even = torch.ones_like(seen.image[:, :, 0]).flatten(2) / (self.size[0] * self.size[1])
        pixels = some_pixels(seen.image, even, 256, random=True)
        assert pixels.colour is not None
        return Terms(self.backdrop.loss(pixels.colour, pixels.at, self._standard(seen.viewpoint))[seen.valid].mean())

    def lens_objective(self, seen: Observation, progress: float) -> Terms:
        freedom = min(1, max(0, 3 * progress - 1))
        return Terms(self.lens.loss(self._landmarks(seen), self._standard(seen.viewpoint), freedom))

    def survey(self, seen: Observation) -> None:
        """Chooses the places that the global latent describes."""
        self.lens.survey(self._landmarks(seen), self._standard(seen.viewpoint), self.places)

    def _landmarks(self, seen: Observation) -> Landmarks:
        image = resize(seen.image, fit_inside(self.size, 32))
        return self.lens.landmarks(image, self.backdrop.explain(image, self._standard(seen.viewpoint))[0], seen.valid)

    def _standard(self, viewpoint: Tensor) -> Tensor:
        return (viewpoint - self.viewpoint_mean) / self.viewpoint_scale
