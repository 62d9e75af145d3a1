"""Times four jobs through the API, the command and the viewer's work: python benchmarks/ratios.py [OTHER/src]

Given the ``src`` folder of a checkout of version 0.1.0 or later, it times that too, and says how many times as fast
this checkout is. The targets are ratios to 0.1.0.
"""

import argparse
import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from itertools import count, cycle
from pathlib import Path
from typing import Any

from timing import Job, finish, show

RUN = "welis3d-clevr-mv"
OBSERVED = (0, 3, 6)
LARGE = 1024
FEW = 24  # scenes for the API's share of a long job, which the command does whole
TARGETS = {"one scene": 2, "render 1024": 7, "infer": 4, "sample": 2.5}
OWN_SOURCE = Path(__file__).parents[1] / "src"


def cpu_time() -> float:
    """Of this process and its finished children."""
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def viewer() -> tuple[Callable[..., Any], Callable[..., Any], Callable[..., Any]]:
    """What opens a scene of the data, what samples one, and what draws either."""
    from wholepart.viewer.study import Study

    if find_spec("wholepart.viewer.sources") is None:  # version 0.1.0
        return (
            lambda model, data, number: Study.inferred(model, data[number].select(OBSERVED)),
            lambda model, seed: Study.invented(model, seed, 0),
            lambda study, mode, camera: study.picture(mode, camera, None),
        )
    from wholepart.viewer.pictures import picture
    from wholepart.viewer.sources import DataScene, SampledScene

    return (
        lambda model, data, number: Study(DataScene(data, number, OBSERVED).open(model)),
        lambda model, seed: Study(SampledScene(seed, 0).open(model)),
        picture,
    )


def jobs(data_path: str) -> dict[str, tuple[Job, int]]:
    """Each with its number of repeats, for whichever wholepart is imported. A name begins with that of its target."""
    import wholepart

    data = wholepart.read(data_path)
    model = wholepart.load(RUN)
    opened, sampled, picture = viewer()
    camera = data[0].cameras.select([1])
    pairs = cycle([(views.select(OBSERVED), views.cameras.select([1])) for views in data[:16]])
    numbers = cycle(range(16))
    names = (f"{number}.h5" for number in count())
    small = camera.resized(128, 128)

    def one_scene() -> None:
        seen, novel = next(pairs)
        model.infer(seen).render(novel)

    def command(*words: str) -> None:
        subprocess.run(
            [sys.executable, "-m", "wholepart", *words, "--out", next(names)], check=True, capture_output=True
        )

    found: dict[str, tuple[Job, int]] = {
        "one scene: API, infer from 3 views and render 1": (one_scene, 32),
        "one scene: viewer, at 128": (lambda: picture(opened(model, data, next(numbers)), "image", small), 16),
    }
    for run in (RUN, "welis-clevr-mv"):
        study = opened(wholepart.load(run), data, 0)
        for side in (LARGE // 2, LARGE):
            found[f"render {side}: API, {run}"] = partial(study.scene.render, camera.resized(side, side)), 7
        found[f"render {LARGE}: viewer, {run}"] = partial(picture, study, "image", camera.resized(LARGE, LARGE)), 7
    return found | {
        f"infer: API, {FEW} scenes": (lambda: wholepart.predict(model, data.subset(range(FEW)), next(names)), 1),
        f"infer: command, {len(data)} scenes": (partial(command, "infer", RUN, data_path), 1),
        f"sample: API, {FEW} scenes, rendered": (lambda: model.sample(FEW, seed=0).render(), 1),
        "sample: command, 200 scenes": (partial(command, "sample", RUN, "--count", "200"), 1),
        "one sample: viewer, at 128": (lambda: picture(sampled(model, next(numbers)), "image", small), 9),
    }


def measure(data_path: str, clock: Callable[[], float]) -> dict[str, float]:
    """The median time of each job."""

    def timed(job: Job) -> float:
        start = clock()
        job()
        return clock() - start

    warnings.simplefilter("ignore")
    return {name: statistics.median(timed(job) for _ in range(n)) for name, (job, n) in jobs(data_path).items()}


def python(source: Path, folder: Path, *words: str) -> str:
    """Runs a fresh interpreter that imports wholepart from `source`, and gives its output."""
    environment = os.environ | {"PYTHONPATH": str(source.resolve())}
    folder.mkdir(exist_ok=True)
    return subprocess.check_output([sys.executable, *words], cwd=folder, env=environment, text=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("other", nargs="?", type=Path, help="the src folder of another checkout")
    parser.add_argument("--cpu", action="store_true", help="measure CPU time, as on a busy machine with one thread")
    parser.add_argument("--measure", metavar="DATA", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.measure:
        print(json.dumps(measure(options.measure, cpu_time if options.cpu else time.perf_counter)))
        return
    if options.other and not (options.other / "wholepart").is_dir():
        parser.error(f"{options.other} holds no folder wholepart")

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        data = str(folder / "test.h5")
        python(OWN_SOURCE, folder, "-m", "wholepart", "data", "convert", "clevr-mv:test", "--out", data)
        words = str(Path(__file__).resolve()), "--measure", data, *["--cpu"] * options.cpu
        own = json.loads(python(OWN_SOURCE, folder / "own", *words))
        other = json.loads(python(options.other, folder / "other", *words)) if options.other else None
    for job, seconds in own.items():
        if other is None:
            show(job, seconds, "s")
        else:
            title = f"{job}: {seconds:.3g} s against {other[job]:.3g} s"
            show(title, other[job] / seconds, "times", least=TARGETS.get(job.partition(":")[0]))
    finish()


if __name__ == "__main__":
    main()
