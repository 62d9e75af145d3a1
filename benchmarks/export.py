"""Exports of tabletop3d: the error of their boxes, whether they stand still in MuJoCo, and what `split` costs.

python benchmarks/export.py quality DATA    # in metres; boxes are scored if it is a scene file with a `box` array
python benchmarks/export.py split CAPTURE   # the time and memory of the whole command
python benchmarks/export.py bare CAPTURE    # 40 of its photos without their poses: the time, the cameras, the objects
"""

import json
import shutil
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import h5py
import numpy as np
import torch
from scipy.optimize import linear_sum_assignment
from timing import SLOWDOWN, command, finish, python, seconds, show
from trimesh.registration import procrustes

import wholepart
from wholepart.data.readers.files import SUFFIXES
from wholepart.evaluation.metrics import contingency, iou, matched_iou
from wholepart.evaluation.predict import read_observed
from wholepart.exporters.reopening import reopen
from wholepart.images import fit_inside
from wholepart.sheets import evenly_spaced

BARE_PHOTOS = 40
POSED_SECONDS = 30
BARE_SECONDS = 90
COMPARED_SIDE = 320
SAME_OBJECT = 0.5  # the IoU of two objects' masks, over all views


def quality(data: str, folder: Path) -> None:
    scenes = wholepart.read(data)
    model = wholepart.load("tabletop3d-toys")
    true_boxes = None
    if h5py.is_hdf5(data):
        with h5py.File(data) as file:
            true_boxes = file["box"][()] if "box" in file else None  # (S, K, 2, 3), padded with NaN
    errors, moves, times = [], [], []
    for number, views in enumerate(scenes):
        scene = model.infer(views)
        start = time.process_time()
        wholepart.export(scene, folder, photos=views, metres_per_unit=1, allow_misfit=True, force=True)
        times.append(time.process_time() - start)
        moves.extend(moved_in_a_second(folder / "scene.xml"))
        if true_boxes is not None:
            errors.extend(box_errors(folder / "scene.json", true_boxes[number]))
    if errors:
        show(f"Mean error of a box's sides, median of {len(errors)} true objects", 1000 * np.median(errors), "mm", 4)
        show(
            "True objects whose error is over 4 mm, or that were missed", 100 * np.mean(np.greater(errors, 0.004)), "%"
        )
    show(f"Of {len(moves)} objects, those that move 5 mm in a second", 100 * np.mean(np.greater(moves, 0.005)), "%", 10)
    show("Export of a scene, median", np.median(times), "CPU s")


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
    start = time.perf_counter()
    gigabytes = python("-m", "wholepart", "split", str(Path(capture).resolve()), "--out", "out", folder=folder)
    show("The whole command", time.perf_counter() - start, "s", POSED_SECONDS * SLOWDOWN)
    show("Peak memory", gigabytes, "GB", 3)


def bare(capture: str, folder: Path) -> None:
    """The objects are compared with those of the same photos with their own poses. Run it on two cores."""
    posed = wholepart.read(capture)
    names = posed.view_names(0)
    paths = {path.stem: path for path in posed.source_paths() if path.suffix.lower() in SUFFIXES}
    (folder / "bare").mkdir()
    for view in (chosen := evenly_spaced(range(len(names)), BARE_PHOTOS)):
        shutil.copy(paths[names[view]], folder / "bare")
    limit = BARE_SECONDS * SLOWDOWN
    elapsed = seconds(lambda: command("split bare --out out", folder))
    show(f"split of {len(chosen)} bare photos, on {torch.get_num_threads()} threads", elapsed, "s", limit)

    found = reopen(folder / "out/bare")
    placed = [names.index(name) for name in found.photos.view_names(0)]
    show("Photos that were not placed", len(chosen) - len(placed), "", 0)
    own, true = found.photos.cameras([0])[0], posed.cameras([0], placed)[0]
    true_eyes = true.pose[:, :3, 3].numpy()
    eyes = procrustes(own.pose[:, :3, 3].numpy(), true_eyes, reflection=False)[1]
    error = np.median(np.linalg.norm(eyes - true_eyes, axis=1))
    show("The median camera's error after a similarity, if the capture is in metres", 1000 * error, "mm")

    model = wholepart.load("tabletop3d-toys")
    reference = model.infer(read_observed(model, posed, [0], chosen)[0])
    size = fit_inside(true.size, COMPARED_SIDE)
    expected, got = (
        scene.render(cameras.resized(*size), layers=False).label.numpy()
        for scene, cameras in ((reference, true), (found.scene, own))
    )
    table = contingency(expected, got).sum(0)
    overlap = iou(table, table.sum(1), table.sum(0))[1:, 1:]
    same = int((overlap > SAME_OBJECT).sum())
    show(f"Of {reference.count} objects with poses, those not found without", int(reference.count) - same, "", 0)
    show(f"Of {found.scene.count} objects without poses, those not found with", int(found.scene.count) - same, "", 0)
    show("The mean IoU of their masks", matched_iou(overlap[reference.present[: len(overlap)].numpy()]), "")


if __name__ == "__main__":
    job, source = sys.argv[1:]
    with TemporaryDirectory() as scratch:
        {"quality": quality, "split": split, "bare": bare}[job](source, Path(scratch))
    finish()
