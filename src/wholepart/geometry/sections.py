"""Where a plane goes through a solid."""

import torch
from jaxtyping import Float
from torch import Tensor

from wholepart.geometry.meshes import Mesh
from wholepart.geometry.similarity import level_axes


def cross_section(
    mesh: Mesh, point: Float[Tensor, " 3"], normal: Float[Tensor, " 3"], spacing: float
) -> Float[Tensor, "P 3"]:
    """The points of a square lattice on a plane that lie inside a closed mesh, on the CPU and in float64."""
    point, normal = point.detach().cpu().double(), normal.detach().cpu().double()
    axes = level_axes(normal, normal.new_tensor([1, 0, 0]))
    outline = _outline(((mesh.vertices - point) @ axes)[mesh.faces])
    if not len(outline):
        return point.new_zeros(0, 3)
    low, high = outline.flatten(0, 1).aminmax(dim=0)
    xs, ys = (_centred_steps(*ends, spacing) for ends in zip(low.tolist(), high.tolist(), strict=True))

    # A point is inside if its row of the lattice crosses the outline an odd number of times before it.
    start, end = outline.unbind(1)
    row, segment = ((start[:, 1] > ys[:, None]) != (end[:, 1] > ys[:, None])).nonzero().unbind(1)
    start, end = start[segment], end[segment]
    crossing = start[:, 0].lerp(end[:, 0], (ys[row] - start[:, 1]) / (end[:, 1] - start[:, 1]))
    crossings = row.new_zeros(len(ys), len(xs)).index_add_(0, row, (crossing[:, None] < xs).long())
    row, column = (crossings % 2).nonzero().unbind(1)
    return point + torch.stack([xs[column], ys[row]], 1) @ axes[:, :2].T


def _outline(triangles: Float[Tensor, "F 3 3"]) -> Float[Tensor, "L 2 2"]:
    """The two ends of each line along which a triangle meets the plane z = 0."""
    following = triangles.roll(1, 1)
    crosses = (triangles[..., 2] > 0) != (following[..., 2] > 0)  # Two edges of a triangle do, or none.
    start, end = triangles[crosses], following[crosses]
    return start[:, :2].lerp(end[:, :2], start[:, 2:] / (start[:, 2:] - end[:, 2:])).view(-1, 2, 2)


def _centred_steps(low: float, high: float, spacing: float) -> Float[Tensor, " steps"]:
    count = max(1, round((high - low) / spacing))
    return (low + high) / 2 + spacing * (torch.arange(count, dtype=torch.float64) - (count - 1) / 2)
