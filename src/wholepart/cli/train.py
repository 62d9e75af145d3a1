"""``wholepart train``. The flags after its own are the fields of the model's config."""

import os
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated

import tyro

from wholepart import cli
from wholepart.cli.common import Data
from wholepart.files import expanded
from wholepart.models import MODELS
from wholepart.models.config import Config
from wholepart.runs.record import Record, starting_point

HELP = {"-h", "--help"}


@dataclass
class Job:
    """Train a model on unlabelled views. 'wholepart train MODEL --help' lists the model's own settings."""

    model: Annotated[tyro.conf.Positional[str], tyro.conf.arg(metavar="MODEL", help=f"One of: {', '.join(MODELS)}.")]
    data: tyro.conf.Positional[Data]
    out: Path
    """The run folder."""
    preset: str | None = None
    """fast (the default), or paper; welis and mulmon also have paper-small."""
    minutes: float | None = None
    """Wall time for the whole job, over all stages and resumes."""
    steps: int | None = None
    """Steps for the whole job, instead of minutes. With neither, fast takes 10 minutes."""
    seed: int | None = None
    """By default 0."""
    resume: bool = False
    """Go on from the last checkpoint, or start afresh if nothing has been trained."""
    init: str | None = None
    """Fine-tune the weights of this run."""
    force: bool = False
    """Replace a run that is in the folder already, once the new one is finished."""
    tensorboard: bool = False
    """Also log to TensorBoard."""
    quiet: bool = False
    """Show no progress."""


def main(words: list[str]) -> None:
    if HELP & set(words) and words[0] in MODELS:
        _settings(words[0], MODELS[words[0]].preset("fast"), ["--help"])
    job, rest = tyro.cli(
        Job, prog="wholepart train", args=words, return_unknown_args=True, config=(tyro.conf.FlagCreatePairsOff,)
    )
    _, config = starting_point(job.model, job.preset, expanded(job.out), resume=job.resume, init=job.init)
    settings = asdict(_settings(job.model, config, rest))

    from wholepart.training.job import train

    train(**vars(job), started=cli.started, **settings)
    if os.environ.get("RANK", "0") == "0":
        record = Record.read(expanded(job.out))
        print(f"{job.out} is finished: {record.steps} steps in {record.seconds / 60:.1f} minutes; see its preview.png")


def _settings(model: str, config: Config, words: list[str]) -> Config:
    about = f"Settings of {model}; the defaults shown are the fast preset's. See also 'wholepart train --help'."
    return tyro.cli(
        type(config), prog=f"wholepart train {model} DATA --out RUN", description=about, default=config, args=words
    )
