"""Contact sheets: small pictures in captioned panels, one scene a row."""

from collections.abc import Mapping, Sequence
from io import BytesIO

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFont
from PIL.PngImagePlugin import PngInfo
from torch import Tensor

from wholepart.files import Target, replacing, signature_of
from wholepart.images import fit_inside

# Lengths are in pixels.
TILE = 96
GAP = 2
MARGIN = 10
CAPTION = 22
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


def sheet(panels: Mapping[str, Tensor], side: int = TILE) -> Image.Image:
    """Panels of tiles (rows, columns, H, W, 3) side by side, each under its caption."""
    rows, _, height, width, _ = next(iter(panels.values())).shape
    resample = Image.Resampling.NEAREST if max(height, width) < side else Image.Resampling.BOX
    height, width = fit_inside((height, width), side)
    widths = [max(TILE, tiles.shape[1] * (width + GAP)) + MARGIN for tiles in panels.values()]
    picture = Image.new("RGB", (MARGIN + sum(widths), CAPTION + rows * (height + GAP) + MARGIN), (244, 244, 244))
    draw = ImageDraw.Draw(picture)
    font = ImageFont.load_default(13)
    left = MARGIN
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
    ImageDraw.Draw(picture).text((MARGIN, 1), caption, "black", ImageFont.load_default(16))
    picture.paste(part, (0, CAPTION))
    return picture


def save_sheets(path: Target, *sheets: Image.Image) -> None:
    """Writes sheets, one below the other, as a PNG."""
    picture = Image.new("RGB", (max(s.width for s in sheets), sum(s.height for s in sheets)), (244, 244, 244))
    top = 0
    for part in sheets:
        picture.paste(part, (0, top))
        top += part.height
    metadata = PngInfo()
    metadata.add_text("Comment", signature_of(path))
    with replacing(path) as target:
        picture.save(target, "PNG", pnginfo=metadata)


def evenly_spaced(items: Sequence[int], most: int) -> list[int]:
    """At most `most` of the items, evenly spaced."""
    count = min(most, len(items))
    return [items[i * len(items) // count] for i in range(count)]


def as_png(picture: Image.Image) -> bytes:
    file = BytesIO()
    picture.save(file, "PNG")
    return file.getvalue()
