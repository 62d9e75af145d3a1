"""Complete masks, which users store as 0 to 255, as 0 and 1, or as floats from 0 to 1."""

import math
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np

from wholepart.data.layout import BYTES, Field
from wholepart.errors import InputError

SCANNED_VALUES = 1 << 26  # A scene with more is looked through a view at a time.


def with_byte_opacities(fields: Mapping[str, Field], origin: str) -> dict[str, Field]:
    """The fields, with `amodal` on the scale from 0 to 255."""
    if "amodal" not in fields or fields["amodal"].dtype.kind not in "iuf":
        return dict(fields)
    return {**fields, "amodal": Opacities(fields["amodal"], origin)}


class Opacities:
    """1 is opaque if no value in the whole field is greater. One scene cannot tell: its masks may just be faint."""

    def __init__(self, stored: Field, origin: str) -> None:
        self.stored = stored
        self.origin = origin
        self.shape = stored.shape
        self.dtype = BYTES

    def __getitem__(self, where: Any) -> np.ndarray:
        values = np.asarray(self.stored[where])
        highest = values.max(initial=0)
        if values.dtype != BYTES and not 0 <= values.min(initial=0) <= highest <= 255:
            raise InputError(f"{self.origin}: 'amodal' must hold opacities from 0 to 1, or from 0 to 255")
        if 0 < highest <= 1 and self._is_one_opaque:
            values = values * np.uint8(255)
        return (values.round() if values.dtype.kind == "f" else values).astype(BYTES, copy=False)

    @cached_property
    def _is_one_opaque(self) -> bool:
        is_large = math.prod(self.shape[1:]) > SCANNED_VALUES
        places = np.ndindex(self.shape[:2]) if is_large else range(self.shape[0])
        return all(np.max(self.stored[place], initial=0) <= 1 for place in places)
