"""tabletop3d beside two other ways to segment a table, on the same views. DATA is like `household`, in any units.

python benchmarks/peers.py dbscan DATA          # needs scikit-learn
python benchmarks/peers.py sam DATA [SCENES]    # needs transformers, and downloads SAM 2.1 tiny

Both peers are helped. DBSCAN gets the support plane, and the best of several radii for the scored scenes themselves.
The truth picks the best of SAM's masks, which overlap and include the table and the room.
"""

import statistics
import sys
import time

import numpy as np
import torch
from tabletop3d import FIVE, THREE, seconds_for_a_scene
from timing import finish, show
from torch.nn.functional import interpolate

import wholepart
from wholepart.evaluation import metrics
from wholepart.geometry.pinholes import Pinholes

# These three are shares of the cameras' distance, which is about 0.8 m in `household`.
RADII = (0.007, 0.01, 0.014, 0.02, 0.028)
CLEARANCE = 0.008
REACH = 0.55
LEAST_NEIGHBOURS = 5
LEAST_PIXELS = 30

SAM = "facebook/sam2.1-hiera-tiny"
SAM_SIDE = 1024
PROMPTS_ALONG = 16
PROMPTS_AT_ONCE = 32
PIXEL_MEAN, PIXEL_DEVIATION = torch.tensor([0.485, 0.456, 0.406]), torch.tensor([0.229, 0.224, 0.225])
LEAST_QUALITY = 0.8
LEAST_STABILITY = 0.9
MOST_OVERLAP = 0.7


def masks_of(label: np.ndarray) -> np.ndarray:
    """(K, pixels), for each label but 0."""
    return label.reshape(1, -1) == np.unique(label[label > 0])[:, None]


def overlaps(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    both = first.astype(np.float32) @ second.astype(np.float32).T
    return metrics.iou(both, first.sum(1), second.sum(1))


def object_iou(true_label: np.ndarray, masks: np.ndarray) -> float:
    return metrics.matched_iou(overlaps(masks_of(true_label), masks))


def clustered(views: wholepart.Views, scene: wholepart.Scene3D, radius: float) -> np.ndarray:
    """Labels (V, H, W) of the points above the support, near enough to be on the table."""
    from sklearn.cluster import DBSCAN

    cameras = Pinholes.of(views.cameras)
    distance = float((cameras.eyes - scene.support_point).norm(dim=1).mean())
    points = (cameras.unproject(views.depth) - scene.support_point).float() / distance
    is_above = (points @ scene.up.float() > CLEARANCE) & (points.norm(dim=-1) < REACH) & (views.depth > 0)
    cluster = DBSCAN(radius, min_samples=LEAST_NEIGHBOURS).fit_predict(points[is_above].numpy()) + 1
    label = np.zeros(is_above.shape, int)
    label[is_above.numpy()] = cluster * (np.bincount(cluster)[cluster] >= LEAST_PIXELS)
    return label


def dbscan(data: str) -> None:
    scenes = wholepart.read(data)
    model = wholepart.load("tabletop3d-toys")
    for observed in ([0], THREE):
        # Both hold rows of IoU, a right count, and seconds.
        ours = []
        theirs = {radius: [] for radius in RADII}
        for number, views in enumerate(scenes):
            truth = scenes.arrays([number], ["label", "count"], observed)
            seen = views.select(observed)

            def scored(label: np.ndarray, start: float, truth: dict[str, np.ndarray] = truth) -> tuple[float, ...]:
                spent = time.perf_counter() - start
                masks = masks_of(label)
                return object_iou(truth["label"], masks), len(masks) == truth["count"][0], spent

            start = time.perf_counter()
            scene = model.infer(seen)
            ours.append(scored(scene.render(layers=False).label.numpy(), start))
            for radius, rows in theirs.items():
                start = time.perf_counter()
                rows.append(scored(clustered(seen, scene, radius), start))
        best = max(RADII, key=lambda radius: np.mean(theirs[radius], 0)[0])
        results = {f"DBSCAN of radius {best}": np.mean(theirs[best], 0), "tabletop3d": np.mean(ours, 0)}
        for name, (iou, count, spent) in results.items():
            show(f"{len(observed)} with depth, {name}: counts {count:.2f} in {spent:.2g} s, object IoU", iou, "")
        their_error, our_error = (1 - result[0] for result in results.values())
        show(f"{len(observed)} with depth: tabletop3d's error, over DBSCAN's", our_error / their_error, "", 0.5)


@torch.inference_mode()
def automatic_masks(network: torch.nn.Module, image: torch.Tensor) -> np.ndarray:
    """Masks (K, pixels) from a grid of point prompts: the good and stable ones, without near copies."""
    pixels = ((image - PIXEL_MEAN) / PIXEL_DEVIATION).movedim(-1, 0)[None]
    embeddings = network.get_image_embeddings(interpolate(pixels, (SAM_SIDE, SAM_SIDE), mode="bilinear"))
    line = (torch.arange(PROMPTS_ALONG) + 0.5) * SAM_SIDE / PROMPTS_ALONG
    masks, qualities = [], []
    for prompts in torch.cartesian_prod(line, line).split(PROMPTS_AT_ONCE):
        answer = network(image_embeddings=embeddings, input_points=prompts[None, :, None], multimask_output=True)
        logits, quality = answer.pred_masks.flatten(0, 2), answer.iou_scores.flatten()
        stability = (logits > 1).sum((1, 2)) / (logits > -1).sum((1, 2)).clamp(min=1)
        is_good = (quality > LEAST_QUALITY) & (stability > LEAST_STABILITY)
        masks.append(interpolate(logits[is_good, None], image.shape[:2], mode="bilinear").flatten(1) > 0)
        qualities.append(quality[is_good])
    ranked = torch.cat(masks)[torch.cat(qualities).argsort(descending=True)].numpy()
    table = overlaps(ranked, ranked)
    kept = []
    for candidate in range(len(ranked)):
        if (table[candidate, kept] < MOST_OVERLAP).all():
            kept.append(candidate)
    return ranked[kept]


def sam(data: str, count: str = "5") -> None:
    from transformers import Sam2Model

    scenes = wholepart.read(data)
    network = Sam2Model.from_pretrained(SAM).eval()
    model = wholepart.load("tabletop3d-toys").adjust(use_depth=False)
    ours, theirs, found, times = [], [], [], []
    for number in range(int(count)):
        views = scenes[number]
        truth = scenes.arrays([number], ["label"], [0])["label"]
        start = time.perf_counter()
        masks = automatic_masks(network, views.image[0])
        times.append(time.perf_counter() - start)
        theirs.append(object_iou(truth, masks))
        found.append(len(masks))
        label = model.infer(views.select(FIVE)).render(views.cameras.select([0])).label
        ours.append(object_iou(truth, masks_of(label.numpy())))
    show(f"SAM: object IoU in view 0, with the best of {np.mean(found):.0f} masks", np.mean(theirs), "")
    show("tabletop3d, from 5 photos: object IoU in view 0", np.mean(ours), "")
    their_seconds = len(FIVE) * statistics.median(times)
    our_seconds = seconds_for_a_scene(data, use_depth=False)
    name = f"5 photos take SAM {their_seconds:.3g} s and tabletop3d {our_seconds:.3g} s"
    show(name, their_seconds / our_seconds, "times", least=30)


if __name__ == "__main__":
    {"dbscan": dbscan, "sam": sam}[sys.argv[1]](*sys.argv[2:])
    finish()
