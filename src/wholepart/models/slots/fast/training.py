"""What our variants add to training: two preparatory stages, a sample of the pixels, and sparsity penalties."""

from collections.abc import Callable
from functools import partial

from jaxtyping import Float
from torch import Tensor

from wholepart.images import fit_inside, resize
from wholepart.models.base import Stage, Terms
from wholepart.models.slots.fast.decoder import PatchDecoder
from wholepart.models.slots.fast.landmarks import Landmarks, find_landmarks
from wholepart.models.slots.fast.patches import presence_logit
from wholepart.models.slots.model import Decoding
from wholepart.models.slots.observation import Observation
from wholepart.parts.foreground import foreground_mask
from wholepart.rendering.pixels import Pixels, all_pixels, foreground_probabilities, sample_pixels
from wholepart.views import Views

PREPARATORY_STEPS = 300  # at most, for each stage
BACKGROUND_PIXELS = 256  # in each view of a step
LANDMARK_SIDE = 32  # of the images in which landmarks are found

INFERENCE_PIXEL_FACTOR = 4  # Inference scores this many times the pixels that training does, for a steadier gradient.
FOREGROUND_MARGIN = 2  # pixels round the foreground that are sampled as often as it is
BACKGROUND_SAMPLING = 0.12  # about how often any other pixel is sampled, relative to those


def preparatory_stages(decoder: PatchDecoder, observe: Callable[[Views], Observation]) -> list[Stage]:
    """The background is learned first, then the camera, and both before any object. Later stages go on training them.

    `observe` need not subtract the background.
    """

    def standardise_viewpoints(views: Views) -> None:
        decoder.init_from_data(observe(views).viewpoint[views.valid])

    def background_objective(views: Views, step: int, progress: float) -> Terms:
        observation = observe(views)
        pixels = sample_pixels(observation.image, BACKGROUND_PIXELS)
        assert pixels.colour is not None
        loss = decoder.background.loss(pixels.colour, pixels.uv, decoder.standardised(observation.viewpoint))
        return Terms(loss[observation.valid].mean())

    def landmarks_and_viewpoints(views: Views) -> tuple[Landmarks, Tensor]:
        observation = observe(views)
        image = resize(observation.image, fit_inside(decoder.size, LANDMARK_SIDE))
        viewpoint = decoder.standardised(observation.viewpoint)
        residual, _ = decoder.background.subtract(image, viewpoint)
        return find_landmarks(image, residual, observation.valid), viewpoint

    def camera_objective(views: Views, step: int, progress: float) -> Terms:
        freedom = min(1.0, max(0.0, 3 * progress - 1))  # It rises over the middle third of the stage.
        return Terms(decoder.camera.loss(*landmarks_and_viewpoints(views), freedom))

    def place_anchors(views: Views) -> None:
        decoder.camera.place_anchors(decoder.anchors, *landmarks_and_viewpoints(views))

    stage = partial(Stage, max_steps=PREPARATORY_STEPS, preparatory=True)
    return [
        stage(
            "background",
            [decoder.background],
            background_objective,
            batch=8,
            views=4,
            share=0.1,
            lr=5e-3,
            begin=standardise_viewpoints,
        ),
        stage("cameras", [decoder.camera], camera_objective, batch=12, views=6, share=0.15, lr=1e-2, end=place_anchors),
    ]


def foreground_pixels(observation: Observation, count: int, *, training: bool) -> Pixels:
    """An importance sample of `count` pixels a view, or all if that is 0. In inference it is larger, and fixed."""
    if not count:
        return all_pixels(observation.image)
    assert observation.residual is not None
    is_foreground = foreground_mask(observation.residual)[:, :, 0] > 0.5
    probability = foreground_probabilities(is_foreground, FOREGROUND_MARGIN, BACKGROUND_SAMPLING)
    count = count if training else INFERENCE_PIXEL_FACTOR * count
    return sample_pixels(observation.image, count, probability, random=training)


def object_area(decoding: Decoding) -> Float[Tensor, "B V"]:
    """The pixels that objects take from the background."""
    return (decoding.pixels.area * (1 - decoding.layers.log_masks[:, :, 0].exp())).sum(-1)


def expected_objects(slots: Float[Tensor, "B K Z"]) -> Float[Tensor, " B"]:
    return presence_logit(slots[:, 1:]).sigmoid().sum(1)
