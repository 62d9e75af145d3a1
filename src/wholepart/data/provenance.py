"""What a set knows of its source beside the arrays: names, files, the unit of length, and the way back to a photo."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Shaped
from numpy import ndarray

from wholepart.data.window import Size, Window, bands, nearest

NOT_IN_FILE_NAMES = re.compile(r'[\x00-\x1f/\\:*?"<>|\ud800-\udfff]|^\.')


class Provenance:
    """That of a source without names, whose views are stored as they are read. Sources that know more extend it.

    A `row` is a scene's place in the whole source.
    """

    def __init__(self, files: Iterable[Path] = (), metres_per_unit: float | None = None) -> None:
        self.files = [file.absolute() for file in files]
        self.metres_per_unit = metres_per_unit

    def paths(self) -> list[Path]:
        return list(self.files)

    def origin(self, row: int) -> str | None:
        """Where a user would look to mend a scene, if that is not the source as a whole."""
        return None

    def scene_name(self, row: int) -> str | None:
        return None

    def rgbd(self, row: int) -> dict[str, Any] | None:
        return None

    def view_names(self, row: int) -> list[str] | None:
        """Those of the padding at the end may be left out."""
        return None

    def to_photo(
        self, row: int, view: int, values: Shaped[ndarray, "h w"], window: Window, size: Size
    ) -> Shaped[ndarray, "H W"]:
        """`values` show `window` of a view, and the source's views have `size`."""
        return np.concatenate([nearest(values, *window.from_source(x, y)) for x, y in bands(size)])


def distinct_file_names(names: Sequence[str]) -> list[str]:
    """The names, fit for files on any system, and numbered where they would name the same file. '' stays as it is."""
    safe = [NOT_IN_FILE_NAMES.sub("_", name) for name in names]
    reserved = {name.casefold() for name in safe}
    last_number: dict[str, int] = {}
    distinct = []
    for name in safe:
        key = name.casefold()
        if not name or key not in last_number:
            last_number[key] = 1
            distinct.append(name)
            continue
        number = last_number[key] + 1
        while f"{key}-{number}" in reserved:
            number += 1
        last_number[key] = number
        distinct.append(f"{name}-{number}")
    return distinct
