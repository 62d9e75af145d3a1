"""Times the commands and the API against their targets. Run it on an idle machine: python benchmarks/speed.py"""

import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial

import wholepart


def report(name: str, job: Callable[[], object], repeats: int, target: float | None = None) -> None:
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        job()
        times.append(time.perf_counter() - start)
    seconds = statistics.median(times)
    verdict = "" if target is None else f"  target {target:g} s: {'met' if seconds < target else 'MISSED'}"
    print(f"{name:<66}{seconds:9.4f} s{verdict}", flush=True)


def time_api(run: str, target: float | None) -> None:
    model, scenes = wholepart.load(run), wholepart.read("clevr-mv:test")
    pairs = iter([(views.select([0, 3, 6]), views.cameras.select([1])) for views in scenes[:100]])

    def one_scene() -> None:
        seen, camera = next(pairs)
        model.infer(seen).render(camera)

    report(f"{run}: infer from 3 views and render 1", one_scene, 100, target)
    report(f"{run}: infer 32 scenes from 3 views", partial(model.infer, scenes[:32].select([0, 3, 6])), 5)
    scene, camera = model.infer(scenes[0]), scenes[0].cameras.select([1])
    report(f"{run}: render 1024x1024", partial(scene.render, camera.resized(1024, 1024)), 3)
    report(f"{run}: sample 32 scenes", partial(model.sample, 32), 5)


def time_command(words: str, repeats: int = 1, target: float | None = None) -> None:
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "wholepart", *words.split()]
        report(words, partial(subprocess.run, command, cwd=folder, check=True, capture_output=True), repeats, target)


if __name__ == "__main__":
    time_api("welis3d-clevr-mv", 0.02)
    time_api("welis-clevr-mv", None)
    time_command("--help", 5, 0.5)
    time_command("demo", 1, 15)
    for run in ("welis3d-clevr-mv", "welis-clevr-mv"):
        time_command(f"eval {run} clevr-mv --observe 0,3,6")
    time_command("infer welis3d-clevr-mv clevr-mv --observe 0,3,6 --out out.h5")
    time_command("export welis3d-clevr-mv clevr-mv --scenes 0,1,2,3 --out out")
    time_command("score clevr-mv clevr-mv")
