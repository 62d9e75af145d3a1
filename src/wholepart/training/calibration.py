"""Gives a run its `Calibration`: at the end of training, or later for a run that has none."""

from dataclasses import asdict
from os import PathLike

import numpy as np

from wholepart.data.sources import Source, read
from wholepart.errors import InputError
from wholepart.evaluation.calibrating import MOST_VIEWS, OBSERVED, measure_calibration
from wholepart.files import expanded
from wholepart.folders import locked
from wholepart.models.base import Model
from wholepart.models.calibration import Calibration
from wholepart.runs.record import Record, add_calibration, find_run
from wholepart.runs.weights import best_device, load
from wholepart.sheets import evenly_spaced
from wholepart.training.feed import Feed

MOST_SCENES = 64
FEWEST_SCENES = 4
SINGLE_VIEW_FACTOR = 4  # A model of single images is measured on this many times as many, since each costs little.
HELD_OUT_SHARE = 0.05  # of the data, at most
FEWEST_HELD_OUT = 8  # Data that cannot spare so many is too precious, and is measured where it was trained.
# A shorter run is measured on fewer scenes, so that measuring stays a small part of it.
STEPS_PER_SCENE = 12
STEPS_PER_SAMPLED_SCENE = 200  # for the uncertainty of a model of several views, which costs far more
MOST_SAMPLED = 16
FIRM_SCENES = 16
LOOSE = (
    "so short a run is calibrated on only {} scenes, and its check of the fit may pass faulty input; "
    "'wholepart calibrate RUN DATA --force' measures more"
)
BRIEF_STEPS = 200
BRIEF_OBSERVED = (3,)  # for a run of fewer steps


def held_out_count(model_class: type[Model], scenes: int) -> int:
    """How many of its scenes training leaves out."""
    count = min(int(HELD_OUT_SHARE * scenes), _most_scenes(model_class.single_view))
    return count if count >= FEWEST_HELD_OUT else 0


def calibration_after_training(model: Model, feed: Feed, steps: int, deadline: float) -> Calibration:
    """On the held-out scenes, and on training scenes if those are too few. `deadline` is a `time.monotonic()`."""
    share = min(1.0, steps / (STEPS_PER_SCENE * MOST_SCENES))
    count = max(FEWEST_SCENES, int(share * _most_scenes(model.single_view)))
    held_out = evenly_spaced(feed.held_out, count)
    rng = np.random.default_rng(0)
    rows = [*held_out, *feed.random_rows(count - len(held_out), rng)]
    sampled = min(MOST_SAMPLED, max(FEWEST_SCENES, steps // STEPS_PER_SAMPLED_SCENE))
    return measure_calibration(
        model,
        feed.stack(rows, 1 if model.single_view else MOST_VIEWS, rng),
        held_out=len(held_out),
        sampled=count if model.single_view else sampled,
        observed=OBSERVED if steps >= BRIEF_STEPS else BRIEF_OBSERVED,
        deadline=deadline,
    )


def calibrate(run: str | PathLike[str], data: Source, *, force: bool = False) -> Calibration:
    """Records in a finished run how well it fits the scenes of `data`, and how far its predictions of them err.

    They must be sound, and should be scenes that it was not trained on. `force` replaces an earlier record.
    """
    folder = find_run(run)
    if folder != expanded(run):
        raise InputError(f"{run} is bundled, and stays as it was installed; calibrate a copy of {folder}")
    record = Record.read(folder)
    if not record.finished:
        raise InputError(
            f"{folder} has not finished training, at the end of which it is calibrated; add --resume there"
        )
    if record.calibration and not force:
        raise InputError(f"{folder} is calibrated already; pass --force to replace that")
    model = load(folder, best_device())
    if model.learns_from_geometry:
        raise InputError(f"{model.name} judges its scenes by a fixed limit of its own, and takes no calibration")
    model.calibration = None
    feed = Feed(read(data), model.config.resolution)
    if len(feed) < FEWEST_SCENES:
        raise InputError(f"calibrating takes at least {FEWEST_SCENES} scenes, but the data has {len(feed)}")
    rows = evenly_spaced(range(len(feed)), 2 * _most_scenes(model.single_view))
    views = feed.stack(rows, 1 if model.single_view else MOST_VIEWS, np.random.default_rng(0))
    sampled = len(rows) if model.single_view else MOST_SCENES
    calibration = measure_calibration(model, views, held_out=len(rows), sampled=sampled)
    with locked(folder):
        if Record.read(folder) != record:
            raise InputError(f"another job has changed {folder} meanwhile, so it stays as it is; try again")
        add_calibration(folder, asdict(calibration))
    return calibration


def _most_scenes(single_view: bool) -> int:
    return MOST_SCENES * (SINGLE_VIEW_FACTOR if single_view else 1)
