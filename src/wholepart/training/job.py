"""`train`: checks a request, prepares or reopens its run folder, and runs the loop in it."""

import json
import time
import warnings
from contextlib import ExitStack
from dataclasses import asdict, replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import torch

from wholepart.data.fingerprints import fingerprints
from wholepart.data.scene_set import SceneSet
from wholepart.data.sources import read
from wholepart.errors import DataWarning, InputError, MisfitWarning, SlotsFullWarning
from wholepart.evaluation.findings import USAGE_SCENES, Findings, warn_of_declared_counts
from wholepart.extras import from_extra
from wholepart.files import expanded, replacing
from wholepart.memory import keep_freed_memory
from wholepart.models import family
from wholepart.models.base import Model
from wholepart.models.rig import Rig
from wholepart.runs.checkpoint import CHECKPOINT, SPARE, read_checkpoint, write_checkpoint
from wholepart.runs.record import Record, find_run, starting_point
from wholepart.runs.weights import WEIGHTS, build, load, restore
from wholepart.scene import Scene
from wholepart.sheets import evenly_spaced, save_sheets
from wholepart.tensor_file import write_tensors
from wholepart.training.calibration import FIRM_SCENES, LOOSE, calibration_after_training, held_out_count
from wholepart.training.common_world import SURVEYED_SCENES, CommonWorld
from wholepart.training.data_hash import data_hash
from wholepart.training.feed import Feed, ProceduralFeed
from wholepart.training.loop import Loop
from wholepart.training.monitor import Monitor, RunMonitor
from wholepart.training.processes import Processes
from wholepart.training.run_folder import PREVIEW, USAGE, RunFolder
from wholepart.training.schedule import Budget
from wholepart.training.signals import deferred_signals
from wholepart.training.state import State
from wholepart.version import __version__
from wholepart.views import Views
from wholepart.visualise.inspection import convention_fault
from wholepart.visualise.pictures import prediction_sheet, sample_sheet

DEFAULT_MINUTES = 10.0


