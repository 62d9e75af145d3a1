"""MulMON's settings. The defaults are the ``fast`` preset."""

from dataclasses import dataclass
from typing import ClassVar

from wholepart.models.slots.config import ONLY_FAST, PAPER, SMALL, SlotConfig


@dataclass(frozen=True)
class MulMONConfig(SlotConfig):
    """The settings of `MulMON` and `FastMulMON`."""

    requires: ClassVar = {**SlotConfig.requires, "slot_beta": ONLY_FAST}


PRESETS = {
    "fast": MulMONConfig(iterations=3),
    "paper": MulMONConfig(**PAPER, default_steps=300_000),
    "paper-small": MulMONConfig(**(PAPER | SMALL)),
}
