"""The four networks together, and their training objective."""

from collections.abc import Sequence

import torch
from numpy.random import Generator
from torch import Tensor, nn

from wholepart.models.tabletop3d.capture import Capture
from wholepart.models.tabletop3d.examples import GRID_SHAPES, choose, draw_example, draw_inputs
from wholepart.models.tabletop3d.grid import Grid
from wholepart.models.tabletop3d.grouping_network import GroupingNetwork
from wholepart.models.tabletop3d.image_network import ImageNetwork, ViewFeatures
from wholepart.models.tabletop3d.losses import Truth, grouping_losses, image_losses, surface_losses, volume_losses
from wholepart.models.tabletop3d.pieces import oversegment
from wholepart.models.tabletop3d.region import Placement
from wholepart.models.tabletop3d.resampling import canonical_views
from wholepart.models.tabletop3d.surface_network import SurfaceNetwork
from wholepart.models.tabletop3d.volume_network import Volume, VolumeNetwork
from wholepart.procedural import ProceduralScene

TRAINING_PIECES = 48


class Networks(nn.Module):
    def __init__(self, image_width: int, volume_width: int, surface_width: int, grouping_width: int) -> None:
        super().__init__()
        self.image = ImageNetwork(image_width)
        self.volume = VolumeNetwork(volume_width)
        self.surface = SurfaceNetwork(volume_width, surface_width)
        self.grouping = GroupingNetwork(volume_width, grouping_width)

    def look(self, capture: Capture, placement: Placement) -> tuple[ViewFeatures, Volume]:
        """Runs the image and volume networks on a normalised capture."""
        features = self.image(canonical_views(capture.transformed(placement.to_grid), placement.outline))
        return features, self.volume([features], placement.grid)[0]

    def losses(self, scenes: Sequence[ProceduralScene], shared_rng: Generator, rng: Generator) -> dict[str, Tensor]:
        """Each loss, as a mean over one example from each scene.

        `shared_rng` is the same on all processes. It draws what decides a step's cost, so that none waits for another.
        """
        device = self.surface.head.weight.device
        grid = Grid(choose(shared_rng, GRID_SHAPES))
        examples = [draw_example(scene, grid, *draw_inputs(shared_rng), rng, device) for scene in scenes]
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
