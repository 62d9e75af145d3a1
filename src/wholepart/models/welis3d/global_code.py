"""The global latent: a whole scene as one vector, from which it can be generated again.

It has the scene's own latent, and then for each slot a *stick* and the latent of a part. The latents are whitened, so
every number has about unit variance. The sticks give the count by stick-breaking: slot k holds a part if its stick and
all earlier ones pass their thresholds, and those are set so that sticks from N(0, I) give the prior's counts.
"""

import torch
from jaxtyping import Bool, Float
from torch import Tensor, nn
from torch.nn.functional import pad

from wholepart.models.welis3d.latents import LATENT_SIZE

SLOT_SIZE = 1 + LATENT_SIZE
MARGIN = 1.0  # by which an encoded stick passes its threshold, or falls short of it
GROWTH = 0.5  # A part grows from nothing to its full size while its stick passes the threshold by this much.
SUREST = 3.0  # the largest threshold, either way
RIDGE = 1e-4


class Whitening(nn.Module):
    """Takes values to zero mean and unit covariance."""

    mean: Float[Tensor, " C"]
    root: Float[Tensor, "C C"]
    """The lower Cholesky factor of the covariance."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(size))
        self.register_buffer("root", torch.eye(size))

    def init_from_data(self, values: Float[Tensor, "N C"]) -> None:
        if len(values) > 1:
            ridge = RIDGE * torch.eye(len(self.mean), device=values.device)
            self.mean.copy_(values.mean(0))
            self.root.copy_(torch.linalg.cholesky(values.double().T.cov() + ridge))

    def forward(self, values: Float[Tensor, "B N C"]) -> Float[Tensor, "B N C"]:
        return torch.linalg.solve_triangular(self.root.T, values - self.mean, upper=True, left=False)

    def inverse(self, whitened: Float[Tensor, "B N C"]) -> Float[Tensor, "B N C"]:
        return whitened @ self.root.T + self.mean


class GlobalCode(nn.Module):
    """Each method takes the prior's logits of the counts 0, 1, 2 and so on."""

    def __init__(self, scene_latent_size: int) -> None:
        super().__init__()
        self.scene_latent_size = scene_latent_size
        self.of_scene = Whitening(scene_latent_size)
        self.of_part = Whitening(LATENT_SIZE)

    def size(self, slots: int) -> int:
        return self.scene_latent_size + slots * SLOT_SIZE

    def takes(self, size: int) -> bool:
        """Whether codes of some number of slots have this size."""
        return size >= self.size(1) and (size - self.scene_latent_size) % SLOT_SIZE == 0

    def init_from_data(self, parts: Float[Tensor, "N Z"], scene_latent: Float[Tensor, "B C"]) -> None:
        self.of_part.init_from_data(parts)
        self.of_scene.init_from_data(scene_latent)

    def encode(
        self,
        latent: Float[Tensor, "B K Z"],
        present: Bool[Tensor, "B K"],
        scene_latent: Float[Tensor, "B C"],
        count_logits: Float[Tensor, " counts"],
    ) -> Float[Tensor, "B D"]:
        """Parts are ordered along x, so that between two scenes' codes they slide a short way and seldom cross."""
        order = latent[..., 0].masked_fill(~present, torch.inf).argsort(dim=1, stable=True)
        present = present.gather(1, order)
        parts = self.of_part(latent.take_along_dim(order[..., None], 1)) * present[..., None]
        sticks = _thresholds(count_logits, present.shape[1]) + torch.where(present, MARGIN, -MARGIN)
        slots = torch.cat([sticks[..., None], parts], 2)
        return torch.cat([self.of_scene(scene_latent[:, None])[:, 0], slots.flatten(1)], 1)

    def decode(
        self, code: Float[Tensor, "B D"], count_logits: Float[Tensor, " counts"]
    ) -> tuple[Float[Tensor, "B K Z"], Float[Tensor, "B K"], Float[Tensor, "B C"]]:
        """The parts' latents; how far each has grown, from 0 if it is absent to 1; and the scene's latent."""
        scene_latent = self.of_scene.inverse(code[:, None, : self.scene_latent_size])[:, 0]
        slots = code[:, self.scene_latent_size :].unflatten(1, (-1, SLOT_SIZE))
        excess = (slots[..., 0] - _thresholds(count_logits, slots.shape[1])).cummin(1).values
        return self.of_part.inverse(slots[..., 1:]), (excess / GROWTH).clamp(0, 1), scene_latent


def _thresholds(count_logits: Float[Tensor, " counts"], slots: int) -> Float[Tensor, " K"]:
    """A standard normal number passes the k-th with the probability P(count > k | count >= k)."""
    log_at_least = count_logits.detach().flip(0).logcumsumexp(0).flip(0)
    thresholds = -torch.special.ndtri(log_at_least.diff().exp()).clamp(-SUREST, SUREST)
    return pad(thresholds, (0, slots - len(thresholds)), value=SUREST)
