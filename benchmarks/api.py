"""Times the Python API and the viewer's work, on small and large inputs: python benchmarks/api.py"""

import tempfile
import warnings
from functools import partial
from itertools import count, cycle

from timing import compare, finish, python, seconds, show

import wholepart
from wholepart.viewer.pictures import picture
from wholepart.viewer.sources import DataScene, SampledScene
from wholepart.viewer.study import Study

CLEVR = wholepart.read("clevr-mv:test")


def views(run: str, target: float | None) -> None:
    model = wholepart.load(run)
    one = CLEVR[0]
    pairs = cycle([(views.select([0, 3, 6]), views.cameras.select([1])) for views in CLEVR[:32]])

    def one_scene() -> None:
        seen, camera = next(pairs)
        model.infer(seen).render(camera)

    show(f"{run}: infer from 3 views and render 1", seconds(one_scene, 64), "s", target)
    compare(f"{run}: infer, scenes", {n: partial(model.infer, CLEVR[:n].select([0, 3, 6])) for n in (4, 40)})
    compare(f"{run}: infer, views", {n: partial(model.infer, one.select(range(n))) for n in (1, 10)})
    compare(f"{run}: infer, pixels", {n * n: partial(model.infer, CLEVR.resized(n, n)[0]) for n in (64, 256)})
    scene = model.infer(one)
    camera = one.cameras.select([1])
    for sides in ((64, 256), (256, 1024)):
        compare(f"{run}: render, pixels", {n * n: partial(scene.render, camera.resized(n, n)) for n in sides})
    render = f"w.load({run!r}).sample()[0].render(w.read('clevr-mv')[0].cameras.select([0]).resized(1024, 1024))"
    show(f"{run}: memory to render 1024x1024", python("-c", f"import wholepart as w; {render}", folder="."), "GB", 2)
    compare(f"{run}: sample, scenes", {n: partial(model.sample, n) for n in (16, 160)})
    scored = partial(wholepart.evaluate, model, observe=[0, 3, 6])
    compare(f"{run}: evaluate, scenes", {n: partial(scored, CLEVR.subset(range(n))) for n in (12, 120)}, 1)

    camera = camera.resized(128, 128)
    seeds = count()
    source = DataScene(CLEVR, 0, (0, 3, 6))
    study = Study(source.open(model))
    while study.lacks_posterior_samples:
        study.add_posterior_sample()
    for change, job in {
        "orbit": partial(picture, study, "image", camera),
        "orbit with uncertainty": partial(picture, study, "uncertainty", camera),
        "another scene": lambda: picture(Study(source.open(model)), "image", camera),
        "sample": lambda: picture(Study(SampledScene(next(seeds), 0.5).open(model)), "image", camera),
    }.items():
        show(f"{run}: the viewer's work at 128x128: {change}", seconds(job, 9), "s", 0.1)


def objects(run: str) -> None:
    seen = CLEVR[0].select([0, 3, 6])
    compare(f"{run}: infer, slots", {n: partial(wholepart.load(run).adjust(slots=n).infer, seen) for n in (6, 24)}, 9)
    few = many = wholepart.load(run).infer(seen)
    for k in range(18):
        many = many.copy(k % 6, by=(0, 0, 1 + k // 6))
    scenes = {int(scene.count): scene for scene in (few, many)}
    compare(f"{run}: render, objects", {n: scene.render for n, scene in scenes.items()})
    with tempfile.TemporaryDirectory() as folder:
        export = partial(wholepart.export, out=folder, force=True)
        compare(f"{run}: export, objects", {n: partial(export, scene) for n, scene in scenes.items()})


def images(run: str) -> None:
    model = wholepart.load(run)
    sprites = wholepart.read("rgb3-shapes")
    show(f"{run}: infer 2,000 images", seconds(partial(model.infer, sprites[:2000]), 3), "s", 1)
    show(f"{run}: infer and render one", seconds(lambda: model.infer(sprites[0]).render(), 20), "s")
    compare(f"{run}: infer, pixels", {n * n: partial(model.infer, sprites.resized(n, n)[:64]) for n in (64, 256)})
    compare(
        f"{run}: infer, slots", {n: partial(wholepart.load(run).adjust(slots=n).infer, sprites[:64]) for n in (6, 24)}
    )
    compare(f"{run}: sample, scenes", {n: partial(model.sample, n) for n in (100, 1000)})


if __name__ == "__main__":
    warnings.simplefilter("ignore", wholepart.SlotsFullWarning)
    views("welis3d-clevr-mv", 0.02)
    objects("welis3d-clevr-mv")
    views("welis-clevr-mv", None)
    images("gmioo-rgb3-shapes")
    compare("score, scenes", {n: partial(wholepart.score, *[CLEVR.subset(range(n))] * 2) for n in (20, 200)})
    finish()
