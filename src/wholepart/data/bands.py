"""Large views, a band of rows at a time, so that their fields are never in memory whole and at their full size."""

from collections.abc import Iterator, Mapping

import numpy as np

from wholepart.data.layout import LAYOUT
from wholepart.data.window import BAND_PIXELS, Size


def in_bands(arrays: Mapping[str, np.ndarray], size: Size) -> Iterator[dict[str, np.ndarray]]:
    """Fields of a scene file, as bands of views of `size`, from the top down. Those without pixels are in every band.

    A field that is smaller is enlarged. Each pixel takes the nearest one's value, so that labels, masks and colours
    still agree.
    """
    height, width = size
    step = max(1, BAND_PIXELS // width)
    for top in range(0, height, step):
        rows = range(top, min(top + step, height))
        yield {name: _band(name, array, rows, size) for name, array in arrays.items()}


def _band(name: str, array: np.ndarray, rows: range, size: Size) -> np.ndarray:
    axes = LAYOUT[name][1]
    if "H" not in axes:
        return array
    row_axis = array.ndim - len(axes) + axes.index("H")
    height, width = array.shape[row_axis : row_axis + 2]
    before = (slice(None),) * row_axis
    if (height, width) == size:
        return array[*before, rows.start : rows.stop]
    source_rows = (2 * np.array(rows) + 1) * height // (2 * size[0])
    source_columns = (2 * np.arange(size[1]) + 1) * width // (2 * size[1])
    # Widening comes first, while there are few rows, since repeating whole rows is far quicker.
    widened = array[*before, source_rows[0] : source_rows[-1] + 1].take(source_columns, row_axis + 1)
    return widened.take(source_rows - source_rows[0], row_axis)
