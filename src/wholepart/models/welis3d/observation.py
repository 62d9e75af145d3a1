"""A batch of views as the networks take them."""

from dataclasses import dataclass

from jaxtyping import Bool, Float
from torch import Tensor

from wholepart.geometry.projection import extent, project
from wholepart.images import read_maps
from wholepart.rendering.part_splatting import PixelBatch
from wholepart.tensors import Bundle


@dataclass(repr=False, eq=False)
class Observation(Bundle):
    """At the model's resolution, and in its canonical frame."""

    image: Float[Tensor, "B V 3 H W"]
    camera: Float[Tensor, "B V 3 4"]
    eye: Float[Tensor, "B V 3 1"]
    """The cameras' centres."""
    valid: Bool[Tensor, "B V"]
    background: Float[Tensor, "B V 3 H W"]
    foreground: Float[Tensor, "B V 1 H W"]
    """The evidence, in [0, 1], that a pixel shows an object."""

    @property
    def batch_size(self) -> int:
        return len(self.image)

    @property
    def size(self) -> tuple[int, int]:
        return self.image.shape[-2], self.image.shape[-1]

    @property
    def extent(self) -> Float[Tensor, " 2"]:
        """Takes `uv` to image coordinates."""
        return extent(self.size, self.image.device)

    def views(self, which: slice) -> "Observation":
        return self.map(lambda tensor: tensor[:, which])

    def pixel_batch(self, uv: Float[Tensor, "*views P 2"], background: Float[Tensor, "B V 3 P"]) -> PixelBatch:
        """For rendering some pixels, whose background is given."""
        return PixelBatch.of(self.camera, self.eye, uv * self.extent, background)

    def read(self, maps: Float[Tensor, "B V C h w"], points: Float[Tensor, "B N 3"]) -> Float[Tensor, "B V C N"]:
        """Each view's maps, where the points project."""
        return read_maps(maps, project(self.camera, points)[0] / self.extent)
