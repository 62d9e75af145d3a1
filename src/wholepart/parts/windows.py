"""A spatial transformer for scale and shift. Both directions are bilinear, as two matrix products."""

from dataclasses import dataclass

import torch
from torch import Tensor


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
        x, y = _hat(at[..., None] - torch.arange(max(maps.shape[2:]), device=at.device)).unbind(1)
        return _sandwich(y[..., : maps.shape[2]], maps, x[..., : maps.shape[3]].mT)

    def paste(self, patches: Tensor, size: tuple[int, int]) -> Tensor:
        """(B, C, cells, cells) to (B, C, H, W)."""
        at = (torch.arange(max(size), device=patches.device) - self.centre[..., None]) / self.step[..., None]
        x, y = _hat(at[:, :, None] - self._offsets()[:, None]).unbind(1)
        return _sandwich(y[..., : size[0]].mT, patches, x[..., : size[1]])

    def _offsets(self) -> Tensor:
        return torch.arange(self.cells, device=self.centre.device) - (self.cells - 1) / 2


def _hat(distance: Tensor) -> Tensor:
    return (1 - distance.abs()).relu_()


def _sandwich(left: Tensor, maps: Tensor, right: Tensor) -> Tensor:
    return left[:, None] @ torch.bmm(maps.flatten(1, 2), right).unflatten(1, maps.shape[1:3])
