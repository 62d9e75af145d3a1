"""A spatial transformer (Jaderberg et al., 2015) for scale and shift. Both directions are bilinear."""

from dataclasses import dataclass

import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn.functional import grid_sample


@dataclass
class AttentionWindow:
    """A square grid of cells laid over an image, with zeros outside both. What it crops is a *glimpse*."""

    centre: Float[Tensor, "B 2"]
    """x and y in pixels, the first pixel being at 0."""
    step: Float[Tensor, "B 2"]
    """Pixels from one cell to the next."""
    cells: int

    @staticmethod
    def of_pose(pose: Float[Tensor, "B 4"], size: tuple[int, int], cells: int) -> "AttentionWindow":
        """As in AIR and GMIOO: a shift before tanh and a scale before a sigmoid, on a corner-aligned grid."""
        span = _pair(size[1] - 1, size[0] - 1, like=pose)
        return AttentionWindow((pose[:, :2].tanh() + 1) * span / 2, pose[:, 2:].sigmoid() * span / (cells - 1), cells)

    def detach(self) -> "AttentionWindow":
        return AttentionWindow(self.centre.detach(), self.step.detach(), self.cells)

    def crop(self, maps: Float[Tensor, "B C H W"]) -> Float[Tensor, "B C cells cells"]:
        in_pixels = torch.addcmul(self.centre[..., None], self.step[..., None], self._offsets())  # (B, 2, cells)
        u, v = ((2 * in_pixels + 1) / _pair(maps.shape[3], maps.shape[2], like=in_pixels)[:, None] - 1).unbind(1)
        uv = torch.stack(torch.broadcast_tensors(u[:, None], v[:, :, None]), -1)
        return grid_sample(maps, uv, align_corners=False)

    def paste(self, glimpses: Float[Tensor, "B C cells cells"], size: tuple[int, int]) -> Float[Tensor, "B C H W"]:
        """As two matrix products, whose gradient is cheap. A glimpse of one cell fills the window."""
        in_cells = (torch.arange(max(size), device=glimpses.device) - self.centre[..., None]) / self.step[..., None]
        # The bilinear weight of each cell at each column, and at each row: (B, cells, pixels).
        columns, rows = (1 - (in_cells[:, :, None] - self._offsets()[:, None]).abs()).relu_().unbind(1)
        if glimpses.shape[2:] == (1, 1):
            columns = columns.sum(1, keepdim=True)
            rows = rows.sum(1, keepdim=True)
        widened = torch.bmm(glimpses.flatten(1, 2), columns[..., : size[1]]).unflatten(1, glimpses.shape[1:3])
        return rows[:, None, :, : size[0]].mT @ widened

    def _offsets(self) -> Float[Tensor, " cells"]:
        return torch.arange(self.cells, device=self.centre.device) - (self.cells - 1) / 2


def _pair(x: int, y: int, *, like: Tensor) -> Float[Tensor, " 2"]:
    """Made on the device, since a GPU would wait for a copy from Python, and could not record it."""
    return torch.linspace(x, y, 2, dtype=like.dtype, device=like.device)
