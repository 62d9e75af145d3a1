"""The formulas of the scores. Everything about two label maps follows from their contingency table."""

from collections.abc import Mapping

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.special import entr, gammaln

Arrays = Mapping[str, np.ndarray]


def psnr(squared_error: np.ndarray) -> np.ndarray:
    """In dB, of a mean squared error of colours from 0 to 1. A perfect image gets 100."""
    return -10 * np.log10(squared_error + 1e-10)


def contingency(true: np.ndarray, found: np.ndarray, kept: np.ndarray | None = None) -> np.ndarray:
    """Pixel counts (V, true label, found label) of label maps (V, ...), or of their `kept` pixels."""
    shape = len(true), int(true.max(initial=0)) + 1, int(found.max(initial=0)) + 1
    view = np.arange(len(true)).reshape(-1, *[1] * (true.ndim - 1))
    cell = (view * shape[1] + true) * shape[2] + found
    return np.bincount(cell.ravel() if kept is None else cell[kept], minlength=np.prod(shape)).reshape(shape)


def iou(both: np.ndarray, true_area: np.ndarray, found_area: np.ndarray) -> np.ndarray:
    """Intersection over union of every pair of masks; 0 for two empty ones."""
    return both / np.maximum(true_area[..., None] + found_area[..., None, :] - both, 1)


def best_ious(tables: np.ndarray) -> np.ndarray:
    """MulMON's mIoU of each view: each visible true mask, background included, takes its best slot if over 0.05."""
    area = tables.sum(2)
    best = iou(tables, area, tables.sum(1)).max(2)
    return (best * (best > 0.05)).sum(1) / (area > 0).sum(1)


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
    log_factorial = gammaln(np.arange(total + 1) + 1.0)
    b = columns[:, None]
    chance = 0.0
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
    """The chance of `count` objects when each is sampled with its own probability."""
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
    alpha = scene["amodal"][0, ..., None] / 255
    background = scene["background"][0] / 255
    layers = np.tile(background, (max(at_least, len(alpha)), 1, 1, 1))
    layers[: len(alpha)] += alpha * (scene["appearance"][0] / 255 - background)
    return layers.reshape(len(layers), -1)
