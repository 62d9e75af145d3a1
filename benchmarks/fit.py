"""How often the bundled models flag sound and faulty scenes, how they fare in other worlds, and their uncertainty."""

import tempfile
import warnings
from pathlib import Path

import numpy as np
import torch
from scipy.spatial.transform import Rotation
from scipy.stats import spearmanr
from skimage.data import chelsea
from timing import finish, show

import wholepart
from wholepart import Views
from wholepart.images import resize

RUNS = {"welis3d-clevr-mv": "clevr-mv", "welis3d-clevr-aug": "clevr-aug", "welis-clevr-mv": "clevr-mv"}
OBSERVED = ([0], [1, 6], [0, 1, 2], [0, 3, 6], [0, 2, 4, 6, 8], list(range(10)))
SOUND = 100  # The bundled weights were calibrated on the scenes after these.
FEW = 20


def flagged(model: wholepart.Model, views: Views) -> float:
    """In per cent."""
    fits = [model.infer(views[start : start + FEW]).fit.ok for start in range(0, len(views), FEW)]
    return 100 * float((~torch.cat(fits)).float().mean())


def cat_like(image: torch.Tensor) -> torch.Tensor:
    photo = torch.tensor(chelsea()[:, 75:375]).movedim(-1, 0) / 255
    return resize(photo, image.shape[-3:-1]).movedim(0, -1).expand_as(image)


def faults(run: str, model: wholepart.Model, views: Views) -> None:
    given = {name: views.fields()[name] for name in ("image", "pose", "intrinsics")}
    changes = {
        "two cameras swapped": {"pose": given["pose"][:, [1, 0, 2]]},
        "half as bright": {"image": given["image"] / 2},
        "a cat": {"image": cat_like(given["image"])},
    }
    if model.gives_3d:
        changes["intrinsics of twice the size"] = {"intrinsics": 2 * given["intrinsics"]}
        changes["focal length 20% long"] = {"intrinsics": given["intrinsics"] * torch.tensor([1.2, 1.2, 1, 1])}
    for name, change in changes.items():
        show(f"{run}: not flagged with {name}", 100 - flagged(model, Views(**given | change)), "%", 10)


def worlds(run: str, model: wholepart.Model, arrays: dict[str, np.ndarray]) -> None:
    """Each scene gets a random rotation, unit and origin."""
    rng = np.random.default_rng(0)
    pose = arrays["pose"].astype(float)
    pose[:, :, :3] = Rotation.random(len(pose), random_state=0).as_matrix()[:, None] @ pose[:, :, :3]
    pose[:, :, :3, 3] += rng.normal(0, 100, (len(pose), 1, 3))
    pose[:, :, :3, 3] *= 10 ** rng.uniform(-2, 3, (len(pose), 1, 1))
    own, other = (
        wholepart.evaluate(model, data, observe=[0, 3, 6], elbo=False)["miou"]
        for data in (arrays, arrays | {"pose": pose})
    )
    show(f"{run}: mIoU lost in other worlds, of {own:.3f}", own - other, "", 0.005)


def uncertainty(run: str, model: wholepart.Model, arrays: dict[str, np.ndarray], observe: list[int]) -> None:
    with tempfile.TemporaryDirectory() as folder:
        wholepart.predict(model, arrays, Path(folder, "found.h5"), observe=observe)
        found = wholepart.read(Path(folder, "found.h5")).arrays(range(len(arrays["image"])))
    fits = ~found["misfit"]
    error = np.square(found["image"] / 255 - arrays["image"] / 255).sum(-1)[fits]
    expected = found["uncertainty"][fits]
    show(f"{run}: squared error over uncertainty, from {len(observe)} views", error.mean() / expected.mean(), "")
    show(f"{run}: their rank correlation", spearmanr(error.ravel()[::7], expected.ravel()[::7]).statistic, "")


def main() -> None:
    warnings.simplefilter("ignore")
    for run, name in RUNS.items():
        model = wholepart.load(run)
        data = wholepart.read(name)
        share = np.mean([flagged(model, data[:SOUND].select(observe)) for observe in OBSERVED])
        show(f"{run}: sound scenes flagged", share, "%", 1)
        faults(run, model, data[:FEW].select([0, 3, 6]))
        arrays = data.arrays(range(FEW), ["image", "pose", "intrinsics", "label"])
        worlds(run, model, arrays)
        for observe in ([0], [0, 3, 6]):
            uncertainty(run, model, arrays, observe)

    run = "gmioo-rgb3-shapes"
    model = wholepart.load(run)
    data = wholepart.read("rgb3-shapes")
    show(f"{run}: sound scenes flagged", flagged(model, data[:2000]), "%", 1)
    image = data[:100].image
    for name, faulty in (("a twentieth of the brightness", image / 20), ("a cat", cat_like(image[:1]))):
        show(f"{run}: not flagged with {name}", 100 - flagged(model, Views(faulty)), "%", 10)
    uncertainty(run, model, data.arrays(range(500), ["image"]), [0])
    finish()


if __name__ == "__main__":
    main()
