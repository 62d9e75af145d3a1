"""MulMON's settings. The defaults are the ``fast`` preset."""

from dataclasses import dataclass

from wholepart.errors import InputError
from wholepart.models.slots.config import PAPER, SlotConfig


@dataclass(frozen=True)
class MulMONConfig(SlotConfig):
    def __post_init__(self) -> None:
        super().__post_init__()
        if self.networks == "fast" and not 0 < self.pixels <= 1024:
            raise InputError("the fast networks compare all pairs of sampled pixels; set pixels from 1 to 1024")


PRESETS = {
    "fast": MulMONConfig(iterations=3),
    "paper": MulMONConfig(**PAPER, default_steps=300_000),
}
