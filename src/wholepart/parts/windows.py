"""A spatial transformer for scale and shift. Both directions are bilinear."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import grid_sample


@dataclass
class Window:
    """A square grid of cells laid over an image, with zeros outside both."""

    centre: Tensor
    """(B, 2): x and y in pixels, the first pixel being at 0."""
    step: Tensor
    """(B, 2): pixels from one cell to the next."""
    cells: int

    @staticmethod
    def of_pose(pose: Tensor, size: tuple[int, int], cells: int) -> "Window":
        """As in AIR and GMIOO: a shift before tanh and a scale before a sigmoid, (B, 4), on a corner-aligned grid."""
        span = pose.new_tensor([size[1] - 1, size[0] - 1])
        return Window((pose[:, :2].tanh() + 1) * span / 2, pose[:, 2:].sigmoid() * span / (cells - 1), cells)

    def detach(self) -> "Window":
        return Window(self.centre.detach(), self.step.detach(), self.cells)

    def crop(self, maps: Tensor) -> Tensor:
        """(B, C, H, W) to (B, C, cells, cells)."""
        at = torch.addcmul(self.centre[..., None], self.step[..., None], self._offsets())
        x, y = ((2 * at + 1) / at.new_tensor([[maps.shape[3]], [maps.shape[2]]]) - 1).unbind(1)
        return grid_sample(
            maps, torch.stack(torch.broadcast_tensors(x[:, None], y[:, :, None]), -1), align_corners=False
        )

    def paste(self, patches: Tensor, size: tuple[int, int]) -> Tensor:
        """(B, C, cells, cells) to (B, C, H, W), as two matrix products, whose gradient is cheap.

        Patches of one cell fill the window.
        """
        at = (torch.arange(max(size), device=patches.device) - self.centre[..., None]) / self.step[..., None]
        x, y = (1 - (at[:, :, None] - self._offsets()[:, None]).abs()).relu_().unbind(1)
        if patches.shape[2:] == (1, 1):
            x, y = x.sum(1, keepdim=True), y.sum(1, keepdim=True)
        across = torch.bmm(patches.flatten(1, 2), x[..., : size[1]]).unflatten(1, patches.shape[1:3])
        return y[:, None, :, : size[0]].mT @ across

    def _offsets(self) -> Tensor:
        return torch.arange(self.cells, device=self.centre.device) - (self.cells - 1) / 2
