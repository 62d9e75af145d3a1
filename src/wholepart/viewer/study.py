"""What the viewer looks at: a scene that was inferred, uploaded or invented, with the user's edits."""

import math
import tempfile
import warnings
from dataclasses import dataclass
from functools import cached_property
from io import BytesIO
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile

import numpy as np
import torch
from matplotlib import colormaps
from torch import Tensor

from wholepart.cameras import Cameras
from wholepart.data.readers.files import load
from wholepart.errors import InputError, SlotsFullWarning
from wholepart.evaluation.uncertainty import uncertainty
from wholepart.exporters.folder import export
from wholepart.geometry.frame import Frame
from wholepart.models.base import Model
from wholepart.scene import Scene
from wholepart.scene3d.scene import Scene3D
from wholepart.sheets import colour_labels
from wholepart.views import Views

DRAWS, SPREAD = 3, 0.3  # from the posterior; the standard deviation that is drawn brightest
SEEN_SIDE = 512


@dataclass
class Edit:
    shift: tuple[float, float, float] = (0.0, 0.0, 0.0)
    """In the user's world."""
    degrees: float = 0.0
    hidden: bool = False


class Study:
    def __init__(self, model: Model, base: Scene, seen: Views | None = None) -> None:
        self.model, self.base, self.scene, self.seen = model, base, base, seen
        self.edits = {k: Edit() for k in base.present.nonzero()[:, 0].tolist()}

    @staticmethod
    def inferred(model: Model, seen: Views) -> "Study":
        with warnings.catch_warnings(action="ignore", category=SlotsFullWarning):  # `caption` says so
            return Study(model, model.infer(seen), seen)

    @staticmethod
    def uploaded(model: Model, name: str, content: bytes) -> "Study":
        picture = load(BytesIO(content), name=name)
        picture.thumbnail((SEEN_SIDE, SEEN_SIDE))
        return Study.inferred(model, Views(np.asarray(picture)))

    @staticmethod
    def invented(model: Model, seed: int, blend: float) -> "Study":
        """With a global latent, that goes from this seed's to the next one's on a circle, which keeps it typical."""
        first = model.sample(1, seed=seed)
        if first.global_latent is None:
            return Study(model, first[0])
        a, b = (
            torch.randn(first.global_latent.shape, generator=torch.Generator().manual_seed(seed + i)) for i in (0, 1)
        )
        whole = math.cos(blend * math.pi / 2) * a + math.sin(blend * math.pi / 2) * b
        return Study(model, model.generate(whole, seed=seed)[0])

    @cached_property
    def frame(self) -> Frame:
        """A 3D scene's own canonical frame, or else that of the model's training cameras."""
        if not isinstance(self.base, Scene3D):
            return training_frame(self.model)
        cameras = self.base.cameras
        assert cameras.pose is not None
        return Frame.of_transform(self.base.to_world, cameras.pose[cameras.valid, :3, 3])

    @property
    def caption(self) -> str:
        count, origin = int(self.scene.count), "invented" if self.seen is None else "inferred"
        full = self.seen is not None and bool(self.base.full)
        return f"{count} object{'s' * (count != 1)}, {origin}" + "; every slot is in use" * full

    def apply_edits(self) -> None:
        scene = self.base
        assert isinstance(scene, Scene3D)
        for k, edit in self.edits.items():
            if edit.hidden:
                scene = scene.remove(k)
            elif edit != Edit():
                scene = scene.turn(k, edit.degrees).move(k, edit.shift)
        self.scene = scene

    def copy(self, k: int) -> int:
        """Puts a copy beside object k, and gives its number."""
        assert isinstance(self.base, Scene3D)
        width, across = self.base.box[k].diff(dim=0).norm().item(), np.array(self.frame.axes)[:, 0]
        self.base = self.base.copy(k)
        shift = np.add(self.edits[k].shift, 0.8 * width * across).tolist()
        self.edits[new := len(self.base.presence) - 1] = Edit(tuple(shift), self.edits[k].degrees)
        self.apply_edits()
        return new

    def archive(self) -> bytes:
        """The export of the edited scene, as a ZIP file."""
        with tempfile.TemporaryDirectory() as folder, ZipFile(file := BytesIO(), "w", ZIP_DEFLATED) as archive:
            export(self.scene, folder)
            for path in sorted(Path(folder).rglob("*")):
                archive.write(path, path.relative_to(folder))
        return file.getvalue()

    def picture(self, mode: str, cameras: Cameras, chosen: int | None) -> Tensor:
        """One camera's view, (H, W, 3) in [0, 1]."""
        if mode == "uncertainty":
            return _coloured(uncertainty(self._draws, cameras)[0].sqrt() / SPREAD, "magma")
        rendering = self.scene.render(cameras, layers=mode == "single object").to("cpu")
        if mode == "labels":
            return colour_labels(rendering.label[0])
        if mode == "depth":
            if rendering.depth is not None and isinstance(self.scene, Scene3D):
                return _coloured(1 - 0.5 * rendering.depth[0] / (self.frame.unit * self.frame.distance), "turbo")
            if rendering.order is None:
                raise InputError(f"this {self.model.name} model has no depth and no order")
            nearness = torch.cat([torch.zeros(1), 1 - rendering.order[0] / (self.scene.count.cpu() + 1)])
            return _coloured(nearness[rendering.label[0]], "turbo")
        if mode == "single object":
            if chosen is None:
                raise InputError("there is no object to show")
            alpha = rendering.amodal[0, chosen, ..., None]
            return alpha * rendering.appearance[0, chosen] + (1 - alpha) * rendering.background[0]
        return rendering.image[0]

    @cached_property
    def _draws(self) -> list[Scene]:
        if self.seen is None:
            raise InputError("an invented scene has no uncertainty")
        return [self.model.infer(self.seen, seed=seed) for seed in range(DRAWS)]


def training_frame(model: Model) -> Frame:
    """If the training cameras had no poses, one that suits the canvas."""
    return Frame(**model.rig.frame) if model.rig.frame else Frame([0.0, 0.0, 0.0], np.eye(3).tolist(), 1.0, 2.5)


def _coloured(values: Tensor, name: str) -> Tensor:
    return torch.from_numpy(colormaps[name](values.clamp(0, 1).cpu().numpy())[..., :3]).float()
