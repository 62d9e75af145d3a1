"""The sums behind one scene's scores. Views are added a few at a time, so memory does not grow with their number."""

import math

import numpy as np

from wholepart.data.bands import in_bands
from wholepart.data.window import BAND_PIXELS, Size
from wholepart.evaluation import metrics
from wholepart.evaluation.metrics import Arrays

SCENE_FIELDS = ("count", "presence", "position")
LAYER_FIELDS = {"amodal", "appearance", "background"}
SCORED_FIELDS = ("image", "label", "owner", "order", "depth", *LAYER_FIELDS, *SCENE_FIELDS)
MAX_LAYER_PIXELS = BAND_PIXELS  # GMIOO's scores hold every layer of a whole view as floats.
MAX_DEPTH_ERRORS = 1 << 24  # Of more pixels than this, the median is taken over evenly spaced ones.


class Tally:
    """Gives every score that both sides have the fields for. Pixels that the truth marks in `ignore` do not count."""

    def __init__(self, size: Size) -> None:
        self.size = size
        self.of_scene: tuple[Arrays, Arrays] | None = None
        self.layer_scores: dict[str, float] = {}
        self.view_errors: list[float] = []
        """The mean squared error of each view, for colours from 0 to 1."""
        self.view_ious: list[float] = []
        self.sums: dict[str, np.ndarray] = {}
        """Over all views: those of `_band_sums`."""
        self.depth_errors: list[np.ndarray] = []
        self.depth_stride = 1

    def add(self, found: Arrays, true: Arrays) -> None:
        """Takes the arrays of some views of the scene. The prediction may be smaller, and is then enlarged."""
        if self.of_scene is None:
            self.of_scene = _scene_fields(found), _scene_fields(true)
            if found.keys() & true.keys() >= {"label", *LAYER_FIELDS} and math.prod(self.size) <= MAX_LAYER_PIXELS:
                self.layer_scores = {"ami": metrics.owner_ami(found, true), **metrics.layer_scores(found, true)}

        sums: dict[str, np.ndarray] = {}  # Each has the views along its first axis.
        for found_band, true_band in zip(in_bands(found, self.size), in_bands(true, self.size), strict=True):
            _accumulate(sums, _band_sums(found_band, true_band))
            if found.keys() & true.keys() >= {"label", "depth"}:
                self._add_depth(found_band["depth"], true_band)
        if "pixels" in sums:
            sums = {name: values[sums["pixels"] > 0] for name, values in sums.items()}
        if "squared" in sums:
            self.view_errors += (sums["squared"] / sums["pixels"] / (3 * 255**2)).tolist()
        if "table" in sums:
            self.view_ious += metrics.best_ious(sums["table"]).tolist()
        _accumulate(self.sums, {name: values.sum(0) for name, values in sums.items()})

    def scores(self) -> dict[str, float]:
        """A scene whose true labels show no object has no segmentation scores, and is left out of their means."""
        if self.of_scene is None:
            return {}
        found, true = self.of_scene
        scores: dict[str, float] = {}
        if self.view_errors:
            scores["rmse"] = np.sqrt(self.sums["squared"] / self.sums["pixels"]) / 255
            scores["psnr"] = metrics.psnr(np.array(self.view_errors)).mean()
        if "count" in found and "count" in true:
            scores["count"] = bool(found["count"] == true["count"])
        if "presence" in found and "count" in true:
            scores["sampled_count"] = metrics.count_chance(found["presence"], int(true["count"]))
        if "table" in self.sums and self.sums["table"][1:].any():
            scores |= self._segmentation_scores(found, true)
        return {name: float(value) for name, value in scores.items()}

    def _segmentation_scores(self, found: Arrays, true: Arrays) -> dict[str, float]:
        sums = self.sums
        table = self.sums["table"]
        visible = np.flatnonzero(table[1:].sum(1)) + 1
        overlap = metrics.iou(table, table.sum(1), table.sum(0))
        scores: dict[str, float] = {}
        if "object_squared" in sums:
            scores["object_psnr"] = float(metrics.psnr(sums["object_squared"] / table[1:].sum() / (3 * 255**2)))
        scores["miou"] = float(np.mean(self.view_ious))
        scores["object_iou"] = metrics.matched_iou(overlap[visible])
        scores["fg_ari"] = metrics.adjusted_rand_index(table[1:])
        if "amodal_both" in sums and sums["true_area"].any():
            complete = metrics.iou(sums["amodal_both"], sums["true_area"], sums["found_area"])
            scores["amodal_iou"] = metrics.matched_iou(complete[sums["true_area"] > 0])
        if "position" in found and "position" in true:
            scores |= metrics.centre_error(found["position"], true["position"], overlap[1:, 1:])
        if any(map(len, self.depth_errors)):
            # The mean would be ruled by the pixels on outlines, where depth jumps and a sensor's is itself wrong.
            scores["depth_error"] = float(np.median(np.concatenate(self.depth_errors)))
        return scores | self.layer_scores

    def _add_depth(self, found: np.ndarray, true: Arrays) -> None:
        """The absolute errors on the true objects' pixels whose depth is known."""
        known = (true["label"] > 0) & np.isfinite(true["depth"]) & (true["depth"] > 0)
        if "ignore" in true:
            known &= ~true["ignore"]
        errors = np.abs(np.nan_to_num(found[known], posinf=0, neginf=0) - true["depth"][known])
        self.depth_errors.append(errors[:: self.depth_stride].copy())
        if sum(map(len, self.depth_errors)) > MAX_DEPTH_ERRORS:
            self.depth_errors = [np.concatenate([part[::2] for part in self.depth_errors])]
            self.depth_stride *= 2


