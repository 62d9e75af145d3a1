"""``wholepart export``."""

from wholepart.cli.common import Data, Run, Slots, parse
from wholepart.cli.export_options import Options


def export(run: Run, data: Data, /, options: Options, slots: Slots = None) -> None:
    """Write each scene as masks, Gaussian splats, meshes and files for simulators, with a JSON of what was found."""
    from wholepart.data.sources import read

    job = options.job(run, slots)
    job.run(options.rgbd_pair(data) or read(data))


def main(words: list[str]) -> None:
    parse(export, "export", words)
