"""How a model uses its slots, which can be told without any masks."""

from dataclasses import dataclass

import torch

from wholepart.images import fit_inside
from wholepart.scene import Scene

DOMINANT = 0.9  # of a scene's object pixels
COLLAPSED = 0.8  # of the scenes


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
    def of(scenes: Scene) -> "Usage":
        """Of a batch, as its own cameras see it."""
        size = scenes.cameras.size or (1, 1)
        label = scenes.render(scenes.cameras.resized(*fit_inside(size, min(64, max(size))))).label
        label = (label * scenes.cameras.valid[..., None, None]).flatten(1)
        slots = scenes.presence.shape[1]
        area = torch.stack([row.bincount(minlength=slots + 1)[1:] for row in label])
        share = torch.where(area.any(1), area.amax(1) / area.sum(1), 1)
        collapsed = bool((share > DOMINANT).float().mean() >= COLLAPSED)
        return Usage((area > 0).sum(1).tolist(), slots, float(share.mean()), collapsed)

    def __str__(self) -> str:
        mean = sum(self.counts) / len(self.counts)
        return (
            f"slot usage in {len(self.counts)} training scenes: {mean:.1f} of {self.slots} "
            f"slots show an object ({min(self.counts)} to {max(self.counts)}); "
            f"the largest holds {self.largest_share:.0%} of the object pixels"
        )
