"""What the commands share: parsing, and the look of their results."""

import json
import re
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any

import tyro

from wholepart.errors import InputError
from wholepart.memory import keep_freed_memory

if TYPE_CHECKING:
    from wholepart.data.scene_set import SceneSet
    from wholepart.evaluation.report import Report
    from wholepart.models.base import Model


Run = Annotated[str, tyro.conf.arg(metavar="RUN", help="A run folder, or bundled weights such as welis-clevr-mv.")]
Data = Annotated[
    str, tyro.conf.arg(metavar="DATA", help="A file or folder of data, or a named set such as clevr-mv:test.")
]
Observe = Annotated[str | None, tyro.conf.arg(metavar="0,3,6", help="The views that the model sees. By default all.")]
Force = Annotated[bool, tyro.conf.arg(help="Replace the output, if this command wrote it earlier.")]
AsJson = Annotated[bool, tyro.conf.arg(help="Print one JSON object.")]
PerScene = Annotated[bool, tyro.conf.arg(help="Also print each scene's scores.")]
Slots = Annotated[int | None, tyro.conf.arg(metavar="N", help="Room for more objects than in training.")]
Iterations = Annotated[
    int | None, tyro.conf.arg(metavar="N", help="Iterations of inference. By default as in training.")
]
NoDepth = Annotated[bool, tyro.conf.arg(help="Use the photos alone, even where the data has depth (tabletop3d).")]
Support = Annotated[
    str | None,
    tyro.conf.arg(metavar="X,Y,Z,NX,NY,NZ", help="A point of the table and its normal, if known (tabletop3d)."),
]
Region = Annotated[
    str | None,
    tyro.conf.arg(metavar="X,Y,Z,X,Y,Z", help="The lowest and highest corner of a box round the objects (tabletop3d)."),
]
Size = Annotated[
    str | None,
    tyro.conf.arg(metavar="128x96", help="Crop the images about their middle and scale them to WIDTHxHEIGHT."),
]
First = Annotated[int | None, tyro.conf.arg(metavar="N", help="Take only the first N scenes. By default all.")]
SCENE_SUFFIXES = (".h5", ".hdf5")


def parse[T](function: Callable[..., T], command: str, words: list[str]) -> T:
    """Calls `function` with the arguments in `words`."""
    return tyro.cli(function, prog=f"wholepart {command}", args=words, config=(tyro.conf.FlagCreatePairsOff,))


def load_model(
    run: str, *, no_depth: bool = False, support: str | None = None, region: str | None = None, **settings: Any
) -> "Model":
    """The model on a GPU if there is one, with those of the settings that were given."""
    from wholepart.runs.weights import best_device, load

    keep_freed_memory()
    model = load(run, best_device())
    settings |= {"support": number_list(support, float), "region": number_list(region, float)}
    if no_depth and model.uses_depth:
        settings["use_depth"] = False
    return model.adjust(**{name: value for name, value in settings.items() if value is not None})


def read_data(data: str, size: str | None, first: int | None = None) -> "SceneSet":
    from wholepart.data.sources import read

    if first is not None and first < 1:
        raise InputError(f"--first must be at least 1, not {first}")
    scenes = read(data) if size is None else read(data).resized(*height_and_width(size))
    return scenes if first is None else scenes.subset(range(len(scenes))[:first])


def height_and_width(size: str) -> tuple[int, int]:
    if not (match := re.fullmatch(r"(\d+)(?:\s*[x,]\s*(\d+))?", size.strip().lower())):
        raise InputError(f"cannot read {size!r} as a size; give the width and the height, as in 128x96")
    return int(match[2] or match[1]), int(match[1])


def number_list(text: str | None, kind: type = int) -> list[Any] | None:
    if text is None:
        return None
    try:
        return [kind(word) for word in text.replace(",", " ").split()]
    except ValueError as error:
        raise InputError(f"cannot read {text!r} as numbers; list them as in 0,3,6") from error


def word_list(text: str | None) -> list[str] | None:
    return None if text is None else text.lower().replace(",", " ").split()


def print_report(report: "Report", *, as_json: bool, per_scene: bool) -> None:
    if as_json:
        errors = {f"{name}_se": error for name, error in report.standard_errors.items()}
        table = {"count_table": report.count_table} if report.counts else {}
        scored = {"views": report.views, "observed": report.observed, "on_training_data": report.on_training_data}
        scored |= {"misfits": report.misfits, "slots_full": report.slots_full}
        print(
            json.dumps(report.means | errors | table | scored | ({"per_scene": report.per_scene} if per_scene else {}))
        )
        return
    print(report)
    for scene, scores in enumerate(report.per_scene if per_scene else []):
        print(f"scene {scene}:", ", ".join(f"{name} {value:.4f}" for name, value in scores.items()))
