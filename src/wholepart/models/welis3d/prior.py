"""The Structured Prior: the number of parts, the background and light, then each part given the earlier ones."""

import torch
from torch import Tensor, nn
from torch.distributions import Categorical

from wholepart.models.welis3d.shapes import LATENT, POSITION, TINT
from wholepart.parts.anchors import Anchors
from wholepart.parts.layers import mlp
from wholepart.parts.mixture_density import MixtureDensityNetwork

WIDTH, COMPONENTS, RINGS = 64, 16, 24
TRIES = 24  # to draw a part that keeps its distance from the earlier ones


class ScenePrior(nn.Module):
    """A part picks one of the `Anchors`, drawn to the global latent's heat and kept off the earlier parts; then its
    exact position and size, its tint and its code, each from a mixture that knows what came before."""

    bearing: Tensor
    """(4, 3): a linear fit of a part's position to its place's. On a floor, it ignores the height of the place."""
    nearest: Tensor
    """Two inferred parts are hardly ever nearer than this, in usual radii."""

    def __init__(self, slots: int, setting: int, places: int) -> None:
        super().__init__()
        self.count, self.setting = nn.Parameter(torch.zeros(slots + 1)), MixtureDensityNetwork(1, setting, COMPONENTS)
        self.opening, self.embed = nn.Linear(setting + 1, WIDTH), nn.Linear(LATENT, WIDTH)
        self.layer = nn.TransformerEncoderLayer(WIDTH, 4, 2 * WIDTH, 0.0, "gelu", batch_first=True, norm_first=True)
        self.where = mlp(WIDTH, 16, places, gain=0.1)
        self.heat, self.repulsion = nn.Parameter(torch.tensor(0.3)), nn.Parameter(torch.zeros(RINGS))
        self.usage = nn.Parameter(torch.zeros(places))
        self.register_buffer("bearing", torch.eye(4, 3))
        self.register_buffer("nearest", torch.tensor(0.0))
        self.sizes = [TINT.start, 3, LATENT - TINT.stop]
        self.heads = [
            MixtureDensityNetwork(WIDTH + 3 + sum(self.sizes[:i]), size, COMPONENTS)
            for i, size in enumerate(self.sizes)
        ]
        self.pose, self.tint, self.code = self.heads

    def measure(self, latent: Tensor, count: Tensor, setting: Tensor, anchors: Anchors) -> None:
        """Starts from the data's own frequencies. Takes what `log_prob` takes, for a large batch."""
        self.count.copy_((count.bincount(minlength=len(self.count)) + 0.01).log())
        self.setting.init_from_data(setting)
        present = torch.arange(latent.shape[1], device=count.device) < count[:, None]
        if present.any():
            self._measure_layout(latent[..., POSITION], present, anchors.scaled_points)
        for head, values in zip(self.heads, self._split(latent, anchors)[1], strict=True):
            head.init_from_data(values[present])

    def log_prob(self, latent: Tensor, count: Tensor, setting: Tensor, heat: Tensor, anchors: Anchors) -> Tensor:
        """Of the first `count` (B,) parts (B, K, Z) and of the background and light (B, C), given heat (B, N)."""
        hidden, logits = self._next(latent[:, :-1], count, setting, heat, anchors)
        place, groups = self._split(latent, anchors)
        each = logits.log_softmax(-1).gather(-1, place[..., None])[..., 0]
        given = torch.cat([hidden, anchors.points[place] * 2], -1)
        for head, values in zip(self.heads, groups, strict=True):
            each = each + head.log_prob(values, given)
            given = torch.cat([given, head.whitened(values)], -1)
        present = torch.arange(latent.shape[1], device=count.device) < count[:, None]
        whole = self.count.log_softmax(0)[count.clamp(max=len(self.count) - 1)]
        return whole + self.setting.log_prob(setting, torch.ones_like(setting[:, :1])) + (each * present).sum(1)

    def sample_count(self, scenes: int) -> Tensor:
        return Categorical(logits=self.count).sample((scenes,))

    def sample(self, count: Tensor, heat: Tensor, anchors: Anchors, temperature: float) -> tuple[Tensor, Tensor]:
        """Parts (B, K, Z), of which the first `count` (B,) exist, and the background and light (B, C)."""
        setting = self.setting.sample(torch.ones_like(heat[:, :1]), temperature)
        latent = heat.new_zeros(len(heat), 0, sum(self.sizes))
        for _ in range(len(self.count) - 1):
            hidden, logits = (part[:, -1] for part in self._next(latent, count, setting, heat, anchors))
            place, hidden = Categorical(logits=logits).sample((TRIES,)).T, hidden[:, None].expand(-1, TRIES, -1)
            anchor = anchors.points[place]
            given, groups = torch.cat([hidden, anchor * 2], -1), []
            for head in self.heads:
                groups.append(head.sample(given, temperature))
                given = torch.cat([given, head.whitened(groups[-1])], -1)
            tries = torch.cat(groups, -1)
            tries[..., POSITION] += self._expected(anchors)[place]
            clash = (self.nearest - (tries[:, :, None, POSITION] - latent[:, None, :, POSITION]).norm(dim=-1)).relu()
            latent = torch.cat([latent, tries.take_along_dim(clash.sum(2).argmin(1)[:, None, None], 1)], 1)
        return latent, setting

    def _measure_layout(self, position: Tensor, present: Tensor, anchors: Tensor) -> None:
        """Which places are used, where parts stand beside them, and how near two parts hardly ever come."""
        found = position[present]
        place = torch.cdist(found, anchors).argmin(1)
        self.usage.copy_((place.bincount(minlength=len(anchors)) + 0.003).log())
        design = nn.functional.pad(anchors[place], (0, 1), value=1)
        self.bearing.copy_(
            torch.linalg.solve(design.T @ design + 0.01 * torch.eye(4, device=design.device), design.T @ found)
        )
        apart = (position[:, :, None] - position[:, None]).norm(dim=-1)[
            (present[:, None] & present[:, :, None]).triu(1)
        ]
        self.repulsion.zero_()
        if len(apart):
            self.nearest.copy_(apart.quantile(0.01))
            self.repulsion[(4 * self.nearest - 1).long().clamp(0, RINGS - 1)] = -4

    def _expected(self, anchors: Anchors) -> Tensor:
        return anchors.scaled_points @ self.bearing[:3] + self.bearing[3]

    def _next(
        self, latent: Tensor, count: Tensor, setting: Tensor, heat: Tensor, anchors: Anchors
    ) -> tuple[Tensor, Tensor]:
        """After none, one, ... and all of the parts: the state, and the logits of the next part's place."""
        opening = self.opening(torch.cat([self.setting.whitened(setting), count[:, None] / 3], -1))
        tokens = torch.cat([opening[:, None], self.embed(latent)], 1)
        mask = nn.Transformer.generate_square_subsequent_mask(tokens.shape[1], device=tokens.device)
        hidden = self.layer(tokens, mask, is_causal=True)
        apart = (latent[:, :, None, POSITION] - anchors.scaled_points).norm(dim=-1)
        ring = (4 * apart).long().clamp(max=RINGS - 1)
        # A sum from far to near, so that what keeps parts off one ring also keeps them off those inside it.
        pushes = 3 * self.repulsion.flip(0).cumsum(0).flip(0).index_select(0, ring.flatten()).view_as(ring)
        return hidden, self.usage + self.where(hidden) + 5 * self.heat * heat[:, None] + nn.functional.pad(
            pushes.cumsum(1), (0, 0, 1, 0)
        )

    def _split(self, latent: Tensor, anchors: Anchors) -> tuple[Tensor, tuple[Tensor, ...]]:
        """Each part's nearest place, and its numbers in groups, with the position counted from that place."""
        place = (latent[:, :, None, POSITION] - anchors.scaled_points).norm(dim=-1).argmin(-1)
        return place, (latent - nn.functional.pad(self._expected(anchors)[place], (0, latent.shape[-1] - 3))).split(
            self.sizes, -1
        )