def train(
    model: str,
    data: Any,
    out: str | PathLike[str],
    *,
    preset: str | None = None,
    minutes: float | None = None,
    steps: int | None = None,
    seed: int | None = None,
    resume: bool = False,
    init: str | PathLike[str] | None = None,
    force: bool = False,
    tensorboard: bool = False,
    quiet: bool = False,
    started: float | None = None,
    **settings: Any,
) -> Model:
    """Trains a model into the run folder `out`, and returns it as `load` would.

    Args:
        model: Its name, such as ``"welis"``.
        data: A scene file, a named set, or any Dataset or list of `Views`.
        preset: ``"fast"`` (the default) or ``"paper"``; for ``welis`` and ``mulmon`` also ``"paper-small"``.
        minutes, steps: The budget, as a total over all stages and resumes. By default the preset's.
        seed: By default 0. The same seed and `steps` give the same weights on the same CPU and thread count.
        resume: Go on from the last checkpoint in `out`, or start afresh if nothing has been trained there.
        init: Fine-tune the weights of this run folder or bundled name.
        force: Replace a run that is in `out` already, once the new one is finished.
        tensorboard: Also log to ``out/tensorboard``.
        started: The `time.monotonic()` from which `minutes` count; by default now.
        **settings: Changes to the preset, such as ``flows=0``.
    """
    started = time.monotonic() if started is None else started
    if tensorboard:
        from_extra("tensorboard", "tensorboard", "logging to TensorBoard")
    if seed is not None and not 0 <= seed < 2**63:
        raise InputError(f"a seed must lie between 0 and 2**63 - 1, not {seed}")
    budget = None if minutes is None and steps is None else Budget(minutes, steps)
    preset, config = starting_point(model, preset, expanded(out), resume=resume, init=init)
    config = config.changed(settings)
    run = RunFolder(expanded(out), resume=resume, force=force)
    if init is not None:
        run.protect_start(find_run(init))
    folder = run.working
    earlier = None if run.resumed is None else Record.read(run.resumed)
    keep_freed_memory()
    processes = Processes.join()

    scenes = read(data, split="train") if isinstance(data, str | PathLike) else data
    if run.is_replacing and isinstance(scenes, SceneSet):
        run.protect(scenes.source_paths())
    model_class = family(model).model_class()
    feed = (ProceduralFeed if model_class.learns_from_geometry else Feed)(scenes, config.resolution)
    about = _data_record(feed, model_class, unnamed=type(data).__name__)

    if earlier is None:
        budget = budget or (Budget(steps=config.default_steps) if config.default_steps else Budget(DEFAULT_MINUTES))
        feed.world = _common_world(model_class, feed, init)
        if feed.world is not None:
            about["world"] = asdict(feed.world)
        record = Record(
            model, preset, config, _rig(feed, init), about, seed or 0, {}, None if init is None else str(init)
        )
    else:
        _check_same(folder, earlier, asdict(config) | {"seed": earlier.seed if seed is None else seed}, about)
        if earlier.finished and not run.is_replacing:
            try:
                return load(folder)
            except InputError:  # damaged weights are written again from the checkpoint
                if not (folder / CHECKPOINT).is_file():
                    raise
        feed.world = CommonWorld.stored(earlier.data["world"]) if "world" in earlier.data else None
        record = earlier
        budget = budget or Budget(**earlier.budget)  # type: ignore[arg-type]
    record = replace(
        record,
        budget=budget.totals,
        processes=processes.count,
        device=processes.device.type,
        version=__version__,
    )

    feed.hold_out(record.data.get("held_out", 0))
    network = build(record)
    network.is_fine_tuned = record.init is not None
    feed.reads_depth = network.uses_depth
    state = None if earlier is None else _resumed_state(folder, network)
    if state is None:
        if record.init is not None:
            restore(network, load(record.init).state_dict(), find_run(record.init))
        state = State()
        record.steps = 0
        record.seconds = 0.0
    example = _trial_scene(network.to(processes.device), feed)
    if example.full is not None and isinstance(feed.scenes, SceneSet) and processes.is_first:
        warn_of_declared_counts(network, feed.scenes, example.presence.shape[1])
    processes.wait_for_all()

    with ExitStack() as holding, ExitStack() as monitoring:
        monitor = Monitor()
        if processes.is_first:
            holding.enter_context(run.held())
            record.write(folder)
            monitor = RunMonitor(folder, state.position, tensorboard=tensorboard, quiet=quiet)
            monitoring.enter_context(monitor)
            monitor.console.print(f"training {model} on {processes}, in {folder}")
            if run.is_replacing:
                monitor.console.print(f"the run in {run.path} stays until this one is finished")
        stages = [stage for stage in network.stages() if not (stage.preparatory and record.init)]
        origin = started - state.position.seconds

        def save() -> None:
            if isinstance(monitor, RunMonitor):
                _save(folder, record, network, state, monitor, feed)
                if state.position.stage == len(stages):
                    _conclude(folder, record, network.for_previews(), monitor, feed, budget.deadline(origin))

        with deferred_signals() as interrupted, torch.enable_grad():
            finished = Loop(
                network, stages, feed, budget, record.seed, state, processes, monitor, save, interrupted, origin
            ).run()
            monitoring.close()
            if finished and processes.is_first:
                run.finish()
            processes.wait_for_all()  # a launcher kills all processes once one has ended
    if not finished:  # the signal came to another process
        raise KeyboardInterrupt
    return load(run.path)


def _data_record(feed: Feed, model_class: type[Model], *, unnamed: str) -> dict[str, Any]:
    """What `run.json` keeps of the data. `unnamed` stands for data that has no name of its own."""
    sample_hash = feed.digest()
    return {
        "name": Path(getattr(feed.scenes, "name", unnamed)).name,
        "scenes": len(feed),
        "hash": data_hash(feed.source, sample_hash),
        "sample_hash": sample_hash,
        "held_out": held_out_count(model_class, len(feed)),
        "fingerprints": fingerprints(feed.source),
    }


def _resumed_state(folder: Path, network: Model) -> State | None:
    """Reads the checkpoint's weights into `network`. Gives None if the run was stopped before it wrote any."""
    state = read_checkpoint(folder, network, State.of)
    if state is None and (folder / WEIGHTS).exists():
        raise InputError(
            f"{folder} has trained weights, but no {CHECKPOINT} to resume from; "
            f"restore that, or go on from the weights with --init {folder} and another --out"
        )
    return state


def _trial_scene(network: Model, feed: Feed) -> Scene:
    """Infers one scene, so that data which the model cannot take fails before any writing."""
    is_one_world = not network.single_view and feed.world is None
    if is_one_world and isinstance(feed.scenes, SceneSet) and (fault := convention_fault(feed.scenes)):
        warnings.warn(fault, DataWarning, stacklevel=3)
    return network.for_previews().infer(_examples(network, feed)[:1], seed=0)


