"""Times the commands and the API against their targets. Run it on an idle machine: python benchmarks/speed.py"""

import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from itertools import count

import wholepart
from wholepart.viewer.study import Study


def report(name: str, job: Callable[[], object], repeats: int, target: float | None = None) -> None:
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        job()
        times.append(time.perf_counter() - start)
    seconds = statistics.median(times)
    verdict = "" if target is None else f"  target {target:g} s: {'met' if seconds < target else 'MISSED'}"
    print(f"{name:<72}{seconds:9.4f} s{verdict}", flush=True)


def time_views(run: str, target: float | None) -> None:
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

    seen, camera, seeds = scenes[0].select([0, 3, 6]), camera.resized(128, 128), count()
    study = Study.inferred(model, seen)
    for change, job in {
        "orbit": partial(study.picture, "image", camera, 0),
        "orbit with uncertainty": partial(study.picture, "uncertainty", camera, 0),
        "another scene": lambda: Study.inferred(model, seen).picture("image", camera, 0),
        "invent": lambda: Study.invented(model, next(seeds), 0.5).picture("image", camera, 0),
    }.items():
        report(f"{run}: the viewer's work at 128x128: {change}", job, 9, 0.1)


def time_images(run: str) -> None:
    model, images = wholepart.load(run), wholepart.read("rgb3-shapes")[:2000]
    report(f"{run}: infer 2,000 images", partial(model.infer, images), 5, 1)
    report(f"{run}: infer and render one", lambda: model.infer(images[0]).render(), 20)


def time_command(words: str, repeats: int = 1, target: float | None = None) -> None:
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "wholepart", *words.split()]
        report(words, partial(subprocess.run, command, cwd=folder, check=True, capture_output=True), repeats, target)


if __name__ == "__main__":
    time_views("welis3d-clevr-mv", 0.02)
    time_views("welis-clevr-mv", None)
    time_images("gmioo-rgb3-shapes")
    time_command("--help", 5, 0.5)
    time_command("demo", 1, 15)
    for run in ("welis3d-clevr-mv", "welis-clevr-mv"):
        time_command(f"eval {run} clevr-mv --observe 0,3,6")
    time_command("infer welis3d-clevr-mv clevr-mv --observe 0,3,6 --out out.h5")
    time_command("export welis3d-clevr-mv clevr-mv --scenes 0,1,2,3 --out out")
    time_command("score clevr-mv clevr-mv")
    time_command("data make rgb3-shapes --out out.h5")
