"""The evidence that a pixel shows an object. Anchors, proposals, the encoder and the pixel sampler all rest on it."""

from jaxtyping import Float
from torch import Tensor, nn

from wholepart.models.welis3d.config import WeLIS3DConfig
from wholepart.parts.foreground import foreground_mask
from wholepart.views import Views


class BackgroundSubtraction(nn.Module):
    """Foreground is whatever differs in colour from the background."""

    def __init__(self, config: WeLIS3DConfig) -> None:
        super().__init__()
        self.low = config.foreground_low
        self.high = config.foreground_high

    def forward(
        self, image: Float[Tensor, "B V 3 H W"], background: Float[Tensor, "B V 3 H W"], views: Views
    ) -> Float[Tensor, "B V 1 H W"]:
        """A mask in [0, 1]. `views` are the same at their full size, for evidence of another kind, such as depth."""
        return foreground_mask(image - background, self.low, self.high)
