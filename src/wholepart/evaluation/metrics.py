"""The scores of one scene. Everything about two label maps follows from their contingency table."""

from collections.abc import Mapping

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.special import entr, gammaln

Arrays = Mapping[str, np.ndarray]
SCORED_FIELDS: tuple[str, ...] = (
    "image",
    "label",
    "owner",
    "amodal",
    "appearance",
    "background",
    "order",
    "count",
    "presence",
)
SCORED_FIELDS += ("depth", "position")
LAYER_FIELDS = {"amodal", "appearance", "background"}


def score_scene(found: Arrays, true: Arrays) -> dict[str, float]:
    """Every score that both sides have the fields for. They are one scene's arrays, cut to the views to score.

    A scene whose true labels show no object has no segmentation scores, and is left out of their means.
    """
    squared = np.square(found["image"].astype(np.int32) - true["image"])
    error = squared.mean((1, 2, 3)) / 255**2
    scores = {"rmse": np.sqrt(3 * error.mean()), "psnr": -10 * np.log10(error + 1e-10).mean()}
    shared = found.keys() & true.keys()
    if "count" in shared:
        scores["count"] = found["count"] == true["count"]
    if "presence" in found and "count" in true:
        scores["sampled_count"] = count_chance(found["presence"], int(true["count"]))
    if "label" in shared and true["label"].any():
        tables = contingency(true["label"], found["label"])
        table = tables.sum(0)
        visible = np.flatnonzero(table[1:].sum(1)) + 1
        overlap = iou(table, table.sum(1), table.sum(0))
        scores["object_psnr"] = -10 * np.log10(squared[true["label"] > 0].mean() / 255**2 + 1e-10)
        scores["miou"] = mean_best_iou(tables)
        scores["object_iou"] = matched_iou(overlap[visible])
        scores["fg_ari"] = adjusted_rand_index(table[1:])
        if "amodal" in shared:
            scores["amodal_iou"] = amodal_iou(true["amodal"], found["amodal"])
        if "position" in shared:
            scores |= centre_error(found["position"], true["position"], overlap[1:, 1:])
        if "depth" in shared:
            scores |= depth_error(found["depth"], true["depth"], true["label"] > 0)
        if shared >= LAYER_FIELDS:
            scores |= {"ami": owner_ami(found, true), **layer_scores(found, true)}
    return {name: float(value) for name, value in scores.items()}


def contingency(true: np.ndarray, found: np.ndarray) -> np.ndarray:
    """Pixel counts (V, true label, found label) of label maps (V, ...)."""
    shape = len(true), int(true.max(initial=0)) + 1, int(found.max(initial=0)) + 1
    view = np.arange(len(true)).reshape(-1, *[1] * (true.ndim - 1))
    return np.bincount(((view * shape[1] + true) * shape[2] + found).ravel(), minlength=np.prod(shape)).reshape(shape)


def iou(both: np.ndarray, true_area: np.ndarray, found_area: np.ndarray) -> np.ndarray:
    """Intersection over union of every pair of masks; 0 for two empty ones."""
    return both / np.maximum(true_area[..., None] + found_area[..., None, :] - both, 1)


def mean_best_iou(tables: np.ndarray) -> float:
    """MulMON's mIoU: in each view, each visible true mask, background included, takes its best slot if over 0.05."""
    area = tables.sum(2)
    best = iou(tables, area, tables.sum(1)).max(2)
    return float(((best * (best > 0.05)).sum(1) / (area > 0).sum(1)).mean())


def matched_iou(table: np.ndarray) -> float:
    """Mean IoU of the true objects (rows) under the best one-to-one matching. A missed one counts 0; none gives 1."""
    return float(table[linear_sum_assignment(table, maximize=True)].sum() / len(table)) if len(table) else 1.0


def centre_error(found: np.ndarray, true: np.ndarray, overlap: np.ndarray) -> dict[str, float]:
    """The mean distance between the positions (K, 3) of objects that are matched one to one by the IoU of their masks.

    An object that overlaps no match is left out, as the other scores count it. With none left there is no score.
    """
    overlap = overlap[: len(true), : len(found)]
    rows, columns = linear_sum_assignment(overlap, maximize=True)
    distance = np.linalg.norm(true[rows] - found[columns], axis=1)
    distance = distance[(overlap[rows, columns] > 0) & np.isfinite(distance)]
    return {"centre_error": distance.mean()} if len(distance) else {}


def depth_error(found: np.ndarray, true: np.ndarray, is_object: np.ndarray) -> dict[str, float]:
    """The median absolute error on the true objects' pixels whose depth is known; no score if there are none.

    The mean would be ruled by the pixels on outlines, where depth jumps and a sensor's is itself wrong.
    """
    known = is_object & np.isfinite(true) & (true > 0)
    return {"depth_error": np.median(np.abs(np.nan_to_num(found[known]) - true[known]))} if known.any() else {}


