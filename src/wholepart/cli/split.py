"""``wholepart split``."""

from pathlib import Path

from wholepart.cli.common import Data, Force, Iterations, NoDepth, Observe, Region, Support, parse
from wholepart.cli.export import export

WEIGHTS = "tabletop3d-toys"


def split(
    data: Data,
    /,
    out: Path,
    observe: Observe = None,
    iterations: Iterations = None,
    no_depth: NoDepth = False,
    support: Support = None,
    region: Region = None,
    force: Force = False,
) -> None:
    """Take a capture of things on a table apart into 3D objects. It needs no training.

    Args:
        out: The folder, which gets a subfolder for each scene.
    """
    export(WEIGHTS, data, out, None, observe, None, iterations, no_depth, support, region, force)


def main(words: list[str]) -> None:
    parse(split, "split", words)
