"""Sheets of small pictures: one scene a row, in captioned panels."""

from collections.abc import Mapping, Sequence
from io import BytesIO
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFont
from torch import Tensor

from wholepart.cameras import Cameras
from wholepart.data.scene_set import SceneSet
from wholepart.files import replacing
from wholepart.models.base import Model
from wholepart.models.layered.scene import LayeredScene
from wholepart.parts.layers import fit_inside
from wholepart.scene import Rendering, Scene
from wholepart.views import Views

TILE, GAP, MARGIN, CAPTION = 96, 2, 10, 22
MAX_ROWS = 8
PALETTE = torch.tensor(
    [
        [230, 85, 13], [49, 130, 189], [49, 163, 84], [253, 208, 80], [158, 118, 200], [80, 208, 210],
        [240, 130, 180], [170, 215, 90], [165, 110, 70], [225, 225, 225], [200, 40, 70], [130, 175, 250],
    ]
) / 255  # fmt: skip


def colour_labels(label: Tensor) -> Tensor:
    """Labels (...) as colours (..., 3), on a dark background."""
    label = label.cpu().long()
    return torch.where(label[..., None] > 0, PALETTE[(label - 1) % len(PALETTE)], 0.12)


def single_objects(rendering: Rendering, present: Tensor, *, on_background: bool = False) -> Tensor:
    """Each complete object of the first view alone, by default on white, the nearest first: (S, K, H, W, 3)."""
    alpha, behind = rendering.amodal[:, 0, ..., None], rendering.background[:, :1] if on_background else 1
    rank = (~present).byte() if rendering.order is None else rendering.order[:, 0]
    first = rank.argsort(dim=1, stable=True)[:, : max(1, int(present.sum(1).max()))]
    return (alpha * rendering.appearance[:, 0] + (1 - alpha) * behind).take_along_dim(first[..., None, None, None], 1)


def prediction_sheet(model: Model, views: Views, observed: list[int]) -> Image.Image:
    """For a batch of scenes: what the model saw, two other views with its predictions, and the objects it found."""
    if model.single_view:
        return layer_sheet(model, views.select(observed[:1]))
    seen = views.select(observed)
    others = [view for view in range(views.num_views) if view not in observed]
    shown = views.select(_spread(others or observed, 2))
    scene = model.infer(seen)
    rendering = scene.render(_small(shown.cameras))
    return sheet(
        {
            "observed": seen.image[:, _spread(range(len(observed)), 3)],
            "truth (unseen)" if others else "truth": shown.image,
            "predicted": rendering.image,
            "masks": colour_labels(rendering.label),
            "single objects": single_objects(rendering, scene.present),
        }
    )


def layer_sheet(model: Model, views: Views) -> Image.Image:
    """For a batch of single images: each, what the model makes of it, and its complete objects from front to back."""
    scene = model.infer(views)
    rendering = scene.render(_small(views.cameras))
    masks, objects = colour_labels(rendering.label), single_objects(rendering, scene.present, on_background=True)
    return sheet({"image": views.image, "predicted": rendering.image, "masks": masks, "complete objects": objects})


def sample_sheet(scenes: Scene) -> Image.Image:
    """Invented scenes from several sides, with their masks and objects."""
    rendering = scenes.render(_small(scenes.cameras.select(_spread(range(scenes.cameras.num_views), 5))))
    return sheet(
        {
            "invented scenes": rendering.image,
            "masks": colour_labels(rendering.label[:, :2]),
            "single objects": single_objects(rendering, scenes.present, on_background=isinstance(scenes, LayeredScene)),
        }
    )


def data_sheet(scenes: SceneSet) -> Image.Image:
    """Some views of the first scenes, with their labels if they have any. Single views fill the rows."""
    columns = 6 if "label" in scenes.fields else 12
    views, count = _spread(range(scenes.num_views), columns), min(len(scenes), MAX_ROWS)
    caption = f"views {', '.join(map(str, views))}"
    if scenes.num_views == 1:
        caption, columns = "the first scenes", min(columns, len(scenes))
        count = min(len(scenes) // columns, MAX_ROWS // 2) * columns
    arrays = scenes.shrunk(TILE).arrays(range(count), ("image", "label"), views)
    panels = {caption: torch.from_numpy(arrays["image"]) / 255}
    if "label" in arrays:
        panels["labels"] = colour_labels(torch.from_numpy(arrays["label"]))
    if scenes.num_views == 1:
        panels = {name: tiles[:, 0].unflatten(0, (-1, columns)) for name, tiles in panels.items()}
    return sheet(panels)


def rendering_png(rendering: Rendering) -> bytes:
    """For a notebook: some views of the first scenes, with their masks and objects."""
    rendering = rendering.batched()[:MAX_ROWS]
    views, present = _spread(range(rendering.image.shape[1]), 4), rendering.amodal.flatten(3).any(3).any(1)
    panels = {"image": rendering.image[:, views], "masks": colour_labels(rendering.label[:, views])}
    sheet(panels | {"single objects": single_objects(rendering, present, on_background=True)}).save(
        file := BytesIO(), "PNG"
    )
    return file.getvalue()


def sheet(panels: Mapping[str, Tensor], side: int = TILE) -> Image.Image:
    """Panels of tiles (rows, columns, H, W, 3) side by side, each under its caption."""
    rows, _, height, width, _ = next(iter(panels.values())).shape
    resample = Image.Resampling.NEAREST if max(height, width) < side else Image.Resampling.BOX
    height, width = fit_inside((height, width), side)
    widths = [max(TILE, tiles.shape[1] * (width + GAP)) + MARGIN for tiles in panels.values()]
    picture = Image.new("RGB", (MARGIN + sum(widths), CAPTION + rows * (height + GAP) + MARGIN), (244, 244, 244))
    draw, font, left = ImageDraw.Draw(picture), ImageFont.load_default(13), MARGIN
    for (caption, tiles), panel_width in zip(panels.items(), widths, strict=True):
        draw.text((left, 4), caption, "black", font)
        pixels = (255 * tiles.detach()).round().byte().cpu().numpy()
        for row, column in np.ndindex(pixels.shape[:2]):
            tile = Image.fromarray(pixels[row, column]).resize((width, height), resample)
            picture.paste(tile, (left + column * (width + GAP), CAPTION + row * (height + GAP)))
        left += panel_width
    return picture


def captioned(caption: str, part: Image.Image) -> Image.Image:
    """A sheet under a title."""
    picture = Image.new("RGB", (part.width, part.height + CAPTION), (244, 244, 244))
    ImageDraw.Draw(picture).text((MARGIN, 4), caption, "black", ImageFont.load_default(16))
    picture.paste(part, (0, CAPTION))
    return picture


def save_sheets(path: Path, *sheets: Image.Image) -> None:
    """Writes sheets, one below the other, as a PNG."""
    picture = Image.new("RGB", (max(s.width for s in sheets), sum(s.height for s in sheets)), (244, 244, 244))
    top = 0
    for part in sheets:
        picture.paste(part, (0, top))
        top += part.height
    with replacing(path) as target:
        picture.save(target, "PNG")


def _small(cameras: Cameras) -> Cameras:
    """Larger images would only be shrunk to tiles."""
    assert cameras.size is not None
    return cameras.resized(*fit_inside(cameras.size, min(max(cameras.size), 2 * TILE)))


def _spread(items: Sequence[int], most: int) -> list[int]:
    """At most `most` of the items, evenly spaced."""
    count = min(most, len(items))
    return [items[i * len(items) // count] for i in range(count)]
