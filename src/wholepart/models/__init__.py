"""The models, by name. Importing this package does not import PyTorch; a model's class is imported on demand."""

from collections.abc import Mapping
from dataclasses import dataclass
from importlib import import_module
from typing import TYPE_CHECKING

from wholepart.errors import InputError
from wholepart.models.config import Config
from wholepart.models.welis import config as welis
from wholepart.models.welis3d import config as welis3d

if TYPE_CHECKING:
    from wholepart.models.base import Model


@dataclass(frozen=True)
class Family:
    """A model's presets, of which ``fast`` is the default, and where its class lives."""

    presets: Mapping[str, Config]
    module: str
    class_name: str

    def preset(self, name: str) -> Config:
        if name not in self.presets:
            raise InputError(f"there is no preset {name!r}; choose from {', '.join(self.presets)}")
        return self.presets[name]

    def model_class(self) -> "type[Model]":
        return getattr(import_module(self.module), self.class_name)


MODELS = {
    "welis3d": Family(welis3d.PRESETS, "wholepart.models.welis3d.model", "WeLIS3D"),
    "welis": Family(welis.PRESETS, "wholepart.models.welis.model", "WeLIS"),
}


def family(name: str) -> Family:
    if name not in MODELS:
        raise InputError(f"there is no model {name!r} in this version of wholepart; choose from {', '.join(MODELS)}")
    return MODELS[name]
