"""``wholepart split``."""

from typing import Annotated

import tyro

from wholepart.cli.common import parse
from wholepart.cli.export_options import Options

WEIGHTS = "tabletop3d-toys"

Capture = Annotated[
    str,
    tyro.conf.arg(metavar="DATA", help="Photos with poses, a folder of bare photos, a video, or a photo with --depth."),
]


def split(data: Capture, /, options: Options) -> None:
    """Take a capture of things on a table apart into 3D objects. It needs no training."""
    from wholepart.sfm.captures import read_with_bare

    job = options.job(WEIGHTS)
    job.run(options.rgbd_pair(data) or read_with_bare(data))


def main(words: list[str]) -> None:
    parse(split, "split", words)
