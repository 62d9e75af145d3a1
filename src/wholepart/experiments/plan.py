"""The runs that WeLIS's experiments share. Each is trained once, and each of its scores is computed once."""

import hashlib
import json
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import Any

from wholepart.data.scene_set import SceneSet
from wholepart.data.sources import read_splits
from wholepart.errors import InputError
from wholepart.evaluation.frechet import Network
from wholepart.files import ResultFile, replacing
from wholepart.models import MODELS
from wholepart.models.base import Model
from wholepart.runs.record import RECORD, Record, find_run
from wholepart.runs.weights import WEIGHTS, best_device, load
from wholepart.training.job import train
from wholepart.training.schedule import Budget
from wholepart.version import __version__

SETS = ("clevr-mv", "clevr-aug", "jaco")
THREE = ("welis", "mulmon", "welis3d")
VARIANTS: dict[str, dict[str, Any]] = {
    "welis": {},
    "mulmon": {},
    "welis3d": {},
    "welis-no-flow": {"flows": 0},
    "welis-mean": {"experts": "mean"},
    "welis-fixed-beta": {"geco": False},
    "welis-joint": {"prior_training": "joint"},
    "welis-joint-first": {"prior_training": "both"},
    "welis-mlp": {"prior": "mlp"},
    "welis-joint-mlp": {"prior": "joint-mlp"},
}


@dataclass(frozen=True)
class Plan:
    """What the user asked for. Where `sets`, `models` or `seeds` is empty, each experiment has its own."""

    out: Path
    budget: Budget
    preset: str = "fast"
    sets: Sequence[str] = ()
    models: Sequence[str] = ()
    """Names in `VARIANTS`, or trained runs, which are taken as they are."""
    seeds: Sequence[int] = ()
    scenes: int = 200
    network: Network = "dinov2"
    quiet: bool = False
    _opened: dict[str, tuple[SceneSet, SceneSet]] = field(default_factory=dict)
    _digests: dict[tuple[str, int, int], str] = field(default_factory=dict)
    _runs: dict[tuple[str, str, int], "Run"] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for model in self.models:
            if model.lower() not in VARIANTS:
                try:
                    find_run(model)
                except InputError as error:
                    raise InputError(f"{error}, or one of {', '.join(VARIANTS)}") from error

    def grid(
        self, models: Sequence[str] = THREE, sets: Sequence[str] = SETS, seeds: Sequence[int] = (0,)
    ) -> list[list["Run"]]:
        """For each set and model, its runs: one for each seed."""
        return [
            [
                self._runs.setdefault((model, data, seed), Run(self, model, data, seed))
                for seed in (self.seeds or seeds)[: None if model.lower() in VARIANTS else 1]
            ]
            for data in self.sets or sets
            for model in self.models or models
        ]

    def splits(self, data: str) -> tuple[SceneSet, SceneSet]:
        if data not in self._opened:
            self._opened[data] = read_splits(data)
        return self._opened[data]

    def digest(self, data: str, split: int, count: int) -> str:
        """SHA-256 of every field of the first `count` scenes, in one of the two `splits`."""
        if (data, split, count) not in self._digests:
            scenes = self.splits(data)[split]
            first = scenes.subset(range(min(count, len(scenes))))
            digest = hashlib.sha256()
            for rows, views in product(first.batches(), first.view_batches()):
                for name, array in sorted(first.arrays(rows, None, views).items()):
                    digest.update(f"{name}{array.shape}".encode() + array.tobytes())
            self._digests[data, split, count] = digest.hexdigest()
        return self._digests[data, split, count]

    def output(self, name: str) -> ResultFile:
        read = (path for splits in self._opened.values() for scenes in splits for path in scenes.source_paths())
        return output(self.out / name, read)

    @property
    def method(self) -> str:
        length = f"{self.budget.minutes:g} minutes" if self.budget.minutes else f"{self.budget.steps} steps"
        return f"The {self.preset} preset, {length} for each run trained here; up to {self.scenes} test scenes."


@dataclass(frozen=True, eq=False)
class Run:
    plan: Plan
    name: str
    data: str
    seed: int

    @property
    def training(self) -> SceneSet:
        return self.plan.splits(self.data)[0]

    @property
    def test(self) -> SceneSet:
        test = self.plan.splits(self.data)[1]
        return test.subset(range(min(len(test), self.plan.scenes)))

    @property
    def title(self) -> str:
        """Safe as a file's name."""
        return f"{slug(self.name)}_{slug(self.data)}_{self.seed}"

    @cached_property
    def folder(self) -> Path:
        """Trains the run, or the rest of it, if need be."""
        plan = self.plan
        variant = self.name.lower()
        if variant not in VARIANTS:
            return find_run(self.name)
        folder = plan.out / "runs" / self.title
        model = variant.split("-")[0]
        budget = plan.budget.totals
        if (folder / RECORD).is_file() and (earlier := Record.read(folder).budget) != budget:
            raise InputError(f"{folder} had the budget {earlier}, not {budget}; repeat it, or choose another --out")
        if not plan.quiet and not ((folder / RECORD).is_file() and Record.read(folder).finished):
            print(f"training {folder}", flush=True)
        preset = "fast" if MODELS[model].presets.keys() == {"fast"} else plan.preset
        job: dict[str, Any] = budget | VARIANTS[variant] | {"preset": preset, "seed": self.seed, "quiet": plan.quiet}
        train(model, self.training, folder, resume=True, **job)
        return folder

    @cached_property
    def model(self) -> Model:
        model = load(self.folder, best_device())
        if model.single_view:
            raise InputError(f"{self.name} takes single images, but these experiments need a model of several views")
        return model

    def measured(
        self, name: str, measure: Callable[["Run"], dict[str, float]], training_scenes: int = 0
    ) -> dict[str, float]:
        """What `measure` gives. It is kept for as long as the weights and all that is scored stay the same.

        That is the test scenes with their labels, and as many `training_scenes` as `measure` looks at.
        """
        path = self.plan.out / "scores" / f"{self.title}_{name}.json"
        weights = hashlib.sha256((self.folder / WEIGHTS).read_bytes()).hexdigest()
        data = self.plan.digest(self.data, 0, training_scenes), self.plan.digest(self.data, 1, self.plan.scenes)
        key = " ".join([__version__, weights, *data])
        if path.is_file() and (kept := json.loads(path.read_bytes()))["key"] == key:
            return kept["scores"]
        scores = measure(self)
        with replacing(path) as target:
            target.write_text(json.dumps({"key": key, "scores": scores}))
        return scores

    def observed(self, count: int) -> list[int]:
        """That many views, evenly spaced, but leaving one unobserved."""
        views = self.test.num_views
        count = max(1, min(count, views - 1))
        return [i * views // count for i in range(count)]


def output(path: Path, inputs: Iterable[Path] = ()) -> ResultFile:
    """A table or a figure. The same command resumes, so it replaces its own without being forced to."""
    return ResultFile(path, "reproduce", force=True, inputs=inputs)


def write_markdown(target: ResultFile, text: str) -> None:
    with target.replacing() as partial:
        partial.write_text(f"<!-- {target.signature} Its next run replaces this file. -->\n{text}", "utf-8")


def slug(text: str) -> str:
    """A name as it is; of a path, its last part and a little hash."""
    if re.fullmatch(r"[a-z0-9-]+", text.lower()):
        return text.lower()
    return re.sub(r"\W+", "-", Path(text).stem) + "-" + hashlib.sha256(text.encode()).hexdigest()[:6]
