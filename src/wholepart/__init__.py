"""Learn, without labels, to take scenes apart into objects.

The public names are imported on first use, so that ``wholepart --help`` does not wait for PyTorch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from wholepart.errors import CollapseWarning, DataWarning, InputError, MisfitError, MisfitWarning, SlotsFullWarning
from wholepart.version import __version__

if TYPE_CHECKING:
    from wholepart.cameras import Cameras
    from wholepart.data.readers.rgbd import read_rgbd
    from wholepart.data.sources import read
    from wholepart.evaluation.frechet import frechet_distance
    from wholepart.evaluation.predict import predict
    from wholepart.evaluation.report import evaluate
    from wholepart.evaluation.scoring import score
    from wholepart.exporters.folder import export
    from wholepart.models.base import Model
    from wholepart.runs.weights import load
    from wholepart.scene import Rendering, Scene
    from wholepart.scene3d.scene import Scene3D, load_scene
    from wholepart.training.calibration import calibrate
    from wholepart.training.job import train
    from wholepart.views import Views

_HOMES = {
    "Cameras": "cameras",
    "Model": "models.base",
    "Rendering": "scene",
    "Scene": "scene",
    "Scene3D": "scene3d.scene",
    "Views": "views",
    "calibrate": "training.calibration",
    "evaluate": "evaluation.report",
    "export": "exporters.folder",
    "frechet_distance": "evaluation.frechet",
    "load": "runs.weights",
    "load_scene": "scene3d.scene",
    "predict": "evaluation.predict",
    "read": "data.sources",
    "read_rgbd": "data.readers.rgbd",
    "score": "evaluation.scoring",
    "train": "training.job",
}

__all__ = [
    "Cameras",
    "CollapseWarning",
    "DataWarning",
    "InputError",
    "MisfitError",
    "MisfitWarning",
    "Model",
    "Rendering",
    "Scene",
    "Scene3D",
    "SlotsFullWarning",
    "Views",
    "__version__",
    "calibrate",
    "evaluate",
    "export",
    "frechet_distance",
    "load",
    "load_scene",
    "predict",
    "read",
    "read_rgbd",
    "score",
    "train",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'wholepart' has no attribute {name!r}")
    return getattr(import_module(f"wholepart.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