def amodal_iou(true: np.ndarray, found: np.ndarray) -> float:
    """`matched_iou` of complete masks (V, K, H, W), over all views at once."""
    pixels = true.shape[2] * true.shape[3]
    a, b = ((masks > 127).reshape(*masks.shape[:2], pixels).astype(np.float32) for masks in (true, found))
    area = a.sum((0, 2), dtype=np.float64)
    return matched_iou(
        iou((a @ b.swapaxes(1, 2)).sum(0, dtype=np.float64), area, b.sum((0, 2), dtype=np.float64))[area > 0]
    )


def adjusted_rand_index(table: np.ndarray) -> float:
    """1 where the two sides agree on every pair of pixels, which includes having no pairs."""
    both, true, found, pairs = (float((n * (n - 1.0)).sum()) for n in (table, table.sum(1), table.sum(0), table.sum()))
    if both == true == found:
        return 1.0
    chance = true * found / pairs
    return (both - chance) / ((true + found) / 2 - chance)


def adjusted_mutual_information(table: np.ndarray) -> float:
    """Normalised by the larger entropy, as GMIOO does. 1 where the two sides are one partition, or have no pixels."""
    table = table[table.any(1)][:, table.any(0)]
    if np.count_nonzero(table) == len(table) == table.shape[1]:
        return 1.0
    total, rows, columns = table.sum(), table.sum(1), table.sum(0)
    row_entropy, column_entropy, joint_entropy = (entr(counts / total).sum() for counts in (rows, columns, table))
    log_factorial, b, chance = gammaln(np.arange(total + 1) + 1.0), columns[:, None], 0.0
    for a in rows:  # the expectation over the hypergeometric count n of each cell
        n = np.arange(1, a + 1)
        possible = (n <= b) & (n >= a + b - total)
        ways = log_factorial[[a, total - a]].sum() + log_factorial[b] + log_factorial[total - b] - log_factorial[total]
        cells = (
            log_factorial[n]
            + log_factorial[a - n]
            + log_factorial[(b - n) * possible]
            + log_factorial[(total - a - b + n) * possible]
        )
        chance += (np.exp(np.where(possible, ways - cells, -np.inf)) * n / total * np.log(total * n / (a * b))).sum()
    return float((row_entropy + column_entropy - joint_entropy - chance) / (max(row_entropy, column_entropy) - chance))


def owner_ami(found: Arrays, true: Arrays) -> float:
    """AMI in the first view, on the pixels that exactly one complete object covers."""
    covered = true["amodal"][0] > 127
    alone = covered.sum(0) == 1
    owner = found["owner" if "owner" in found else "label"][0]
    return (
        adjusted_mutual_information(contingency(covered[:, alone].argmax(0)[None], owner[alone][None])[0])
        if alone.any()
        else 1.0
    )


def count_chance(presence: np.ndarray, count: int) -> float:
    """The chance of `count` objects when each is drawn with its own probability."""
    chances = np.ones(1)
    for p in presence.tolist():
        chances = np.convolve(chances, [1 - p, p])
    return float(chances[count : count + 1].sum())


def layer_scores(found: Arrays, true: Arrays) -> dict[str, float]:
    """GMIOO's scores of complete objects, each alone on the background, in the first view and matched one to one.

    `order` is the share of overlapping pairs that are the right way round. A pair weighs as much as its two layers
    differ where they overlap, and `order_weight` is the total.
    """
    a = _layers(true, true["amodal"].shape[1] + 1)
    b = _layers(found, len(a))
    cost = np.maximum(np.square(a).sum(1)[:, None] + np.square(b).sum(1) - 2 * a @ b.T, 0) / a.shape[1]
    rows, partner = linear_sum_assignment(cost)
    scores = {"layer_mse": float(cost[rows, partner].mean())}
    if "order" in found:
        layers = a[:-1].reshape(len(a) - 1, -1, 3)
        shows = (layers != a[-1].reshape(-1, 3)).any(2)
        rank = np.append(found["order"][0], np.full(len(b), 256))[partner]
        weight = right = 0.0
        for i, j in np.argwhere(_in_front(true)):
            pair = np.square(layers[i] - layers[j])[shows[i] & shows[j]].sum()
            weight, right = weight + pair, right + pair * (rank[i] < rank[j])
        if weight:
            scores |= {"order": right / weight, "order_weight": weight}
    return scores


def _in_front(true: Arrays) -> np.ndarray:
    """(K, K): whether object i is before object j. Without an `order`, the one that shows where both are is."""
    if "order" in true:
        return true["order"][0][:, None] < true["order"][0]
    covers = (true["amodal"][0] > 127).reshape(true["amodal"].shape[1], -1).astype(np.float32)
    hides = (true["label"][0].ravel() == np.arange(1, len(covers) + 1)[:, None]) @ covers.T
    return hides > hides.T


def _layers(scene: Arrays, at_least: int) -> np.ndarray:
    alpha, background = scene["amodal"][0, ..., None] / 255, scene["background"][0] / 255
    layers = np.tile(background, (max(at_least, len(alpha)), 1, 1, 1))
    layers[: len(alpha)] += alpha * (scene["appearance"][0] / 255 - background)
    return layers.reshape(len(layers), -1)
