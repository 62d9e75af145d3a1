"""How well photos agree on a plane: the local correlation of their fine detail, once they are rectified onto it."""

import torch
from jaxtyping import Bool, Float
from torch import Tensor
from torch.nn.functional import interpolate

from wholepart.geometry.pinholes import Pinholes
from wholepart.images import blurred

DETAIL_WIDTH = 1.5  # cells, of the blur that tells detail from shading
FAINTEST_DETAIL = 3e-5  # a variance of the log of brightness. Below it lies noise, which is not amplified.
CHUNK_SAMPLES = 1 << 17


class Agreement:
    def __init__(
        self, cameras: Pinholes, image: Float[Tensor, "V 3 H W"], usable: Bool[Tensor, "V H W"] | None = None
    ) -> None:
        self.cameras = cameras
        self.brightness = (image.mean(1, keepdim=True) + 0.05).log()
        self.usable = usable
        self.pyramid: dict[float, Tensor] = {}

    def scores(
        self, centres: Float[Tensor, "N 3"], spans: Float[Tensor, "N 2 3"], side: int, cell_pixels: float
    ) -> Float[Tensor, " N"]:
        """The mean correlation between pairs of views, on each of N square patches of `side` cells.

        A patch reaches from its centre as far as its two `spans`. `cell_pixels` is how wide a cell is in the photos.
        """
        return self.local_scores(centres, spans, side, cell_pixels, 1)[:, 0]

    def local_scores(
        self, centres: Float[Tensor, "N 3"], spans: Float[Tensor, "N 2 3"], side: int, cell_pixels: float, blocks: int
    ) -> Float[Tensor, "N B"]:
        """What each of `blocks` by `blocks` parts of a patch adds to its score."""
        views = len(self.cameras)
        chunk = max(1, CHUNK_SAMPLES // (views * side * side))
        scores = []
        for some_centres, some_spans in zip(centres.split(chunk), spans.split(chunk), strict=True):
            detail, seen = self._detail(some_centres, some_spans, side, cell_pixels)
            products = _sum_over_pairs(detail).view(-1, blocks, side // blocks, blocks, side // blocks).sum((2, 4))
            pairs = _sum_over_pairs(seen).sum((1, 2))
            scores.append(products.flatten(1) / (pairs + 0.05 * views * (views - 1) * side * side)[:, None])
        return torch.cat(scores)

    def _detail(
        self, centres: Float[Tensor, "N 3"], spans: Float[Tensor, "N 2 3"], side: int, cell_pixels: float
    ) -> tuple[Float[Tensor, "V N side side"], Float[Tensor, "V N side side"]]:
        """Each view's detail on the patches, of about unit variance where it has any; and 1 where it sees them."""
        line = torch.linspace(-1, 1, side, device=centres.device)
        points = centres[:, None] + torch.cartesian_prod(line, line) @ spans
        projection = self.cameras.project(points.flatten(0, 1))
        sampled = projection.sample(self._level(cell_pixels)).unflatten(2, (-1, side, side))
        seen = (projection.in_view.view_as(sampled[:, 0]) & (sampled[:, 1:] > 0.99).all(1)).float()
        rectified = sampled[:, 0]
        if self.usable is None:
            detail = rectified - blurred(rectified, DETAIL_WIDTH)
        else:  # What is masked out must not leak into the detail round it.
            total, area = blurred(torch.stack([rectified * seen, seen]), DETAIL_WIDTH)
            detail = (rectified - total / (area + 1e-6)) * seen
        return detail * (blurred(detail.square(), DETAIL_WIDTH) + FAINTEST_DETAIL).rsqrt() * seen, seen

    def _level(self, cell_pixels: float) -> Float[Tensor, "V C h w"]:
        """The log of brightness, smoothed to a cell's width; then which pixels are usable, if some are not."""
        if cell_pixels not in self.pyramid:
            maps = self.brightness
            if self.usable is not None:
                maps = torch.cat([maps, self.usable[:, None].float()], 1)
            size = [max(2, round(side / max(1, 0.6 * cell_pixels))) for side in self.cameras.size]
            self.pyramid[cell_pixels] = interpolate(maps, size, mode="bilinear", antialias=True)
        return self.pyramid[cell_pixels]


def _sum_over_pairs(values: Float[Tensor, "V N S S"]) -> Float[Tensor, "N S S"]:
    """Of the products of two views' values: the square of the sum, less the sum of the squares."""
    return values.sum(0).square() - values.square().sum(0)
