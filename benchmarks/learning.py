"""Whether two minutes of gmioo reach the published scores on the test splits: python benchmarks/learning.py"""

import tempfile
from functools import partial
from pathlib import Path

from timing import command, finish, seconds, show

import wholepart


def trained(model: str, data: str, limit: float, folder: str) -> wholepart.Model:
    """A little of the limit is left for the interpreter to start and end."""
    job = partial(command, f"train {model} {data} --out {model} --minutes {(limit - 1) / 60} --quiet", folder)
    show(f"train {model} {data}", seconds(job), "s", limit)
    return wholepart.load(Path(folder, model))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        test = wholepart.read("rgb1-shapes").subset(range(2000))
        report = wholepart.evaluate(model := trained("gmioo", "rgb1-shapes", 120, folder), test, elbo=False)
        show("100 - AMI, against the slides'", 100 - 100 * report["ami"], "%", 1.7)
        show("layer MSE", 1000 * report["layer_mse"], "e-3", 1.1)
        show("100 - sampled count", 100 - 100 * report["sampled_count"], "%", 4.9)
        report = wholepart.evaluate(model, wholepart.read("rgb1-shapes:four").subset(range(2000)), elbo=False)
        show("100 - count of four objects", 100 - 100 * report["count"], "%", 15)
    finish()
