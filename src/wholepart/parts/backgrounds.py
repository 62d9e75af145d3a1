"""The flat background of a single image. Richer ones are in `rendering/low_rank.py`."""

from jaxtyping import Float
from torch import Tensor, nn

from wholepart.parts.colours import median_colour


class FlatBackground(nn.Module):
    """One colour. Its latent is that colour, in [-1, 1]."""

    latent_size = 3

    def infer(self, image: Float[Tensor, "B 3 H W"]) -> Float[Tensor, "B 3"]:
        return 2 * median_colour(image, stride=3) - 1

    def forward(self, latent: Float[Tensor, "B 3"], size: tuple[int, int] = (1, 1)) -> Float[Tensor, "B 3 1 1"]:
        """One pixel, which serves every `size`."""
        return (latent[..., None, None] + 1) / 2
