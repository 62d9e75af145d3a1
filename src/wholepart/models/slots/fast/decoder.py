"""The decoder of our variants: a background, a learned camera, and patches in that camera's 3D world."""

from dataclasses import replace

import torch
from jaxtyping import Float
from torch import Tensor

from wholepart.geometry.projection import extent
from wholepart.images import fit_inside, read_maps
from wholepart.models.slots.decoder import Decode, SlotDecoder
from wholepart.models.slots.fast.background import CODE_SIZE, ViewpointBackground
from wholepart.models.slots.fast.camera import LearnedCamera
from wholepart.models.slots.fast.patches import PatchNetwork
from wholepart.models.slots.observation import Observation
from wholepart.parts.anchors import Anchors
from wholepart.rendering.low_rank import paint
from wholepart.rendering.mixture import Layers
from wholepart.rendering.pixels import Pixels

PRESENCE_SIDE = 32
CONSTANT = 1e-4  # A number of the viewpoint vector that varies less than this is not rescaled.


class PatchDecoder(SlotDecoder):
    """Slot 0 starts with the background's code. Every other slot is an object, and starts with its position.

    The encoders use its background, its camera and its anchors too, so that all speak of the same world.
    """

    has_background_slot = True
    viewpoint_mean: Float[Tensor, " D"]
    viewpoint_scale: Float[Tensor, " D"]

    def __init__(self, latent: int, anchors: int, viewpoint_size: int, size: tuple[int, int]) -> None:
        super().__init__()
        self.size = size
        self.presence_size = fit_inside(size, PRESENCE_SIDE)
        self.background = ViewpointBackground(viewpoint_size, size)
        self.camera = LearnedCamera(viewpoint_size)
        self.anchors = Anchors(anchors)
        self.patches = PatchNetwork(latent)
        self.register_buffer("viewpoint_mean", torch.zeros(viewpoint_size))
        self.register_buffer("viewpoint_scale", torch.ones(viewpoint_size))

    def init_from_data(self, viewpoint: Float[Tensor, "N D"]) -> None:
        """Learns to standardise viewpoint vectors."""
        deviation = viewpoint.std(0, correction=0)
        self.viewpoint_mean.copy_(viewpoint.mean(0))
        self.viewpoint_scale.copy_(torch.where(deviation > CONSTANT, deviation, 1))

    def standardised(self, viewpoint: Float[Tensor, "B V D"]) -> Float[Tensor, "B V D"]:
        return (viewpoint - self.viewpoint_mean) / self.viewpoint_scale

    def projections(self, viewpoint: Float[Tensor, "B V D"]) -> Float[Tensor, "B V 3 4"]:
        return self.camera(self.standardised(viewpoint))

    def subtract_background(self, observation: Observation) -> Observation:
        residual, code = self.background.subtract(observation.image, self.standardised(observation.viewpoint))
        return replace(observation, residual=residual, background_code=code)

    def for_views(self, viewpoint: Float[Tensor, "B V D"], pixels: Pixels) -> Decode:
        viewpoint = self.standardised(viewpoint)
        camera = self.camera(viewpoint)
        basis = read_maps(self.background(viewpoint), pixels.uv)
        xy = (pixels.uv * extent(self.size, viewpoint.device)).expand(*viewpoint.shape[:2], -1, -1)

        def decode(z: Tensor) -> Layers:
            background = paint(basis, z[:, :1, :CODE_SIZE])
            return self.patches(z[:, 1:], background, camera, xy, self.anchors.object_scale)

        return decode
