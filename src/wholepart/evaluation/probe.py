"""The linear probe: how well a scene's number of objects can be read off its frozen latents."""

import warnings

import numpy as np
import torch

from wholepart.data.scene_set import SceneSet
from wholepart.extras import from_extra
from wholepart.models.base import Model

PENALTIES = (1000.0, 100.0, 10.0, 1.0, 0.1)


def check_installed() -> None:
    from_extra("sklearn", "probe", "the linear probe")


def latents(model: Model, scenes: SceneSet, observe: list[int]) -> dict[str, np.ndarray]:
    """The posterior means (S, D) that the probe reads, by name. Slots are concatenated."""
    rows = []
    for batch in scenes.batches():
        scene = model.infer(scenes.views(batch, observe))
        z = scene.latent.flatten(1)
        row = {"z": z, "z, presence": torch.cat([z, scene.presence], 1)}
        if scene.global_latent is not None:
            row |= {"z^g": scene.global_latent, "z^g, z": torch.cat([scene.global_latent, z], 1)}
        rows.append(row)
    return {name: torch.cat([row[name] for row in rows]).cpu().numpy() for name in rows[0]}


def probe(known: np.ndarray, answers: np.ndarray, unknown: np.ndarray) -> np.ndarray:
    """Answers for `unknown`, by logistic regression. Its penalty is chosen on the last fifth of `known`."""
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import LogisticRegression

    mean = known.mean(0)
    spread = known.std(0) + 1e-3
    cut = len(known) * 4 // 5
    known = (known - mean) / spread
    unknown = (unknown - mean) / spread
    if len(set(answers[:cut])) < 2:
        return np.full(len(unknown), answers[0])
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        fits = [LogisticRegression(alpha=penalty).fit(known[:cut], answers[:cut]) for penalty in PENALTIES]
        best = max(fits, key=lambda fit: fit.score(known[cut:], answers[cut:]))
        return best.fit(known, answers).predict(unknown)
