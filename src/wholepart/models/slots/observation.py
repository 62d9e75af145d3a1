"""Views as the slot models' networks take them."""

from dataclasses import dataclass

from jaxtyping import Bool, Float
from torch import Tensor

from wholepart.tensors import Bundle


@dataclass(repr=False, eq=False)
class Observation(Bundle):
    """A batch of views at the model's resolution."""

    image: Float[Tensor, "B V 3 H W"]
    viewpoint: Float[Tensor, "B V D"]
    valid: Bool[Tensor, "B V"]
    residual: Float[Tensor, "B V 3 H W"] | None = None
    """The image less its background, if that has been subtracted."""
    background_code: Float[Tensor, "B V C"] | None = None
    """Of the background that was subtracted."""

    @property
    def batch_size(self) -> int:
        return len(self.valid)

    @property
    def num_views(self) -> int:
        return self.valid.shape[1]

    def select(self, views: slice) -> "Observation":
        return Observation(**{name: field[:, views] for name, field in vars(self).items() if field is not None})
