"""The ``fast`` presets' background, camera and decoder. The first two are learned before any object is."""

from dataclasses import replace

import torch
from torch import Tensor

from wholepart.geometry.projection import extent
from wholepart.images import fit_inside, read_maps, resize
from wholepart.models.base import Terms
from wholepart.models.slots.backdrop import CODE_SIZE, Backdrop
from wholepart.models.slots.lens import Landmarks, Lens
from wholepart.models.slots.networks import Decode, Observation, SlotNetworks
from wholepart.models.slots.patches import PatchDecoder
from wholepart.parts.anchors import Anchors
from wholepart.rendering.low_rank import paint
from wholepart.rendering.mixture import Layers
from wholepart.rendering.pixels import Pixels, sample_pixels


class LearnedWorld(SlotNetworks):
    viewpoint_mean: Tensor
    viewpoint_scale: Tensor

    def __init__(self, latent: int, places: int, viewpoint_size: int, size: tuple[int, int]) -> None:
        super().__init__()
        self.size, self.backdrop = size, Backdrop(viewpoint_size, size)
        self.lens, self.anchors, self.patches = Lens(viewpoint_size), Anchors(places), PatchDecoder(latent)
        self.register_buffer("viewpoint_mean", torch.zeros(viewpoint_size))
        self.register_buffer("viewpoint_scale", torch.ones(viewpoint_size))

    def camera(self, viewpoint: Tensor) -> Tensor:
        """Projections (B, V, 3, 4)."""
        return self.lens(self._standard(viewpoint))

    def explain(self, seen: Observation) -> Observation:
        residual, code = self.backdrop.explain(seen.image, self._standard(seen.viewpoint))
        return replace(seen, residual=residual, backdrop=code)

    def decoder(self, viewpoint: Tensor, pixels: Pixels) -> Decode:
        viewpoint = self._standard(viewpoint)
        camera, values = self.lens(viewpoint), read_maps(self.backdrop(viewpoint), pixels.uv)
        at = (pixels.uv * extent(self.size, viewpoint.device)).expand(*viewpoint.shape[:2], -1, -1)

        def decode(z: Tensor) -> Layers:
            background = paint(values, z[:, :1, :CODE_SIZE])
            return self.patches(z[:, 1:], background, camera, at, self.anchors.object_scale)

        return decode

    # The two short stages before the model proper.

    def measure(self, viewpoint: Tensor) -> None:
        """Learns to standardise viewpoint vectors, from a sample (N, D) of them."""
        spread = viewpoint.std(0, correction=0)
        self.viewpoint_mean.copy_(viewpoint.mean(0))
        self.viewpoint_scale.copy_(torch.where(spread > 1e-4, spread, 1))

    def backdrop_objective(self, seen: Observation) -> Terms:
        pixels = sample_pixels(seen.image, 256)
        assert pixels.colour is not None
        return Terms(self.backdrop.loss(pixels.colour, pixels.uv, self._standard(seen.viewpoint))[seen.valid].mean())

    def lens_objective(self, seen: Observation, progress: float) -> Terms:
        freedom = min(1, max(0, 3 * progress - 1))
        return Terms(self.lens.loss(self._landmarks(seen), self._standard(seen.viewpoint), freedom))

    def survey(self, seen: Observation) -> None:
        """Chooses the places that the global latent describes."""
        self.lens.survey(self._landmarks(seen), self._standard(seen.viewpoint), self.anchors)

    def _landmarks(self, seen: Observation) -> Landmarks:
        image = resize(seen.image, fit_inside(self.size, 32))
        return self.lens.landmarks(image, self.backdrop.explain(image, self._standard(seen.viewpoint))[0], seen.valid)

    def _standard(self, viewpoint: Tensor) -> Tensor:
        return (viewpoint - self.viewpoint_mean) / self.viewpoint_scale
