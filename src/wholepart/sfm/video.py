"""Photos from a video: the sharpest frame of each of some equal stretches."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from scipy.ndimage import laplace

from wholepart.errors import InputError
from wholepart.extras import from_extra
from wholepart.images import fit_inside
from wholepart.progress import Progress

FRAMES = 48
CANDIDATES = 8  # of each stretch, whose sharpness is measured
JUDGED_SIDE = 480
JPEG_QUALITY = 95
# FFmpeg also takes playlists for videos, and would open the files and addresses that they name.
CONTAINERS = "mov,matroska,avi,mpeg,mpegts"


def write_frames(video: Path, folder: Path, progress: Progress) -> list[Path]:
    """Upright, at their full size, and named by their number in the video."""
    with _opened(video) as (container, stream):
        count = max(1, sum(packet.size > 0 for packet in container.demux(stream)))
    step = max(1, count // (FRAMES * CANDIDATES))
    folder.mkdir(parents=True)
    paths = []
    with _opened(video) as (container, stream):
        stream.cctx.thread_type = "AUTO"
        candidates = (pair for pair in enumerate(container.decode(stream)) if pair[0] % step == 0)
        for _, stretch in groupby(candidates, lambda pair: pair[0] * FRAMES // count):
            number, frame = max(stretch, key=lambda pair: _sharpness(pair[1]))
            progress("choosing frames", number, count)
            paths.append(folder / f"frame-{number:06}.jpg")
            picture = Image.fromarray(frame.to_ndarray(format="rgb24"))
            picture.rotate(frame.rotation, expand=True).save(paths[-1], quality=JPEG_QUALITY)
    return paths


@contextmanager
def _opened(video: Path) -> Iterator[tuple[Any, Any]]:
    av = from_extra("av", "sfm", f"{video} is a video, which")
    try:
        with video.open("rb") as file, av.open(file, "r", options={"format_whitelist": CONTAINERS}) as container:
            if not container.streams.video:
                raise InputError(f"{video} has no pictures in it")
            yield container, container.streams.video[0]
    except av.FFmpegError as error:
        raise InputError(f"cannot read {video} as a video ({error.strerror}); it may be truncated") from error


def _sharpness(frame: Any) -> float:
    """The variance of the Laplacian, which motion blur lowers."""
    height, width = fit_inside((frame.height, frame.width), JUDGED_SIDE)
    return float(laplace(frame.to_ndarray(width=width, height=height, format="gray").astype(np.float32)).var())
