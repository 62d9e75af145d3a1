"""The models, by name. Importing this package does not import PyTorch; a model's class is imported on demand."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from importlib import import_module
from typing import TYPE_CHECKING

from wholepart.errors import InputError
from wholepart.models.air.config import PRESETS as AIR
from wholepart.models.config import Config
from wholepart.models.gmioo.config import PRESETS as GMIOO
from wholepart.models.mulmon.config import PRESETS as MULMON
from wholepart.models.nem.config import PRESETS as NEM
from wholepart.models.tabletop3d.config import PRESETS as TABLETOP3D
from wholepart.models.welis.config import PRESETS as WELIS
from wholepart.models.welis3d.config import PRESETS as WELIS3D

if TYPE_CHECKING:
    from wholepart.models.base import Model


@dataclass(frozen=True)
class Family:
    """A model's presets, of which ``fast`` is the default, and where its class lives."""

    presets: Mapping[str, Config]
    module: str
    class_name: str
    variants: Mapping[str, tuple[str, str]] = field(default_factory=dict)
    """The module and the name of another class, for some values of the config's `networks`."""

    def preset(self, name: str) -> Config:
        if name not in self.presets:
            raise InputError(f"there is no preset {name!r}; choose from {', '.join(self.presets)}")
        return self.presets[name]

    def model_class(self, config: Config | None = None) -> "type[Model]":
        """The class that `config` asks for, or else the default one."""
        module, name = self.variants.get(getattr(config, "networks", ""), (self.module, self.class_name))
        return getattr(import_module(module), name)


def _paper(package: str, class_name: str) -> dict[str, tuple[str, str]]:
    return {"paper": (f"wholepart.models.{package}.paper", class_name)}


MODELS = {
    "tabletop3d": Family(TABLETOP3D, "wholepart.models.tabletop3d.model", "Tabletop3D"),
    "welis3d": Family(WELIS3D, "wholepart.models.welis3d.model", "WeLIS3D"),
    "welis": Family(WELIS, "wholepart.models.welis.fast", "FastWeLIS", _paper("welis", "WeLIS")),
    "gmioo": Family(GMIOO, "wholepart.models.gmioo.fast.model", "FastGMIOO", _paper("gmioo", "GMIOO")),
    "mulmon": Family(MULMON, "wholepart.models.mulmon.fast", "FastMulMON", _paper("mulmon", "MulMON")),
    "air": Family(AIR, "wholepart.models.air.fast", "FastAIR", _paper("air", "AIR")),
    "nem": Family(NEM, "wholepart.models.nem.fast", "FastNEM", _paper("nem", "NEM")),
}


def family(name: str) -> Family:
    if name not in MODELS:
        raise InputError(f"there is no model {name!r} in this version of wholepart; choose from {', '.join(MODELS)}")
    return MODELS[name]
