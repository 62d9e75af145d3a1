"""What a scene keeps of the decoder, so that it can be decoded again from other latents."""

from dataclasses import dataclass

import torch
from jaxtyping import Bool, Float
from torch import Tensor, nn

from wholepart.scene3d.blobs import Blobs


@dataclass(frozen=True)
class Recoder:
    """It has its own copy of the weights, so it runs on any device, and further training does not change it."""

    decoder: nn.Module
    weights: dict[str, Tensor]
    object_scale: Float[Tensor, ""]
    thickness: float
    overlap: float

    @staticmethod
    def of(decoder: nn.Module, object_scale: Float[Tensor, ""], thickness: float, overlap: float) -> "Recoder":
        weights = {name: tensor.clone() for name, tensor in decoder.named_parameters()}
        return Recoder(decoder, weights, object_scale.clone(), thickness, overlap)

    def __call__(self, latent: Float[Tensor, "S K Z"], present: Bool[Tensor, "S K"]) -> Blobs:
        """Each object becomes one part."""
        tensors = dict(self.decoder.named_buffers()) | self.weights
        tensors = {name: tensor.to(latent.device) for name, tensor in tensors.items()}
        inputs = latent, present.float(), self.object_scale.to(latent.device)
        parts = torch.func.functional_call(self.decoder, tensors, inputs)
        return Blobs.of(
            parts, torch.arange(latent.shape[1], device=latent.device).expand_as(present), self.thickness, self.overlap
        )
