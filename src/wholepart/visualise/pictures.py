"""Contact sheets of data, predictions and samples."""

import torch
from PIL import Image

from wholepart.cameras import Cameras
from wholepart.data.scene_set import SceneSet
from wholepart.images import at_most
from wholepart.models.base import Model
from wholepart.scene import Scene
from wholepart.scene3d.scene import Scene3D
from wholepart.sheets import MAX_ROWS, TILE, colour_labels, evenly_spaced, sheet
from wholepart.views import Views


def prediction_sheet(model: Model, views: Views, observed: list[int], scene: Scene | None = None) -> Image.Image:
    """For a batch of scenes: what the model saw, two other views with its predictions, and the objects it found.

    `scene` is its best guess, if that has been inferred already.
    """
    if model.single_view:
        return layer_sheet(model, views.select(observed[:1]), scene)
    seen = views.select(observed)
    others = [view for view in range(views.num_views) if view not in observed]
    shown = views.select(evenly_spaced(others or observed, 2))
    scene = scene or model.infer(seen)
    rendering = scene.render(_small(shown.cameras))
    return sheet(
        {
            "observed": seen.image[:, evenly_spaced(range(len(observed)), 3)],
            "truth (unseen)" if others else "truth": shown.image,
            "predicted": rendering.image,
            "masks": colour_labels(rendering.label),
            "single objects": rendering.single_objects(scene.present),
        }
    )


def capture_sheet(model: Model, captures: Views, observed: list[int], unseen: int) -> Image.Image:
    """For a batch of captures: a photo that the model did not see, its objects from there, and the largest removed."""
    rows = []
    for views in captures:
        scene = model.infer(views.select(observed))
        assert isinstance(scene, Scene3D)
        cameras = views.cameras.select([unseen])
        rendering = scene.render(cameras, layers=False)
        edited = scene.remove(0).render(cameras, layers=False)
        rows.append((views.image[[unseen]], rendering.image, colour_labels(rendering.label), edited.image))
    captions = "a photo that it did not see", f"predicted from {len(observed)} others", "objects", "the largest removed"
    return sheet(dict(zip(captions, map(torch.stack, zip(*rows, strict=True)), strict=True)), max(captures.size))


def layer_sheet(model: Model, views: Views, scene: Scene | None = None) -> Image.Image:
    """For a batch of single images: each, what the model makes of it, and its complete objects from front to back."""
    scene = scene or model.infer(views)
    rendering = scene.render(_small(views.cameras))
    masks = colour_labels(rendering.label)
    objects = rendering.single_objects(scene.present, on_background=True)
    return sheet({"image": views.image, "predicted": rendering.image, "masks": masks, "complete objects": objects})


def sample_sheet(scenes: Scene) -> Image.Image:
    """Sampled scenes from several sides, with their masks and objects."""
    rendering = scenes.render(_small(scenes.cameras.select(evenly_spaced(range(scenes.cameras.num_views), 5))))
    return sheet(
        {
            "sampled scenes": rendering.image,
            "masks": colour_labels(rendering.label[:, :2]),
            "single objects": rendering.single_objects(scenes.present, on_background=scenes.is_flat),
        }
    )


def data_sheet(scenes: SceneSet) -> Image.Image:
    """Some views of the first scenes, with their labels if they have any. Single views fill the rows."""
    columns = 6 if "label" in scenes.fields else 12
    views = evenly_spaced(range(scenes.num_views), columns)
    count = min(len(scenes), MAX_ROWS)
    caption = f"views {', '.join(map(str, views))}"
    if scenes.num_views == 1:
        caption = "the first scenes"
        columns = min(columns, len(scenes))
        count = min(len(scenes) // columns, MAX_ROWS // 2) * columns
    arrays = scenes.shrunk(TILE).arrays(range(count), ("image", "label"), views)
    panels = {caption: torch.from_numpy(arrays["image"]) / 255}
    if "label" in arrays:
        panels["labels"] = colour_labels(torch.from_numpy(arrays["label"]))
    if scenes.num_views == 1:
        panels = {name: tiles[:, 0].unflatten(0, (-1, columns)) for name, tiles in panels.items()}
    return sheet(panels)


def _small(cameras: Cameras) -> Cameras:
    """Larger images would only be shrunk to tiles."""
    assert cameras.size is not None
    return cameras.resized(*at_most(cameras.size, 2 * TILE))
