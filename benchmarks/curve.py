"""Scores a run while it trains, since it keeps only its latest weights: python benchmarks/curve.py RUN DATA [SECONDS]

It prints a line of JSON every SECONDS, by default 900, and ends with the run. Give it validation scenes.
"""

import json
import sys
import time
import warnings

import wholepart
from wholepart.runs.record import Record, find_run

SCENES = 100
OBSERVED = (0, 3, 6)


def follow(run: str, data: str, seconds: str = "900") -> None:
    scenes = wholepart.read(data)
    scenes = scenes.subset(range(min(SCENES, len(scenes))))
    warnings.simplefilter("ignore", UserWarning)  # A model that is still learning fills its slots, or finds nothing.
    while True:
        record = Record.read(find_run(run))
        if record.steps:
            model = wholepart.load(run)
            report = wholepart.evaluate(model, scenes, observe=[0] if model.single_view else OBSERVED, elbo=False)
            print(json.dumps({"step": record.steps, "seconds": record.seconds} | report.means), flush=True)
        if record.finished:
            break
        time.sleep(float(seconds))


if __name__ == "__main__":
    follow(*sys.argv[1:])
