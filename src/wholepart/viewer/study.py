"""What the viewer looks at: a scene as it came, and the user's edits of it, each of which can be undone."""

import math
import tempfile
from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property
from io import BytesIO
from itertools import count
from pathlib import Path
from typing import Any
from zipfile import ZIP_DEFLATED, ZipFile

import torch
from jaxtyping import Float, UInt8
from numpy import ndarray
from torch import Tensor

from wholepart.data.scene_set import SceneSet
from wholepart.errors import InputError
from wholepart.exporters.folder import export
from wholepart.exporters.scale import metres_in
from wholepart.exporters.solids import HOVER
from wholepart.geometry.frame import Frame
from wholepart.models.base import Model
from wholepart.scene import Scene
from wholepart.scene3d.scene import Scene3D

POSTERIOR_SAMPLES = 3  # for the uncertainty
MAX_UNDO = 50
FARTHEST_MOVE = 100  # canonical units, of which a scene spans about two
# The search for a free place for a copy. Lengths are in canonical units.
COPY_GAP = 0.03
COPY_STEP = 0.05
COPY_DIRECTIONS = 24

Vector = tuple[float, float, float]


@dataclass(frozen=True)
class Original:
    """A scene before any edit, and what is known of where it came from."""

    scene: Scene
    origin: str
    """In a word or two."""
    _: KW_ONLY
    model: Model | None = None
    name: str = "scene"
    note: str = ""
    thumbnails: UInt8[ndarray, "V H W 3"] | None = None
    """The photos of the scene's own valid cameras."""
    photos: SceneSet | None = None
    view_names: list[str] | None = None
    metres_per_unit: float | None = None
    """These three are as `export` takes them."""
    sample_posterior: Callable[[int], Scene] | None = None
    """From a seed to a sample of the posterior."""


@dataclass(frozen=True)
class Edit:
    shift: Vector = (0.0, 0.0, 0.0)
    """In the user's world."""
    degrees: float = 0.0
    hidden: bool = False


@dataclass(frozen=True)
class State:
    base: Scene
    """With the objects that were copied, joined, cut and dropped."""
    edits: Mapping[int, Edit]
    """Of each of its objects. They stay apart from it, so that the controls can show them and take them back."""


