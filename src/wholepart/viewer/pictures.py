"""The pictures that the viewer shows of a scene, each with a key that says how to read it."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from jaxtyping import Float, UInt8
from matplotlib import colormaps
from numpy import ndarray
from PIL import Image
from torch import Tensor

from wholepart.cameras import Cameras
from wholepart.evaluation.uncertainty import uncertainty
from wholepart.images import fit_inside
from wholepart.scene import Scene
from wholepart.scene3d.scene import Scene3D
from wholepart.sheets import colour_labels, evenly_spaced
from wholepart.viewer import markup
from wholepart.viewer.study import Study

UNCERTAINTY = "uncertainty"
DEPTH_COLOURS = "turbo_r"
SPREAD_COLOURS = "viridis"
DEPTH_MARGIN = 0.3  # canonical units before the nearest object and behind the farthest, that the colours also span
LEAST_SPREAD = 1 / 255
SPREAD_QUANTILE = 0.99  # of the pixels that vary at all, which is drawn brightest
STRIP_SIDE = 96
STRIP_COLUMNS = 4
STRIP_ROWS = 3


@dataclass(frozen=True)
class Picture:
    image: Float[Tensor, "H W 3"]
    key: str = ""
    """As HTML."""

    @property
    def pixels(self) -> UInt8[ndarray, "H W 3"]:
        return as_bytes(self.image)


def picture(study: Study, mode: str, camera: Cameras, chosen: int | None = None) -> Picture:
    """Where a scene has nothing to show in a mode, this is its image, with a key that says why."""
    return MODES[mode](study, camera, chosen)


def label_key(scene: Scene) -> str:
    labels = scene.present.nonzero()[:, 0] + 1
    names = [f"object {label}" for label in labels.tolist()]
    return markup.swatches(dict(zip(names, colour_labels(labels).tolist(), strict=True)))


def layers_strip(scene: Scene) -> UInt8[ndarray, "H W 3"]:
    """Of a flat scene: each complete object on the background, from front to back."""
    scenes = scene.batched()
    rendering = scenes.render(scenes.cameras.resized(*fit_inside(scenes.cameras.size or (1, 1), STRIP_SIDE)))
    return strip(as_bytes(rendering.single_objects(scenes.present, on_background=True)[0]))


def strip(pictures: UInt8[ndarray, "V h w 3"]) -> UInt8[ndarray, "H W 3"]:
    """Small copies in rows. Of very many, some that are evenly spaced."""
    shown = pictures[evenly_spaced(range(len(pictures)), STRIP_COLUMNS * STRIP_ROWS)]
    height, width = fit_inside((pictures.shape[1], pictures.shape[2]), STRIP_SIDE)
    rows = -(-len(shown) // STRIP_COLUMNS)
    sheet = Image.new("RGB", ((width + 2) * STRIP_COLUMNS, (height + 2) * rows), "white")
    for number, pixels in enumerate(shown):
        row, column = divmod(number, STRIP_COLUMNS)
        sheet.paste(Image.fromarray(pixels).resize((width, height)), (column * (width + 2), row * (height + 2)))
    return np.asarray(sheet)


def as_bytes(images: Float[Tensor, "*shape"]) -> UInt8[ndarray, "*shape"]:
    return (255 * images.clamp(0, 1)).round().byte().cpu().numpy()


def _image(study: Study, camera: Cameras, chosen: int | None) -> Picture:
    return Picture(study.scene.render(camera, layers=False).image[0])


def _image_instead(study: Study, camera: Cameras, reason: str) -> Picture:
    return Picture(_image(study, camera, None).image, markup.line(f"{reason}, so this is its image."))


def _labels(study: Study, camera: Cameras, chosen: int | None) -> Picture:
    return Picture(colour_labels(study.scene.render(camera, layers=False).label[0]), label_key(study.scene))


def _depth(study: Study, camera: Cameras, chosen: int | None) -> Picture:
    """The colours span the objects, and not the whole background."""
    rendering = study.scene.render(camera, layers=False).to("cpu")
    label = rendering.label[0]
    if rendering.depth is None or not isinstance(study.scene, Scene3D):
        if rendering.order is None:
            return _image_instead(study, camera, "This scene has no depth and no order")
        rank = torch.cat([torch.ones(1), rendering.order[0] / study.scene.count.cpu().clamp(min=1)])
        key = markup.line("The objects' order; this model has no depth in units.")
        return Picture(_coloured(rank[label], DEPTH_COLOURS), key + _bar(DEPTH_COLOURS, "in front", "background"))

    depth = rendering.depth[0]
    margin = DEPTH_MARGIN * study.frame.unit
    spanned = depth[label > 0] if label.any() else depth
    near, far = max(0, float(spanned.min()) - margin), float(spanned.max()) + margin
    metres = study.original.metres_per_unit
    near_text, far_text = (f"{end:.3g} units" if metres is None else f"{end * metres:.3g} m" for end in (near, far))
    key = markup.line("Along the camera's axis.") + _bar(DEPTH_COLOURS, f"near: {near_text}", f"far: {far_text}")
    return Picture(_coloured((depth - near) / (far - near), DEPTH_COLOURS), key)


def _single_object(study: Study, camera: Cameras, chosen: int | None) -> Picture:
    present = study.scene.present.nonzero()[:, 0].tolist()
    if not present:
        return _image_instead(study, camera, "This scene has no objects")
    k = present[0] if chosen is None else chosen
    rendering = study.scene.render(camera)
    alpha = rendering.amodal[0, k, ..., None]
    words = f"Object {k + 1}, with the parts that others hide." if k in present else f"Object {k + 1} is hidden."
    return Picture(rendering.background[0].lerp(rendering.appearance[0, k], alpha), markup.line(words))


def _uncertainty(study: Study, camera: Cameras, chosen: int | None) -> Picture:
    if study.original.sample_posterior is None:
        return _image_instead(study, camera, "Only a scene that was inferred here has an uncertainty")
    if study.lacks_posterior_samples:
        return _image_instead(study, camera, "This scene's posterior has not been sampled yet")
    calibration = study.original.model.calibration if study.original.model else None
    spread = (uncertainty(study.posterior_samples, camera, calibration)[0].cpu() / 3).sqrt()
    varying = spread[spread > LEAST_SPREAD]
    top = float(varying.quantile(SPREAD_QUANTILE)) if len(varying) else LEAST_SPREAD
    measure = "The colour's standard deviation over" if calibration is None else "The colour's expected error, from"
    words = f"{measure} {len(study.posterior_samples)} samples of the posterior, where white is 1."
    key = markup.line(words + " It is of the scene before your edits." * study.is_edited)
    return Picture(_coloured(spread / top, SPREAD_COLOURS), key + _bar(SPREAD_COLOURS, "sure: 0", f"unsure: {top:.2g}"))


def _coloured(values: Float[Tensor, "H W"], colours: str) -> Float[Tensor, "H W 3"]:
    return torch.from_numpy(colormaps[colours](values.clamp(0, 1).numpy())[..., :3]).float()


def _bar(colours: str, left: str, right: str) -> str:
    return markup.colour_bar(colormaps[colours](np.linspace(0, 1, 9)).tolist(), left, right)


MODES: dict[str, Callable[[Study, Cameras, int | None], Picture]] = {
    "image": _image,
    "labels": _labels,
    "depth": _depth,
    "single object": _single_object,
    UNCERTAINTY: _uncertainty,
}
