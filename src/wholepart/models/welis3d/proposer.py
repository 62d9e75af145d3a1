"""From the views to the anchor map, and from the peaks of its centre heatmap to object proposals."""

from dataclasses import dataclass

from jaxtyping import Float
from torch import Tensor, nn

from wholepart.distributions.flow import PlanarFlow, through_flow
from wholepart.distributions.gaussian import Gaussian, product_of_experts
from wholepart.images import at_most, resize
from wholepart.models.welis3d.config import WeLIS3DConfig
from wholepart.models.welis3d.observation import Observation
from wholepart.parts.anchor_encoder import AnchorEncoder
from wholepart.parts.anchors import ANCHOR_CHANNELS, Anchors
from wholepart.parts.proposals import ProposalReader, Proposals

EDGE_PROBES = (0.6, 0.85, 1.1, 1.4)  # object scales from an anchor, at which the image is compared with its colour


@dataclass
class MapPosterior:
    latent: Float[Tensor, "B D"]
    """The anchor map: `ANCHOR_CHANNELS` numbers for each anchor."""
    kl: Float[Tensor, " B"]
    """To N(0, I)."""
    experts: Gaussian
    """(B, V, D): what each view alone says of it."""


class HeatmapProposer(nn.Module):
    """WeLIS's Global Encoder on 3D anchors. Each view is an expert, and the map is their product.

    One view cannot tell where along a ray an object stands. The product is high only where the views' rays meet.
    """

    def __init__(self, config: WeLIS3DConfig) -> None:
        super().__init__()
        self.resolution = config.feature_resolution
        self.latent_size = config.anchors * ANCHOR_CHANNELS
        self.anchors = Anchors(config.anchors, config.nms_radius)
        self.expert = AnchorEncoder(config.feature_channels, (64, 32), EDGE_PROBES)
        self.reader = ProposalReader(config.nms_colour)
        self.flow = PlanarFlow(self.latent_size, config.flows) if config.flows else None

    def forward(self, observation: Observation, count: int, *, sample: bool) -> tuple[Proposals, MapPosterior]:
        """Equation W1, and `count` proposals for each scene. Without `sample`, the map takes its mean."""
        size = at_most(observation.size, self.resolution)
        residual = resize(observation.image - observation.background, size)
        experts = self.expert(observation.image, residual, observation.foreground, observation.camera, self.anchors)
        latent, kl = through_flow(product_of_experts(experts, observation.valid), self.flow, sample=sample)
        return self.reader(latent, self.anchors, count), MapPosterior(latent, kl, experts)
