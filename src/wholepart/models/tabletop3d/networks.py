"""The four networks together, and their training objective."""

from collections.abc import Sequence

import torch
from numpy.random import Generator
from torch import Tensor, nn

from wholepart.models.tabletop3d.examples import draw_example
from wholepart.models.tabletop3d.grid import Grid
from wholepart.models.tabletop3d.grouping_network import GroupingNetwork
from wholepart.models.tabletop3d.image_network import ImageNetwork
from wholepart.models.tabletop3d.losses import Truth, grouping_losses, image_losses, surface_losses, volume_losses
from wholepart.models.tabletop3d.pieces import oversegment
from wholepart.models.tabletop3d.surface_network import SurfaceNetwork
from wholepart.models.tabletop3d.volume_network import VolumeNetwork
from wholepart.procedural import ProceduralScene

TRAINING_PIECES = 48


class Networks(nn.Module):
    def __init__(self, image_width: int, volume_width: int, surface_width: int, grouping_width: int) -> None:
        super().__init__()
        self.image = ImageNetwork(image_width)
        self.volume = VolumeNetwork(volume_width)
        self.surface = SurfaceNetwork(volume_width, surface_width)
        self.grouping = GroupingNetwork(volume_width, grouping_width)

    def losses(self, scenes: Sequence[ProceduralScene], grid: Grid, rng: Generator) -> dict[str, Tensor]:
        """Each loss, as a mean over one example from each scene."""
        device = self.surface.head.weight.device
        examples = [draw_example(scene, grid, rng, device) for scene in scenes]
        features = [self.image(example.views) for example in examples]
        rows = []
        for example, seen, volume in zip(examples, features, self.volume(features, grid), strict=True):
            truth = Truth(example, grid)
            field = self.surface(seen, volume, truth.query_points(volume))
            pieces = oversegment(volume, TRAINING_PIECES)
            rows.append(
                image_losses(seen, example)
                | volume_losses(volume, truth)
                | surface_losses(field, truth)
                | grouping_losses(pieces, self.grouping(volume, pieces), truth)
            )
        return {name: torch.stack([row[name] for row in rows]).mean() for name in rows[0]}
