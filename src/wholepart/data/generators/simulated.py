"""Writes the sets that MuJoCo renders, on one process for each core, and keeps the named ones."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Generator
from contextlib import ExitStack, closing
from dataclasses import asdict
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import torch
from filelock import FileLock
from rich.console import Console
from rich.progress import track

from wholepart.data.generators.recipe import CHOICES, Recipe
from wholepart.data.scene_file import read_scene_file, write_scene_file
from wholepart.data.scene_set import NAMED_SET, SceneSet
from wholepart.errors import InputError
from wholepart.files import Target

NAMES = CHOICES["name"]
EDITION = 1  # in a cached file's name; raised when a named set's scenes change


def read_simulated(name: str, split: str) -> SceneSet:
    path = Path(torch.hub.get_dir()) / "wholepart" / f"{name}-{EDITION}-{split}.h5"
    if not path.is_file():
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(path.with_suffix(".lock")):
            if not path.is_file():
                print(f"generating {name}:{split}, once, into {path}", file=sys.stderr)
                simulate(Recipe.of(name, split), path)
    scenes = read_scene_file(path)
    scenes.name = f"{name}:{split}"
    scenes.kind = NAMED_SET
    return scenes


def simulate(recipe: Recipe, path: Target) -> None:
    if not find_spec("mujoco"):
        raise InputError(f"{recipe.name} is rendered with mujoco; install it with: pip install mujoco")
    if recipe.name == "jaco" and not find_spec("dm_control"):
        # Only its model files are read. Its dependency labmaze has no build for this Python, so no extra can name it.
        raise InputError("jaco's arm comes from dm_control; install it with: pip install --no-deps dm_control")
    console = Console(stderr=True)
    with closing(_scenes(recipe)) as scenes:
        shown = track(
            scenes, recipe.name, recipe.scenes, console=console, transient=True, disable=not console.is_terminal
        )
        write_scene_file(path, shown, recipe.scenes, recipe.views)


def _scenes(recipe: Recipe) -> Generator[dict[str, np.ndarray]]:
    """With the first graphics library that renders a scene."""
    chosen = os.environ.get("MUJOCO_GL")
    for library in [chosen] if chosen else ["egl", "osmesa"] if sys.platform == "linux" else [""]:
        with closing(_rendered(recipe, library)) as scenes:
            try:
                first = next(scenes)
            except ChildProcessError as error:
                failure = error
                continue
            yield first
            yield from scenes
            return
    raise InputError(
        f"MuJoCo cannot render here{f' with MUJOCO_GL={chosen}' * bool(chosen)} ({failure}). "
        "Without a display it needs EGL or OSMesa: on Debian and Ubuntu, run 'apt-get install libosmesa6'"
    )


def _rendered(recipe: Recipe, library: str) -> Generator[dict[str, np.ndarray]]:
    count = min(torch.get_num_threads(), 1 + recipe.scenes // 8)
    record = recipe.record
    settings = {"MUJOCO_GL": library, "LP_NUM_THREADS": "0", "OMP_NUM_THREADS": "1"}
    settings |= {"PYOPENGL_PLATFORM": library} if library in ("egl", "osmesa") else {}
    words = [sys.executable, "-m", "wholepart.data.generators.simulator", json.dumps(asdict(recipe))]
    with ExitStack() as stack:
        log = stack.enter_context(tempfile.TemporaryFile())
        jobs = []
        for first in range(count):
            job = subprocess.Popen(
                [*words, str(first), str(count)], stdout=subprocess.PIPE, stderr=log, env=os.environ | settings
            )
            jobs.append(stack.enter_context(job))
            stack.callback(job.kill)
        for scene in range(recipe.scenes):
            job = jobs[scene % count]
            assert job.stdout is not None
            if len(content := job.stdout.read(record.itemsize)) < record.itemsize:
                status = job.wait()
                log.seek(0)
                causes = [line for line in log.read().decode(errors="replace").splitlines() if "Error: " in line]
                raise ChildProcessError(f"the renderer stopped: {causes[0] if causes else f'status {status}'}")
            yield {name: np.frombuffer(content, record)[name] for name in record.names or ()}
