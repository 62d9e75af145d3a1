"""First weights for the published networks under which a slot, a viewpoint and a pixel's place all reach the image.

PyTorch's own shrink a signal in every layer, so a short run spends most of its steps on drawing flat colours.
"""

from collections.abc import Sequence

import torch
from torch import nn

from wholepart.models.slots.decoder import ProjectedBroadcastDecoder

SIDE_INPUT_GAIN = 4  # for the viewpoint and a pixel's coordinates, which are few numbers beside a slot's many
PROJECTION_GAIN = 0.5
IMAGE_GAIN = 0.1
HEAD_GAIN = 0.3
GREY = 0.5
LOG_VARIANCE = -3.0


@torch.no_grad()
def initialise_as_he(networks: nn.Module, decoder: ProjectedBroadcastDecoder, heads: Sequence[nn.Module]) -> None:
    """He et al.'s (2015) weights, with small outputs. `heads` give the parameters of Gaussians, or changes to them."""
    for layer in networks.modules():
        if isinstance(layer, nn.Linear | nn.Conv2d):
            nn.init.kaiming_normal_(layer.weight)
            layer.get_parameter("bias").zero_()
    for head in heads:
        head.get_parameter("weight").mul_(HEAD_GAIN)

    into_view, projection = (layer for layer in decoder.projector if isinstance(layer, nn.Linear))
    latent = projection.out_features
    into_view.weight[:, latent:] *= SIDE_INPUT_GAIN
    projection.weight *= PROJECTION_GAIN
    decoder.broadcast.first.weight[:, latent:] *= SIDE_INPUT_GAIN
    to_image = decoder.broadcast.rest[-1]
    to_image.get_parameter("weight").mul_(IMAGE_GAIN)
    to_image.get_parameter("bias")[:3] = GREY


@torch.no_grad()
def narrow_gaussians(heads: Sequence[nn.Module]) -> None:
    """So that the first samples are not mostly noise. Each head gives means, and then log-variances."""
    for head in heads:
        head.get_parameter("bias").chunk(2)[1].fill_(LOG_VARIANCE)
