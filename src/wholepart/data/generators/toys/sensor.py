"""A real rig's faults: exposure, white balance, blur and noise in colour; noise, holes and misalignment in depth."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float
from numpy import ndarray
from numpy.random import Generator
from PIL import Image
from scipy import ndimage

from wholepart.data.generators.toys.materials import log_uniform

DEPTH_STEP = 0.02  # A jump in depth of more than this is an edge, at which a sensor fails.
FARTHEST = 3.5


@dataclass(frozen=True)
class Sensor:
    """The faults of one capture. Lengths in an image are in pixels."""

    gain: Float[ndarray, " 3"]
    gamma: float
    exposure_spread: float
    """The standard deviation of the log of exposure from view to view."""
    blur: float
    sharpening: float
    noise: float
    aim_error: float
    """The standard deviation of the shift that a view's error in pose makes."""
    depth_noise: float
    """Its standard deviation at a distance of one metre."""
    depth_warp: float
    depth_shift: Float[ndarray, " 2"]
    """Between the depth map and the colour image."""
    depth_holes: float

    @staticmethod
    def draw(rng: Generator) -> "Sensor":
        roughness = rng.random() * (rng.random() < 0.5)
        return Sensor(
            gain=log_uniform(rng, 0.55, 1.35) * np.exp(rng.normal(0, 0.07, 3)),
            gamma=log_uniform(rng, 1.6, 2.6),
            exposure_spread=0.25 * roughness,
            blur=rng.uniform(0.2, 0.55) if rng.random() < 0.88 else rng.uniform(0.55, 1.2),
            sharpening=rng.uniform(0, 1) * (rng.random() < 0.2),
            noise=0.025 * rng.random() ** 3,
            aim_error=1.2 * roughness**2,
            depth_noise=0.005 * rng.random(),
            depth_warp=0.003 * roughness,
            depth_shift=rng.normal(0, 1.3 * roughness, 2),
            depth_holes=rng.random(),
        )

    def develop(self, radiance: Float[ndarray, "3 H W"], rng: Generator) -> Float[ndarray, "H W 3"]:
        """One view's image in [0, 1], from linear light."""
        exposure = np.exp(self.exposure_spread * (rng.normal() + 0.2 * rng.standard_normal(3)))
        light = radiance * (self.gain * exposure).astype(np.float32)[:, None, None]
        image = ndimage.gaussian_filter(light, (0, self.blur, self.blur)).clip(1e-5, 1) ** np.float32(1 / self.gamma)
        if self.sharpening:
            image += np.float32(self.sharpening) * (image - ndimage.uniform_filter(image, (1, 3, 3)))
        image += np.float32(self.noise) * rng.standard_normal(image.shape, np.float32)
        return np.moveaxis(image.clip(0, 1), 0, -1)

    def measure(self, depth: Float[ndarray, "H W"], rng: Generator) -> Float[ndarray, "H W"]:
        """One view's depth as the sensor reports it, with 0 where it has none."""

        def noise(wavelength: float) -> ndarray:
            cells = rng.standard_normal([int(side / wavelength) + 2 for side in depth.shape], np.float32)
            return np.asarray(Image.fromarray(cells).resize(depth.shape[::-1], Image.Resampling.BICUBIC))

        wobble = np.linalg.norm(self.depth_shift) * 0.5
        rows, columns = np.indices(depth.shape)
        rows = (rows + self.depth_shift[0] + wobble * noise(5)).round().astype(int).clip(0, depth.shape[0] - 1)
        columns = (columns + self.depth_shift[1] + wobble * noise(5)).round().astype(int).clip(0, depth.shape[1] - 1)
        depth = depth[rows, columns]
        reach = int(rng.choice([3, 3, 5]))
        is_edge = ndimage.maximum_filter(depth, reach) - ndimage.minimum_filter(depth, reach) > DEPTH_STEP * reach / 2
        if wobble > 0.3:  # Stereo sensors smear depth across edges.
            depth = np.where(noise(6) > 0, ndimage.uniform_filter(depth, 3), depth)
        error = self.depth_noise * depth.clip(0.5, 1.4) ** 2 * noise(rng.uniform(1.5, 5)) + self.depth_warp * noise(40)
        failure = noise(rng.uniform(4, 14)) + 3.2 * self.depth_holes * is_edge
        is_known = (failure < 3.1 - 1.2 * self.depth_holes) & (depth > 0) & (depth < FARTHEST)
        return ((depth + error) * is_known).astype(np.float32)
