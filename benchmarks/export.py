"""Exports of tabletop3d: the error of their boxes, whether they stand still in MuJoCo, and what `split` costs.

python benchmarks/export.py quality DATA    # in metres; boxes are scored if it is a scene file with a `box` array
python benchmarks/export.py split CAPTURE   # the whole command, in CPU seconds
python benchmarks/export.py bare CAPTURE    # the same on 40 of its photos, without their poses
"""

import json
import resource
import shutil
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import h5py
import numpy as np
from scipy.optimize import linear_sum_assignment
from timing import finish, show

import wholepart
from wholepart.cli import main
from wholepart.sheets import evenly_spaced

BARE_PHOTOS = 40


def quality(data: str, folder: Path) -> None:
    scenes, model = wholepart.read(data), wholepart.load("tabletop3d-toys")
    true_boxes = None
    if h5py.is_hdf5(data):
        with h5py.File(data) as file:
            true_boxes = file["box"][()] if "box" in file else None  # (S, K, 2, 3), padded with NaN
    errors, moves, seconds = [], [], []
    for number, views in enumerate(scenes):
        scene = model.infer(views)
        start = time.process_time()
        wholepart.export(scene, folder, photos=views, metres_per_unit=1, allow_misfit=True, force=True)
        seconds.append(time.process_time() - start)
        moves.extend(moved_in_a_second(folder / "scene.xml"))
        if true_boxes is not None:
            errors.extend(box_errors(folder / "scene.json", true_boxes[number]))
    if errors:
        show(f"Mean error of a box's sides, median of {len(errors)} true objects", 1000 * np.median(errors), "mm", 4)
        show(
            "True objects whose error is over 4 mm, or that were missed", 100 * np.mean(np.greater(errors, 0.004)), "%"
        )
    show(f"Of {len(moves)} objects, those that move 5 mm in a second", 100 * np.mean(np.greater(moves, 0.005)), "%", 10)
    show("Export of a scene, median", np.median(seconds), "CPU s")


def box_errors(index: Path, truth: np.ndarray) -> np.ndarray:
    """Objects are matched one to one. The error of a true object without a match is infinite."""
    truth = truth[~np.isnan(truth[:, 0, 0])]
    found = [[thing["box"]["min"], thing["box"]["max"]] for thing in json.loads(index.read_text())["objects"]]
    cost = np.abs(truth[:, None] - np.reshape(found, (-1, 2, 3))).mean((2, 3))
    rows, columns = linear_sum_assignment(cost)
    errors = np.full(len(truth), np.inf)
    errors[rows] = cost[rows, columns]
    return errors


def moved_in_a_second(path: Path) -> np.ndarray:
    import mujoco

    model = mujoco.MjModel.from_xml_path(str(path))
    data = mujoco.MjData(model)
    mujoco.mj_forward(model, data)
    before = data.xpos.copy()
    mujoco.mj_step(model, data, round(1 / model.opt.timestep))
    return np.linalg.norm(data.xpos - before, axis=1)[1:]


def split(capture: str, folder: Path) -> None:
    """Times are from the start of this process, so that they include the imports."""
    infer, seconds = wholepart.Model.infer, []

    def timed(model: wholepart.Model, views: wholepart.Views) -> wholepart.Scene:
        start = time.process_time()
        scene = infer(model, views)
        seconds.append(time.process_time() - start)
        show("Peak memory up to the end of inference", peak_gigabytes(), "GB")
        return scene

    with patch.object(wholepart.Model, "infer", timed):
        main(["split", capture, "--out", str(folder), "--allow-misfit"])
    show("Inference", sum(seconds), "CPU s")
    show("All else", time.process_time() - sum(seconds), "CPU s")
    show("Peak memory", peak_gigabytes(), "GB", 3)


def peak_gigabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


def bare(capture: str, folder: Path) -> None:
    scenes = wholepart.read(capture)
    photos = [path for path in scenes.source_paths() if path.stem in scenes.view_names(0)]
    (folder / "bare").mkdir()
    for number in evenly_spaced(range(len(photos)), BARE_PHOTOS):
        shutil.copy(photos[number], folder / "bare")
    split(str(folder / "bare"), folder / "out")


if __name__ == "__main__":
    job, source = sys.argv[1:]
    with TemporaryDirectory() as scratch:
        {"quality": quality, "split": split, "bare": bare}[job](source, Path(scratch))
    finish()