class Study:
    def __init__(self, original: Original) -> None:
        self.original = original
        self.scene = original.scene
        """With all edits."""
        self.state = State(self.scene, {k: Edit() for k in self.scene.present.nonzero()[:, 0].tolist()})
        self.history: deque[State] = deque(maxlen=MAX_UNDO)
        self.posterior_samples: list[Scene] = []
        self._gesture: object = None

    @cached_property
    def frame(self) -> Frame:
        """A 3D scene's own canonical frame, or else that of the model's training cameras."""
        scene = self.original.scene
        model = self.original.model
        if isinstance(scene, Scene3D):
            assert scene.cameras.pose is not None
            return Frame.of_transform(scene.to_world, scene.cameras.pose[scene.cameras.valid, :3, 3])
        assert model is not None
        return Frame(**model.rig.frame) if model.rig.frame else Frame([0.0, 0.0, 0.0], torch.eye(3).tolist(), 1.0, 2.5)

    @property
    def is_edited(self) -> bool:
        return self.scene is not self.original.scene

    @property
    def fits(self) -> bool:
        return self.scene.fit is None or bool(self.scene.fit.ok)

    @property
    def caption(self) -> str:
        objects = int(self.scene.count)
        is_full = self.original.sample_posterior is not None and bool(self.scene.full)
        words = f"{objects} object{'s' * (objects != 1)}, {self.original.origin}" + ", edited" * self.is_edited
        return words + "; every slot is in use" * is_full

    def add_posterior_sample(self) -> None:
        """It costs an inference."""
        assert self.original.sample_posterior is not None
        self.posterior_samples.append(self.original.sample_posterior(len(self.posterior_samples)))

    @property
    def lacks_posterior_samples(self) -> bool:
        return self.original.sample_posterior is not None and len(self.posterior_samples) < POSTERIOR_SAMPLES

    def edit(self, k: int, **changes: Any) -> None:
        """Sets fields of object k's `Edit`. A run of changes to the same fields is undone as one."""
        before = self._edit_of(k)
        after = replace(before, **changes)
        if not math.hypot(*after.shift) <= (limit := FARTHEST_MOVE * self.frame.unit):
            raise InputError(f"An object of this scene can be moved by at most {limit:.3g} units.")
        if after != before:
            gesture = None if "hidden" in changes else (k, *changes)
            self._change(self.state.base, {k: after}, gesture)

    def copy(self, k: int) -> int:
        """Puts a copy of object k in the nearest free place, and gives its number."""
        edit = self._edit_of(k)
        shift = self.frame.transform[:3, :3] @ _way_to_free_place(self._placed(*self.state.edits), k).double()
        x, y, z = (shift + torch.tensor(edit.shift)).tolist()
        base = self._base.copy(k)
        self._change(base, {(new := len(base.presence) - 1): Edit((x, y, z), edit.degrees)})
        return new

    def join(self, k: int, other: int) -> None:
        self._change(self._placed(k, other).join(k, other), {k: Edit()})

    def cut(self, k: int, point: Vector, normal: Vector) -> int:
        """By a plane in the canonical frame. Gives the number of the new piece."""
        in_world = self.frame.to_world(torch.tensor(point, dtype=torch.float64))
        base = self._placed(k).cut(k, in_world, self.frame.transform[:3, :3] @ in_world.new_tensor(normal))
        self._change(base, {k: Edit(), (new := len(base.presence) - 1): Edit()})
        return new

    def drop(self, k: int) -> None:
        self._edit_of(k)
        self._change(self._base.remove(k), {})

    def undo(self) -> None:
        if self.history:
            self.state = self.history.pop()
            self._gesture = None
            self.scene = _edited(self.state)

    def archive(self, scale: str = "") -> bytes:
        """The export of the edited scene, as a ZIP file. `scale` is a unit or a known length, or else the data's."""
        original = self.original
        is_length = "=" in scale
        metres_per_unit = None if is_length else metres_in(scale) if scale.strip() else original.metres_per_unit
        with tempfile.TemporaryDirectory() as scratch, ZipFile(file := BytesIO(), "w", ZIP_DEFLATED) as archive:
            export(
                self.scene,
                folder := Path(scratch, original.name),
                photos=original.photos,
                names=original.view_names,
                metres_per_unit=metres_per_unit,
                known_length=scale if is_length else None,
                allow_misfit=True,
            )
            for path in sorted(folder.rglob("*")):
                archive.write(path, path.relative_to(folder))
        return file.getvalue()

    @property
    def _base(self) -> Scene3D:
        assert isinstance(self.state.base, Scene3D)
        return self.state.base

    def _edit_of(self, k: int) -> Edit:
        if k not in self.state.edits:
            raise InputError(f"Object {k + 1} is no longer in the scene.")
        return self.state.edits[k]

    def _placed(self, *objects: int) -> Scene3D:
        """The base, with these objects where the user has put them, even if they are hidden."""
        scene = _edited(State(self._base, {k: replace(self._edit_of(k), hidden=False) for k in objects}))
        assert isinstance(scene, Scene3D)
        return scene

    def _change(self, base: Scene, edits: Mapping[int, Edit], gesture: object = None) -> None:
        """Nothing changes if an edit is refused."""
        state = State(base, {k: edit for k, edit in {**self.state.edits, **edits}.items() if base.present[k]})
        self.scene = _edited(state)
        if gesture is None or gesture != self._gesture:
            self.history.append(self.state)
        self.state = state
        self._gesture = gesture


def _edited(state: State) -> Scene:
    scene = state.base
    for k, edit in state.edits.items():
        if edit != Edit():
            assert isinstance(scene, Scene3D)
            scene = scene.remove(k) if edit.hidden else scene.turn(k, edit.degrees).move(k, edit.shift)
    return scene


def _way_to_free_place(scene: Scene3D, k: int) -> Float[Tensor, " 3"]:
    """The shortest canonical displacement after which object k is on the support, and clear of all objects' boxes."""
    boxes = scene.extent(torch.eye(3, device=scene.presence.device)).cpu()
    own = boxes[k]
    others = boxes[scene.present.cpu(), :, :2]
    angle = torch.arange(COPY_DIRECTIONS) * 2 * math.pi / COPY_DIRECTIONS
    for step in count(1):
        shifts = step * COPY_STEP * torch.stack([angle.cos(), angle.sin()], 1)  # (directions, 2)
        low, high = own[:, None, None, :2] + shifts[:, None]
        is_free = ((low > others[:, 1] + COPY_GAP) | (high < others[:, 0] - COPY_GAP)).any(2).all(1)
        if is_free.any():
            break
    free = shifts[is_free]
    most_central = free[(own.mean(0)[:2] + free).norm(dim=1).argmin()]
    height = own[0, 2] - scene.background.support_height.cpu()
    return torch.cat([most_central, (-height * (height > HOVER))[None]])
