"""What the training of WeLIS and of MulMON have in common."""

from functools import partial

import torch

from wholepart.models.base import Stage, Terms
from wholepart.models.slots.model import SlotModel
from wholepart.models.slots.world import LearnedWorld
from wholepart.views import Views

RAMP = 400  # steps over which prices and the slots' KL come into force


def rising_weights(count: int) -> list[float]:
    """WeLIS's equation 9: later decodings count for more, and the weights sum to 1."""
    return [2 * (i + 1) / (count * (count + 1)) for i in range(count)]


def draw_observed(model: SlotModel, views: Views) -> int:
    """How many views this step observes. One is left to query if there is one."""
    most = min(model.config.max_observed, max(1, views.num_views - (model.config.queries > 0)))
    return int(torch.randint(1, most + 1, ()))


def preparation(model: SlotModel, networks: LearnedWorld) -> list[Stage]:
    """Two short stages that find the background and the cameras."""

    def measure(views: Views) -> None:
        networks.measure(model.rig.viewpoint(views.cameras)[views.valid])

    def backdrop(views: Views, step: int, progress: float) -> Terms:
        return networks.backdrop_objective(model.observe(views, explain=False))

    def lens(views: Views, step: int, progress: float) -> Terms:
        return networks.lens_objective(model.observe(views, explain=False), progress)

    def survey(views: Views) -> None:
        networks.survey(model.observe(views, explain=False))

    stage = partial(Stage, max_steps=300, preparatory=True)
    return [
        stage("background", [networks.backdrop], backdrop, batch=8, views=4, share=0.1, lr=5e-3, begin=measure),
        stage("cameras", [networks.lens], lens, batch=12, views=6, share=0.15, lr=1e-2, end=survey),
    ]
