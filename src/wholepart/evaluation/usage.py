"""How a model uses its slots, which can be told without any masks."""

from dataclasses import dataclass

import torch
from jaxtyping import Int
from torch import Tensor

from wholepart.errors import amount
from wholepart.images import at_most
from wholepart.scene import Scene
from wholepart.sheets import evenly_spaced

DOMINANT = 0.9  # of a scene's object pixels
COLLAPSED = 0.8  # of the scenes
SIDE = 64  # of the pictures in which pixels are counted
VIEWS = 4  # of each scene


def slot_areas(scenes: Scene) -> Int[Tensor, "S K"]:
    """The pixels that each object of a batch covers, as its own cameras see it."""
    cameras = scenes.cameras
    size = cameras.size or (1, 1)
    shown = {*evenly_spaced(range(cameras.num_views), VIEWS), *cameras.valid.byte().argmax(1).tolist()}
    cameras = cameras.select(sorted(shown)).resized(*at_most(size, SIDE))
    label = (scenes.render(cameras, layers=False).label * cameras.valid[..., None, None]).flatten(1)
    return torch.stack([row.bincount(minlength=scenes.presence.shape[1] + 1)[1:] for row in label])


@dataclass
class Usage:
    counts: list[int]
    """For each scene, the objects that can be seen in it."""
    slots: int
    largest_share: float
    """Of a scene's object pixels that its largest object holds, on average."""
    collapsed: bool
    """Whether nearly every scene has one object that holds nearly all of them, or no object."""

    @staticmethod
    def of(area: Int[Tensor, "S K"]) -> "Usage":
        share = torch.where(area.any(1), area.amax(1) / area.sum(1), 1)
        collapsed = bool((share > DOMINANT).float().mean() >= COLLAPSED)
        return Usage((area > 0).sum(1).tolist(), area.shape[1], float(share.mean()), collapsed)

    def __str__(self) -> str:
        mean = sum(self.counts) / len(self.counts)
        return (
            f"slot usage in {amount(len(self.counts), 'scene')}: {mean:.1f} of {self.slots} "
            f"slots show an object ({min(self.counts)} to {max(self.counts)}); "
            f"the largest holds {self.largest_share:.0%} of the object pixels"
        )
