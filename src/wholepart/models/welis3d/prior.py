"""The Structured Prior: the number of parts, the background and lamp, and then each part given the earlier ones."""

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor, nn
from torch.distributions import Categorical
from torch.nn.functional import pad

from wholepart.models.welis3d.config import WeLIS3DConfig
from wholepart.models.welis3d.latents import LATENT_SIZE, POSITION, TINT
from wholepart.parts.anchors import Anchors
from wholepart.parts.layers import mlp
from wholepart.parts.mixture_density import MixtureDensityNetwork

WIDTH = 64
GROUP_SIZES = [TINT.start, 3, LATENT_SIZE - TINT.stop]  # of a latent: its position and size, its tint, and its codes
RINGS = 24  # The repulsion of a part is learned for this many distances from it,
RINGS_PER_SCALE = 4  # so many to an object scale.
TRIES = 24  # to sample a part that keeps its distance from the earlier ones
PUSHES = 4
SOFTENING = 0.5  # object scales. Without it, two parts that pass through one place would swap sides at once.


class StructuredPrior(nn.Module):
    """An autoregressive density over scenes, which may be given a heatmap of where parts are likely.

    A causal transformer reads the scene so far. The next part picks an anchor, to which the heatmap attracts it and
    from which the earlier parts repel it. The three groups of its latent follow, each from a mixture of Gaussians.
    """

    anchor_to_position: Float[Tensor, "4 3"]
    """An affine fit of a part's position to its anchor's. On a floor, it ignores the anchor's height."""
    least_distance: Float[Tensor, ""]
    """Two inferred parts are hardly ever nearer than this, in object scales."""
    bottom_range: Float[Tensor, " 2"]
    """The heights between which most inferred parts have their lowest point."""

    def __init__(self, config: WeLIS3DConfig, scene_latent_size: int) -> None:
        super().__init__()
        components = config.prior_components
        self.count_logits = nn.Parameter(torch.zeros(config.slots + 1))
        self.scene_head = MixtureDensityNetwork(1, scene_latent_size, components)
        self.scene_embedding = nn.Linear(scene_latent_size + 1, WIDTH)
        self.part_embedding = nn.Linear(LATENT_SIZE, WIDTH)
        self.transformer = nn.TransformerEncoderLayer(
            WIDTH, 4, 2 * WIDTH, 0.0, "gelu", batch_first=True, norm_first=True
        )
        self.anchor_head = mlp(WIDTH, 16, config.anchors, gain=0.1)
        if config.global_latent == "map":
            self.heatmap_weight = nn.Parameter(torch.tensor(0.3))
        self.repulsion = nn.Parameter(torch.zeros(RINGS))
        self.anchor_logits = nn.Parameter(torch.zeros(config.anchors))
        self.pose_head, self.tint_head, self.code_head = (
            MixtureDensityNetwork(WIDTH + 3 + sum(GROUP_SIZES[:group]), size, components)
            for group, size in enumerate(GROUP_SIZES)
        )
        self.register_buffer("anchor_to_position", torch.eye(4, 3))
        self.register_buffer("least_distance", torch.tensor(0.0))
        self.register_buffer("bottom_range", torch.tensor([-2.0, 2.0]))

    def log_prob(
        self,
        latent: Float[Tensor, "B K Z"],
        count: Int[Tensor, " B"],
        scene_latent: Float[Tensor, "B C"],
        heatmap: Float[Tensor, "B N"] | None,
        anchors: Anchors,
    ) -> Float[Tensor, " B"]:
        """Equation W2: of the count, the scene's latent, and the first `count` parts in their order."""
        hidden, anchor_logits = self._predict(latent[:, :-1], count, scene_latent, heatmap, anchors)
        anchor, groups = self._relative_to_anchors(latent, anchors)
        of_parts = anchor_logits.log_softmax(-1).gather(-1, anchor[..., None])[..., 0]  # (B, K)
        given = torch.cat([hidden, 2 * anchors.points[anchor]], -1)
        for head, values in zip(self._part_heads, groups, strict=True):
            of_parts = of_parts + head.log_prob(values, given)
            given = torch.cat([given, head.whitened(values)], -1)
        of_count = self.count_logits.log_softmax(0)[count.clamp(max=len(self.count_logits) - 1)]
        of_scene = self.scene_head.log_prob(scene_latent, torch.ones_like(scene_latent[:, :1]))
        return of_count + of_scene + (of_parts * _is_among_first(count, latent.shape[1])).sum(1)

    def sample(
        self, scenes: int, heatmap: Float[Tensor, "B N"] | None, anchors: Anchors, temperature: float
    ) -> tuple[Float[Tensor, "B K Z"], Bool[Tensor, "B K"], Float[Tensor, "B C"]]:
        """The parts' latents, which of them are present, and the scene's latent."""
        count = Categorical(logits=self.count_logits).sample((scenes,))
        scene_latent = self.scene_head.sample(self.count_logits.new_ones(scenes, 1), temperature)
        latent = scene_latent.new_zeros(scenes, 0, LATENT_SIZE)
        for _ in range(int(count.max())):
            hidden, anchor_logits = self._predict(latent, count, scene_latent, heatmap, anchors)
            tries = self._candidates(hidden[:, -1], anchor_logits[:, -1], anchors, temperature)
            # This is nearly rejection sampling: of the tries that intrude least on earlier parts, the first is kept.
            distance = (tries[:, :, None, POSITION] - latent[:, None, :, POSITION]).norm(dim=-1)  # (B, TRIES, earlier)
            best = (self.least_distance - distance).relu().sum(2).argmin(1)
            latent = torch.cat([latent, tries.take_along_dim(best[:, None, None], 1)], 1)
        slots = len(self.count_logits) - 1
        return pad(latent, (0, 0, 0, slots - latent.shape[1])), _is_among_first(count, slots), scene_latent

    def kept_apart(self, latent: Float[Tensor, "B K Z"], size: Float[Tensor, "B K"]) -> Float[Tensor, "B K Z"]:
        """With parts pushed sideways out of each other, until they are as far apart as inferred ones are.

        A part of less than the full `size` of 1 needs less room. The result changes continuously with the inputs.
        """
        position = latent[..., POSITION]
        room = self.least_distance * size[:, :, None].minimum(size[:, None])  # (B, K, K)
        for _ in range(PUSHES):
            apart = position[:, :, None] - position[:, None]
            distance = apart.norm(dim=3)
            push = (room - distance).relu() / (2 * distance + SOFTENING)
            position = position + pad((push[..., None] * apart[..., :2]).sum(2), (0, 1))
        return torch.cat([position, latent[..., POSITION.stop :]], 2)

    def init_from_data(
        self,
        latent: Float[Tensor, "B K Z"],
        count: Int[Tensor, " B"],
        scene_latent: Float[Tensor, "B C"],
        bottoms: Float[Tensor, " parts"],
        anchors: Anchors,
    ) -> None:
        """Starts from the frequencies in a large batch. `bottoms` are the heights of its parts' lowest points."""
        self.count_logits.copy_((count.bincount(minlength=len(self.count_logits)) + 0.01).log())
        self.scene_head.init_from_data(scene_latent)
        present = _is_among_first(count, latent.shape[1])
        if present.any():
            self._init_layout(latent[..., POSITION], present, anchors.scaled_points)
            self.bottom_range.copy_(bottoms.quantile(bottoms.new_tensor([0.1, 0.9])))
        for head, values in zip(self._part_heads, self._relative_to_anchors(latent, anchors)[1], strict=True):
            head.init_from_data(values[present])

    @property
    def _part_heads(self) -> tuple[MixtureDensityNetwork, ...]:
        return self.pose_head, self.tint_head, self.code_head

    def _predict(
        self,
        latent: Float[Tensor, "B K Z"],
        count: Int[Tensor, " B"],
        scene_latent: Float[Tensor, "B C"],
        heatmap: Float[Tensor, "B N"] | None,
        anchors: Anchors,
    ) -> tuple[Float[Tensor, "B K+1 width"], Float[Tensor, "B K+1 N"]]:
        """After none, one, ... and all of the parts: the transformer's state, and the logits of the next anchor."""
        scene = self.scene_embedding(torch.cat([self.scene_head.whitened(scene_latent), count[:, None] / 3], -1))
        tokens = torch.cat([scene[:, None], self.part_embedding(latent)], 1)
        mask = nn.Transformer.generate_square_subsequent_mask(tokens.shape[1], device=tokens.device)
        hidden = self.transformer(tokens, mask, is_causal=True)

        distance = (latent[:, :, None, POSITION] - anchors.scaled_points).norm(dim=-1)  # (B, K, N)
        ring = (RINGS_PER_SCALE * distance).long().clamp(max=RINGS - 1)
        # This is a sum from far to near, so that what keeps parts off one ring also keeps them off those inside it.
        by_ring = 3 * self.repulsion.flip(0).cumsum(0).flip(0)
        repulsion = pad(by_ring.index_select(0, ring.flatten()).view_as(ring).cumsum(1), (0, 0, 1, 0))
        attraction = 0 if heatmap is None else 5 * self.heatmap_weight * heatmap[:, None]
        return hidden, self.anchor_logits + self.anchor_head(hidden) + attraction + repulsion

    def _candidates(
        self,
        hidden: Float[Tensor, "B width"],
        anchor_logits: Float[Tensor, "B N"],
        anchors: Anchors,
        temperature: float,
    ) -> Float[Tensor, "B tries Z"]:
        """Independent samples of the next part."""
        anchor = Categorical(logits=anchor_logits, validate_args=False).sample((TRIES,)).T
        given = torch.cat([hidden[:, None].expand(-1, TRIES, -1), 2 * anchors.points[anchor]], -1)
        groups = []
        for head in self._part_heads:
            groups.append(head.sample(given, temperature))
            given = torch.cat([given, head.whitened(groups[-1])], -1)
        return torch.cat(groups, -1) + self._origins(anchors)[anchor]

    def _origins(self, anchors: Anchors) -> Float[Tensor, "N Z"]:
        """For each anchor, the latent from which its parts' are counted: their expected position, and else zeros."""
        position = anchors.scaled_points @ self.anchor_to_position[:3] + self.anchor_to_position[3]
        return pad(position, (0, LATENT_SIZE - 3))

    def _relative_to_anchors(
        self, latent: Float[Tensor, "B K Z"], anchors: Anchors
    ) -> tuple[Int[Tensor, "B K"], tuple[Tensor, ...]]:
        """Each part's nearest anchor, and the groups of its latent as counted from there."""
        anchor = nearest_anchor(latent, anchors)
        return anchor, (latent - self._origins(anchors)[anchor]).split(GROUP_SIZES, -1)

    def _init_layout(
        self, position: Float[Tensor, "B K 3"], present: Bool[Tensor, "B K"], points: Float[Tensor, "N 3"]
    ) -> None:
        """Which anchors are used, where parts stand beside them, and how near two parts hardly ever come."""
        found = position[present]
        anchor = torch.cdist(found, points).argmin(1)
        self.anchor_logits.copy_((anchor.bincount(minlength=len(points)) + 0.003).log())
        design = pad(points[anchor], (0, 1), value=1)
        ridge = 0.01 * torch.eye(4, device=design.device)
        self.anchor_to_position.copy_(torch.linalg.solve(design.T @ design + ridge, design.T @ found))

        is_pair = (present[:, None] & present[:, :, None]).triu(1)
        distances = (position[:, :, None] - position[:, None]).norm(dim=-1)[is_pair]
        self.repulsion.zero_()
        if len(distances):
            self.least_distance.copy_(distances.quantile(0.01))
            self.repulsion[(RINGS_PER_SCALE * self.least_distance - 1).long().clamp(0, RINGS - 1)] = -4


def nearest_anchor(latent: Float[Tensor, "B K Z"], anchors: Anchors) -> Int[Tensor, "B K"]:
    return (latent[:, :, None, POSITION] - anchors.scaled_points).norm(dim=-1).argmin(-1)


def _is_among_first(count: Int[Tensor, " B"], slots: int) -> Bool[Tensor, "B K"]:
    return torch.arange(slots, device=count.device) < count[:, None]