def _scene_fields(arrays: Arrays) -> Arrays:
    return {name: arrays[name] for name in SCENE_FIELDS if name in arrays}


def _band_sums(found: Arrays, true: Arrays) -> dict[str, np.ndarray]:
    """For each view: its squared errors, its contingency `table`, and the areas and overlaps of its complete masks."""
    shared = found.keys() & true.keys()
    if not shared & {"image", "label"}:
        return {}
    shape = true["label" if "label" in shared else "image"].shape[:3]
    kept = ~true["ignore"] if "ignore" in true else np.ones(shape, bool)  # (V, H, W)
    sums = {"pixels": kept.sum((1, 2))}
    if "image" in shared:
        difference = found["image"].astype(np.int32) - true["image"]
        squared = np.einsum("...c,...c->...", difference, difference) * kept
        sums["squared"] = squared.sum((1, 2))
        if "label" in shared:
            sums["object_squared"] = (squared * (true["label"] > 0)).sum((1, 2))
    if "label" in shared:
        sums["table"] = metrics.contingency(true["label"], found["label"], kept if "ignore" in true else None)
    if shared >= {"label", "amodal"}:
        true_masks, found_masks = (_complete_masks(side["amodal"], kept) for side in (true, found))
        # A band has fewer than 2^24 pixels, so float32 counts them exactly.
        sums["amodal_both"] = (true_masks @ found_masks.swapaxes(1, 2)).astype(np.int64)
        sums["true_area"] = true_masks.sum(2).astype(np.int64)
        sums["found_area"] = found_masks.sum(2).astype(np.int64)
    return sums


def _complete_masks(amodal: np.ndarray, kept: np.ndarray) -> np.ndarray:
    """(V, K, pixels), as floats for a matrix product."""
    return ((amodal > 127) & kept[:, None]).reshape(*amodal.shape[:2], kept[0].size).astype(np.float32)


def _accumulate(totals: dict[str, np.ndarray], more: dict[str, np.ndarray]) -> None:
    """A contingency table reaches only to the highest label in its pixels, so the smaller of two is padded."""
    for name, values in more.items():
        if name not in totals:
            totals[name] = values
            continue
        total = np.zeros(tuple(map(max, totals[name].shape, values.shape, strict=True)), np.int64)
        for part in (totals[name], values):
            total[tuple(map(slice, part.shape))] += part
        totals[name] = total
