"""Lenses that bend rays: where a point of the ideal pinhole image lies in the photo, and the reverse.

The models and their parameters' names are OpenCV's and COLMAP's.
"""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Literal

import numpy as np
from numpy import ndarray

NEWTON_STEPS = 30
NEWTON_DELTA = 1e-3  # In pixels, for the derivatives.
NEWTON_TOLERANCE = 1e-2  # In pixels.

Model = Literal["opencv", "fisheye", "aria fisheye", "field of view", "division", "unified"]
Points = tuple[ndarray, ndarray]  # x and y, in arrays that broadcast together


@dataclass(frozen=True, slots=True)
class Distortion:
    model: Model = "opencv"
    k1: float = 0
    k2: float = 0
    k3: float = 0
    k4: float = 0
    k5: float = 0
    k6: float = 0
    p1: float = 0
    p2: float = 0
    s1: float = 0
    s2: float = 0
    s3: float = 0
    s4: float = 0
    omega: float = 0
    alpha: float = 0
    beta: float = 0

    @staticmethod
    def of(model: Model, values: Mapping[str, float]) -> "Distortion | None":
        """From those of `values` that name a coefficient. None if the lens is a pinhole's."""
        given = {field.name: float(values[field.name]) for field in fields(Distortion)[1:] if field.name in values}
        if not np.isfinite(list(given.values())).all():
            raise ValueError(f"its lens distortion is not finite: {given}")
        return Distortion(model, **given) if "fisheye" in model or any(given.values()) else None

    def applied(self, x: ndarray, y: ndarray) -> Points:
        """To points on the plane at depth 1."""
        radius = np.sqrt(x * x + y * y).clip(1e-8)
        if "fisheye" in self.model:
            to_angle = np.arctan(radius) / radius
            x, y = x * to_angle, y * to_angle
            radius = radius * to_angle
        gain = self._radial_gain(radius)
        if self.model == "aria fisheye":  # Its other terms act on the point that the radial one gives.
            x, y = x * gain, y * gain
            radius = radius * gain
            gain = np.ones_like(gain)
        r2 = radius * radius
        shift_x = 2 * self.p1 * x * y + self.p2 * (r2 + 2 * x * x) + r2 * (self.s1 + r2 * self.s2)
        shift_y = 2 * self.p2 * x * y + self.p1 * (r2 + 2 * y * y) + r2 * (self.s3 + r2 * self.s4)
        return x * gain + shift_x, y * gain + shift_y

    def _radial_gain(self, radius: ndarray) -> ndarray:
        r2 = radius * radius
        if self.model == "field of view":
            return np.arctan(2 * radius * np.tan(self.omega / 2)) / (radius * self.omega)
        if self.model == "division":
            return 2 / (1 + np.sqrt(1 - 4 * self.k1 * r2))
        if self.model == "unified":
            return 1 / (self.alpha * np.sqrt(self.beta * r2 + 1) + 1 - self.alpha)
        low_terms = 1 + r2 * (self.k1 + r2 * (self.k2 + r2 * self.k3))
        high_terms = r2 * (self.k4 + r2 * (self.k5 + r2 * self.k6))
        return low_terms / (1 + high_terms) if self.model == "opencv" else low_terms + r2 * r2 * r2 * high_terms


@dataclass(frozen=True, slots=True)
class Lens:
    """In the pixels of its photo, whose first has its centre at (0.5, 0.5)."""

    fx: float
    fy: float
    cx: float
    cy: float
    distortion: Distortion | None = None

    @property
    def intrinsics(self) -> tuple[float, float, float, float]:
        return self.fx, self.fy, self.cx, self.cy

    def rescaled(self, declared: tuple[float, float], size: tuple[int, int]) -> "Lens":
        """For a photo of `size`, when the lens was measured on one of the `declared` (height, width)."""
        if declared == size:
            return self
        along_x = size[1] / declared[1]
        along_y = size[0] / declared[0]
        return replace(self, fx=self.fx * along_x, fy=self.fy * along_y, cx=self.cx * along_x, cy=self.cy * along_y)

    def distorted(self, x: ndarray, y: ndarray) -> Points:
        """Where pixels of the pinhole image with the same intrinsics lie in the photo. NaN where there is no ray."""
        if self.distortion is None:
            return x, y
        with np.errstate(all="ignore"):
            x, y = self.distortion.applied((x - self.cx) / self.fx, (y - self.cy) / self.fy)
            return self.fx * x + self.cx, self.fy * y + self.cy

    def undistorted(self, photo_x: ndarray, photo_y: ndarray) -> Points:
        """The reverse, by Newton's method. NaN where no pinhole could see what the photo does."""
        x, y = np.broadcast_arrays(photo_x, photo_y)
        target = np.stack([x, y])
        with np.errstate(all="ignore"):
            for _ in range(NEWTON_STEPS):
                reached = np.stack(self.distorted(x, y))
                miss = target - reached
                by_x = (np.stack(self.distorted(x + NEWTON_DELTA, y)) - reached) / NEWTON_DELTA
                by_y = (np.stack(self.distorted(x, y + NEWTON_DELTA)) - reached) / NEWTON_DELTA
                determinant = by_x[0] * by_y[1] - by_x[1] * by_y[0]
                is_close = np.hypot(*miss) < NEWTON_TOLERANCE
                if is_close.all():
                    break
                x = x + (miss[0] * by_y[1] - miss[1] * by_y[0]) / determinant
                y = y + (miss[1] * by_x[0] - miss[0] * by_x[1]) / determinant
        # Far from the middle, a polynomial folds back. The solutions there mirror the image, or turn it about.
        is_found = is_close & (determinant > 0) & (by_x[0] + by_y[1] > 0)
        return np.where(is_found, x, np.nan), np.where(is_found, y, np.nan)