def _common_world(model_class: type[Model], feed: Feed, init: str | PathLike[str] | None) -> CommonWorld | None:
    """A 3D model works in its cameras' canonical frame, so its weights suit any world. Other weights keep their own."""
    if model_class.single_view or model_class.learns_from_geometry:
        return None
    start = None if init is None or model_class.gives_3d else load(init).rig
    scenes = [feed.cameras(row) for row in evenly_spaced(range(len(feed)), SURVEYED_SCENES)]
    world = CommonWorld.of(scenes, start if start is not None and start.viewpoint_rule else None)
    if world is not None and world.shared_placement is None:
        message = "the scenes do not share one world, so each is brought into one by where its cameras look"
        warnings.warn(message, DataWarning, stacklevel=3)
    return world


def _rig(feed: Feed, init: str | PathLike[str] | None) -> dict[str, Any]:
    """Fine-tuned weights keep turning poses into viewpoint vectors as they learned to."""
    rule = None if init is None else Record.read(find_run(init)).rig.get("viewpoint_rule")
    batches = feed.large_batch(10, np.random.default_rng(0)), feed.first(8)
    every, first = (views.cameras.resized(*feed.size) for views in batches)
    return asdict(Rig.of(every, first, rule))


def _examples(model: Model, feed: Feed) -> Views:
    return feed.batch(4, 1, np.random.default_rng(0)) if model.single_view else feed.first(4)


def _save(folder: Path, record: Record, model: Model, state: State, monitor: RunMonitor, feed: Feed) -> None:
    monitor.flush()
    write_checkpoint(folder, model, state.checkpoint())
    write_tensors(folder / WEIGHTS, model.state_dict())
    record.steps, record.seconds = state.position.step, round(state.position.seconds, 1)
    record.write(folder)
    views = _examples(model, feed)
    model = model.for_previews()
    observed = sorted(
        {*range(0, views.num_views, max(2, views.num_views // 3))[:3], *views.valid.byte().argmax(1).tolist()}
    )
    with warnings.catch_warnings(action="ignore", category=SlotsFullWarning):
        warnings.simplefilter("ignore", MisfitWarning)
        samples = [sample_sheet(model.sample(4, seed=0))] if model.generative else []
        save_sheets(folder / PREVIEW, prediction_sheet(model, views, observed), *samples)
    monitor.draw_curves()


def _conclude(folder: Path, record: Record, model: Model, monitor: RunMonitor, feed: Feed, deadline: float) -> None:
    """A run counts as finished only once all its files are there."""
    if not model.learns_from_geometry:  # Such a model has no slots, and judges its scenes by itself.
        _report_usage(folder, model, feed, monitor)
        calibration = calibration_after_training(model, feed, record.steps, deadline)
        record.calibration = asdict(calibration)
        if calibration.scenes < FIRM_SCENES:
            monitor.console.print(LOOSE.format(calibration.scenes))
    replace(record, finished=True).write(folder)
    (folder / SPARE).unlink()


def _report_usage(folder: Path, model: Model, feed: Feed, monitor: RunMonitor) -> None:
    findings = Findings(model)
    views = feed.batch(min(len(feed), USAGE_SCENES), 1 if model.single_view else 3, np.random.default_rng(0))
    findings.infer(views, range(len(views)))
    if (usage := findings.usage) is not None:
        with replacing(folder / USAGE) as target:
            target.write_text(json.dumps(asdict(usage)) + "\n", "utf-8")
        monitor.console.print(str(usage))
    findings.warn_of_slots()


def _check_same(folder: Path, earlier: Record, settings: dict[str, Any], data: dict[str, Any]) -> None:
    advice = "repeat the first command to resume it, or use --init to fine-tune it into a new folder"
    for name, value in (asdict(earlier.config) | {"seed": earlier.seed}).items():
        if settings[name] != value:
            raise InputError(f"{folder} was trained with {name} = {value}, not {settings[name]}; {advice}")
    # A run without a `sample_hash` hashed only that sample, and stored it as its `hash`.
    if earlier.data["hash"] != data["hash" if "sample_hash" in earlier.data else "sample_hash"]:
        raise InputError(
            f"{folder} was trained on other data ({earlier.data['name']}, {earlier.data['scenes']} scenes); {advice}"
        )
