"""``run.json``: what a run is, and how far it has come. Reading one does not import PyTorch."""

import json
from dataclasses import asdict, dataclass, field, fields
from os import PathLike
from pathlib import Path
from typing import Any, get_origin

from wholepart.errors import InputError
from wholepart.files import expanded, replacing
from wholepart.models import family
from wholepart.models.config import Config
from wholepart.runs import migrations
from wholepart.version import __version__

RECORD = "run.json"
REPLACEMENT = "replacement.partial"  # The subfolder in which a run is trained that is to replace its folder's own.
BUNDLED = Path(__file__).parents[1] / "weights"


@dataclass
class Record:
    model: str
    preset: str
    config: Config
    rig: dict[str, Any]
    data: dict[str, Any]
    """The training data's `name`, `scenes` and `hash`; since format 2, `sample_hash`, `held_out` and `fingerprints`."""
    seed: int
    budget: dict[str, float]
    """Either `minutes` or `steps`."""
    init: str | None = None
    processes: int = 1
    device: str = "cpu"
    steps: int = 0
    seconds: float = 0.0
    finished: bool = False
    version: str = __version__
    calibration: dict[str, Any] = field(default_factory=dict)
    """The fields of its `Calibration`. It is empty until the run has finished, and for one of version 0.1.0."""

    def __post_init__(self) -> None:
        for entry in fields(self):
            kind: Any = dict if get_origin(entry.type) is dict else int | float if entry.type is float else entry.type
            if not isinstance(getattr(self, entry.name), kind):
                raise TypeError(f"{entry.name} cannot be {getattr(self, entry.name)!r:.40}")
        if not self.data.keys() >= {"name", "scenes", "hash"} or not 0 <= self.seed < 2**63:
            raise ValueError("its data or its seed is not valid")
        if self.data.get("held_out", 0) not in range(max(1, self.data["scenes"])):
            raise ValueError("its number of held-out scenes is not valid")
        if not isinstance(self.data.get("fingerprints", ""), str):
            raise ValueError("its fingerprints are not valid")
        if self.budget.keys() - {"minutes", "steps"} or not all(amount > 0 for amount in self.budget.values()):
            raise ValueError("its budget is not valid")

    @staticmethod
    def read(folder: Path) -> "Record":
        path = folder / RECORD
        try:
            values = json.loads(path.read_bytes())
            version = values["format"]
            if version in range(1, migrations.FORMAT + 1):
                settings = migrations.migrated_settings(values["model"], values["config"], int(version))
                values["config"] = family(values["model"]).preset(values["preset"]).restored(settings)
                values.setdefault("calibration", {})
                return Record(**{entry.name: values[entry.name] for entry in fields(Record)})
        except InputError as error:
            raise InputError(f"{path}: {error}") from error
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
            raise InputError(f"{path} is damaged ({type(error).__name__}: {error}); restore it from a copy") from error
        raise InputError(
            f"{path} has format {version!r}, but this wholepart reads formats up to {migrations.FORMAT}; "
            "if a newer wholepart wrote it, upgrade"
        )

    def write(self, folder: Path) -> None:
        _write(folder, {"format": migrations.FORMAT, **asdict(self)})


def add_calibration(folder: Path, calibration: dict[str, Any]) -> None:
    """Everything else stays as it is, the format too, so that the version that wrote the run still opens it."""
    _write(folder, json.loads((folder / RECORD).read_bytes()) | {"calibration": calibration})


def _write(folder: Path, values: dict[str, Any]) -> None:
    lines = (f" {json.dumps(name)}: {json.dumps(value)}" for name, value in values.items())
    with replacing(folder / RECORD) as target:
        target.write_text("{\n" + ",\n".join(lines) + "\n}\n", "utf-8")


def find_run(run: str | PathLike[str]) -> Path:
    """The folder of a run, or of the bundled weights with that name. A run folder wins."""
    folder = expanded(run)
    bundled = sorted(path.parent.name for path in BUNDLED.glob(f"*/{RECORD}"))
    if (folder / RECORD).is_file():
        return folder
    if str(run).lower() in bundled:
        return BUNDLED / str(run).lower()
    cause = f"is not a run folder: it has no {RECORD}" if folder.exists() else "was not found"
    raise InputError(f"{run} {cause}; give a folder that 'train' wrote, or bundled weights ({', '.join(bundled)})")


def resumed_folder(out: Path) -> Path | None:
    """Where the run that was last begun for `out` is, if there is one."""
    return next((folder for folder in (out / REPLACEMENT, out) if (folder / RECORD).is_file()), None)


def starting_point(
    model: str, preset: str | None, out: Path, *, resume: bool, init: str | PathLike[str] | None
) -> tuple[str, Config]:
    """The preset and config that a job's own settings change: those of the run it continues, else the preset's."""
    chosen = family(model).preset(preset or "fast")
    source = resumed_folder(out) if resume else None
    if source is None and init is not None:
        source = find_run(init)
    if source is None:
        return preset or "fast", chosen
    record = Record.read(source)
    if record.model != model:
        raise InputError(f"{source} is a run of {record.model}, not of {model}")
    if preset not in (None, record.preset):
        raise InputError(f"{source} has the preset {record.preset}, not {preset}; leave the preset out to keep it")
    return record.preset, record.config
