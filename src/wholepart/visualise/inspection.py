"""What a reader understood of a set: a summary, a check of the cameras' convention, and a plot of them."""

from io import BytesIO

import numpy as np
import torch
from PIL import Image

from wholepart.data.scene_set import SceneSet
from wholepart.errors import amount
from wholepart.geometry.frame import Frame
from wholepart.geometry.look_at import meeting_point
from wholepart.models import MODELS
from wholepart.models.base import Model
from wholepart.procedural import ProceduralSet

SCENES = 64  # whose cameras are looked at
OPENCV = "Poses must be camera-to-world with OpenGL axes; from OpenCV's, negate the second and third columns"


def summary(scenes: SceneSet) -> list[str]:
    counts = (
        scenes.fields["valid"][()].astype(bool).sum(1) if "valid" in scenes.fields else np.array([scenes.num_views])
    )
    views = " to ".join(map(str, sorted({counts.min(), counts.max()})))
    views += " view" if views == "1" else " views"
    lines = [f"{scenes.name}: {amount(len(scenes), 'scene')} of {views}, {scenes.size[1]}x{scenes.size[0]} pixels"]
    lines += [f"read as {scenes.kind}"]
    lines += [f"  {name:<15}{field.dtype!s:<9}{field.shape}" for name, field in scenes.fields.items()]
    if (found := _cameras(scenes)) is not None and "intrinsics" in scenes.fields:
        pose, intrinsics = found
        frame = Frame.of(torch.from_numpy(pose), torch.from_numpy(intrinsics), scenes.size)
        across = np.degrees(2 * np.arctan(scenes.size[1] / 2 / np.median(intrinsics[:, 0])))
        lines.append(
            f"cameras: {across:.1f} degrees across; their axes come nearest at {_vector(frame.origin, frame.unit)}, "
            f"about {frame.unit * frame.distance:.3g} units away; up is {_vector([row[2] for row in frame.axes], 1)}"
        )
    models = [name for name, family in MODELS.items() if _can_learn(family.model_class(), scenes)]
    return [*lines, f"models that can learn from it: {', '.join(models)}"]


def _can_learn(model: type[Model], scenes: SceneSet) -> bool:
    if model.learns_from_geometry:
        return isinstance(scenes, ProceduralSet)
    if model.gives_3d:
        return {"pose", "intrinsics"} <= scenes.fields.keys()
    return model.single_view or "pose" in scenes.fields or "viewpoint" in scenes.fields


def convention_fault(scenes: SceneSet) -> str | None:
    """Says so if the cameras face away from each other, or would agree far better with their poses inverted."""
    if (found := _cameras(scenes)) is None or len(pose := found[0].astype(float)) < 2:
        return None
    (ahead, miss) = _meeting(pose)
    (inverse_ahead, inverse_miss) = _meeting(np.linalg.inv(pose))
    if miss > 0.25 and miss > 3 * inverse_miss and abs(inverse_ahead) > 0.5:
        return f"the cameras share no point of view, but would with their poses inverted. {OPENCV}"
    if ahead < -0.5:
        return f"the cameras face away from each other, so their convention is probably swapped. {OPENCV}"
    # An orbit's world-to-camera matrices all hold (0, 0, distance). Cameras far from the origin only seem as close.
    eye = pose[:, :3, 3]
    is_one_place = np.ptp(eye, axis=0).max() < 1e-3 * np.abs(eye[:, 2]).max() and not (ahead > 0.5 and miss < 0.25)
    if is_one_place and np.ptp(pose[:, :3, 2], axis=0).max() > 0.3:
        return f"the cameras all stand in one place, as world-to-camera matrices of an orbit do. {OPENCV}"
    return None


def camera_plot(scenes: SceneSet) -> Image.Image | None:
    """The cameras from three sides, each as a dot with a line the way it looks."""
    from matplotlib.figure import Figure

    if (found := _cameras(scenes)) is None:
        return None
    eye = found[0][:1000, :3, 3]
    forward = -found[0][:1000, :3, 2]
    tip = eye + 0.15 * (np.ptp(eye, axis=0).max() or 1) * forward / np.linalg.norm(forward, axis=1, keepdims=True)
    figure = Figure(figsize=(12, 4), facecolor="#f4f4f4", layout="constrained")
    figure.suptitle("cameras: the lines show where they look")
    for axes, (a, b) in zip(figure.subplots(1, 3), [(0, 1), (0, 2), (1, 2)], strict=True):
        axes.plot([eye[:, a], tip[:, a]], [eye[:, b], tip[:, b]], color="tab:orange", linewidth=0.8)
        axes.plot(eye[:, a], eye[:, b], ".")
        axes.set(xlabel="xyz"[a], ylabel="xyz"[b], aspect="equal", adjustable="datalim")
    figure.savefig(file := BytesIO(), format="png", dpi=90)
    return Image.open(file)


def _cameras(scenes: SceneSet) -> tuple[np.ndarray, np.ndarray] | None:
    """Poses (N, 4, 4) and intrinsics (N, 4) of the first scenes' valid views."""
    if "pose" not in scenes.fields:
        return None
    cameras = scenes.cameras(range(len(scenes))[:SCENES])
    assert cameras.pose is not None
    pose = cameras.pose[cameras.valid].numpy()
    pose[:, 3] = 0, 0, 0, 1
    intrinsics = np.ones((len(pose), 4)) if cameras.intrinsics is None else cameras.intrinsics[cameras.valid].numpy()
    return (pose, intrinsics) if len(pose) else None


def _meeting(pose: np.ndarray) -> tuple[float, float]:
    """Of the point nearest to all axes: the mean cosine, and mean sine, of its angle from a camera's forward."""
    eye = pose[:, :3, 3]
    forward = -pose[:, :3, 2] / np.linalg.norm(pose[:, :3, 2], axis=1, keepdims=True)
    centres = torch.from_numpy(eye)
    point, firmness = meeting_point(centres, torch.from_numpy(forward), centres.mean(0), pull=1e-9)
    if firmness < 0.01:  # Nearly parallel axes meet nowhere, and only a close meeting is better than that.
        return 0.0, 0.3
    towards = point.numpy() - eye
    cosine = (towards * forward).sum(1) / (np.linalg.norm(towards, axis=1) + 1e-4 * np.abs(eye[:, 2]).max() + 1e-30)
    return float(cosine.mean()), float(np.sqrt(1 - cosine.clip(-1, 1) ** 2).mean())


def _vector(values: list[float], scale: float) -> str:
    return f"({', '.join(f'{round(value / scale, 2) * scale + 0:.3g}' for value in values)})"
