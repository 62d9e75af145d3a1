"""The Structured Prior: predicts the refined slots from the Sequential Encoder's first ones, without any image."""

import torch
from torch import Tensor, nn

from wholepart.distributions.gaussian import Gaussian
from wholepart.distributions.mixtures import GaussianMixture
from wholepart.models.slots.patches import POSITION
from wholepart.models.welis.config import WeLISConfig
from wholepart.parts.layers import mlp


class StructuredPrior(nn.Module):
    """Table 6, or one of the two MLPs of Table 8. With the fast networks it is narrower and predicts a correction."""

    placed: Tensor
    scale: Tensor

    def __init__(self, config: WeLISConfig) -> None:
        super().__init__()
        paper, z, slots = config.networks == "paper", config.latent, config.slots
        width, inner = (256, 1024) if paper else (128, 256)
        self.components = config.prior_components
        self.embed = nn.Sequential(nn.Linear(2 * z, width), nn.ELU())
        self.position = nn.Parameter(0.02 * torch.randn(slots, width))
        self.body: nn.Module
        if config.prior == "transformer":
            layers = (
                nn.TransformerEncoderLayer(width, 8, inner, 0.0, "gelu", batch_first=True, norm_first=not paper)
                for _ in range(3)
            )
            self.body = nn.Sequential(*layers)
        elif config.prior == "mlp":
            self.body = mlp(width, inner, inner, width, activation=nn.GELU)
        else:
            joint = mlp(slots * width, inner, inner, slots * width, activation=nn.GELU)
            self.body = nn.Sequential(nn.Flatten(), joint, nn.Unflatten(1, (slots, width)))
        self.head = mlp(width, self.components * 2 * z, gain=1.0 if paper else 0.3)
        self.choice = nn.Linear(width, self.components) if self.components > 1 else None
        self.modes = None if paper else nn.Parameter(0.5 * torch.randn(slots, self.components, z))
        placed = (torch.arange(slots)[:, None, None] > 0) & (torch.arange(z) < POSITION.stop)
        self.register_buffer("placed", placed, persistent=False)
        self.register_buffer("scale", torch.ones(slots, 1, z), persistent=not paper)

    def measure(self, slots: Tensor) -> None:
        """Starts the mixture's components at some refined slots (B, K, Z), and takes their spread as its unit."""
        if self.modes is not None:
            self.modes.copy_(slots[torch.arange(self.components) % len(slots)].transpose(0, 1))
            self.scale.copy_(slots.std(0, correction=0)[:, None].clamp(min=1e-3))

    def forward(self, first_slots: Tensor) -> GaussianMixture:
        """The distribution of each slot (B, K, Z), given the first slots' parameters (B, K, 2Z)."""
        hidden = self.body(self.embed(first_slots) + self.position)
        mean, log_variance = self.head(hidden).unflatten(-1, (self.components, -1)).chunk(2, -1)
        components = Gaussian(mean, log_variance)
        if self.modes is not None:  # an object stays about where its first slot is, and may look like anything
            start = torch.where(self.placed, Gaussian.of(first_slots).mean[:, :, None], self.modes)
            components = Gaussian(0.5 * mean, 4 * (log_variance / 4).tanh() - 2).rescaled(start, self.scale)
        logits = torch.zeros_like(mean[..., 0]) if self.choice is None else self.choice(hidden)
        return GaussianMixture(logits, components)
