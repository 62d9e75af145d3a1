"""``wholepart calibrate``."""

from typing import Annotated

import tyro

from wholepart.cli.common import Data, Run, parse


def calibrate(
    run: Run, data: Data, /, force: Annotated[bool, tyro.conf.arg(help="Replace the run's calibration.")] = False
) -> None:
    """Record in a finished run how well it fits sound scenes. DATA should be scenes that it was not trained on."""
    from wholepart.training import calibration

    found = calibration.calibrate(run, data, force=force)
    limits = ", ".join(f"{limit:.3g} from {views}" for limit, views in zip(found.limits, found.views, strict=True))
    print(f"calibrated {run} on {found.scenes} scenes; the limit of the fit's error is {limits} views")


def main(words: list[str]) -> None:
    parse(calibrate, "calibrate", words)
