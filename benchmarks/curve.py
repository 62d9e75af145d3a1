"""Scores a run while it trains, since it keeps only its latest weights: python benchmarks/curve.py RUN DATA

It prints a line of JSON every quarter of an hour, and ends with the run. Give it validation scenes.
"""

import json
import sys
import time
import warnings

import wholepart
from wholepart.runs.record import Record, find_run

SECONDS = 900
SCENES = 100
OBSERVED = (0, 3, 6)

if __name__ == "__main__":
    run, data = sys.argv[1:]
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
        time.sleep(SECONDS)
