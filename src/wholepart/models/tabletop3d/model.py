"""tabletop3d: the wiring of its parts. docs/tabletop3d.md explains them."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import torch

from wholepart.cameras import Cameras
from wholepart.models.base import Model, Stage, Terms
from wholepart.models.rig import Rig
from wholepart.models.tabletop3d.capture import Capture, preselected
from wholepart.models.tabletop3d.config import Tabletop3DConfig
from wholepart.models.tabletop3d.framing import framed
from wholepart.models.tabletop3d.hints import Hints
from wholepart.models.tabletop3d.locating import locate
from wholepart.models.tabletop3d.losses import WEIGHTS
from wholepart.models.tabletop3d.networks import Networks
from wholepart.models.tabletop3d.reconstruction import reconstruct
from wholepart.procedural import ProceduralScene
from wholepart.scene3d.scene import Scene3D
from wholepart.views import Views


class Tabletop3D(Model):
    """Takes one capture of things on a table apart, in any world, units and lens.

    Its networks learn from the exact geometry of procedural scenes, which is supervised training on synthetic data.
    It is not generative. Inference ends in meshes and a least-squares fit, so no gradient reaches the weights from a
    scene; `stages` has the objective that trains them.
    """

    name = "tabletop3d"
    gives_3d = True
    generative = False
    learns_from_geometry = True
    reads_ignore = True
    config: Tabletop3DConfig

    def __init__(self, config: Tabletop3DConfig, rig: Rig) -> None:
        super().__init__(config, rig)
        self.networks = Networks(config.image_width, config.volume_width, config.surface_width, config.grouping_width)
        self.hints = Hints()

    @property
    def uses_depth(self) -> bool:
        return self.config.use_depth

    def adjust(self, **settings: Any) -> Self:
        """Also takes what a user knows of a capture, in its world, in place of what the model would find.

        ``support=(point, normal)`` is the plane that the objects stand on, and ``region=(low, high)`` the corners of
        a box that holds the objects of interest. None gives either back to the model.
        """
        hints = {name: settings.pop(name) for name in ("support", "region") if name in settings}
        adjusted = super().adjust(**settings)
        adjusted.hints = self.hints.changed(**hints)
        return adjusted

    def views_to_read(self, cameras: Cameras) -> list[int]:
        return preselected(cameras, self.config.max_views)

    def for_previews(self) -> Self:
        return self.adjust(support=((0, 0, 0), (0, 0, 1)), iterations=0, use_depth=True)

    def stages(self) -> list[Stage]:
        config = self.config
        return [Stage("shapes", [self.networks], self._objective, config.batch, 1, 1.0, config.lr, recipe="muon")]

    def _objective(self, scenes: Sequence[ProceduralScene], step: int, progress: float) -> Terms:
        own_rng = np.random.default_rng(int(torch.randint(2**62, ())))
        losses = self.networks.losses(scenes, np.random.default_rng(step), own_rng)
        total = torch.stack([WEIGHTS[name] * loss for name, loss in losses.items()]).sum()
        return Terms(total, notes={name: loss.detach() for name, loss in losses.items()})

    @torch.no_grad()
    def _infer(self, views: Views, *, draw: bool) -> Scene3D:
        return Scene3D.stack([self._infer_one(scene, draw=draw) for scene in views])

    def _infer_one(self, views: Views, *, draw: bool) -> Scene3D:
        chosen = self.views_to_read(views.cameras)
        capture = Capture.of(views if len(chosen) == views.num_views else views.select(chosen), self.config)
        capture, to_world, known = framed(capture, self.hints)
        capture, look = locate(self.networks, capture, known)
        iterations = 0 if draw else self.config.iterations
        return reconstruct(self.networks, capture, look, to_world, views.cameras, iterations, draw=draw)
