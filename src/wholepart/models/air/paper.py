"""AIR, from "Attend, Infer, Repeat: Fast Scene Understanding with Generative Models" (Eslami et al., 2016).

An image is a background plus signed patches. A recurrent network infers one object at a time: whether there is another
(z_pres), where it is (z_where) and what it looks like (z_what). The networks and the loss are those of the
re-implementation by GMIOO's first author, jinyangyuan/air-unofficial.

The equations' numbers are those of docs/gmioo.md, which also lists the departures from the source.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import torch
from jaxtyping import Float
from torch import Tensor, nn
from torch.nn.functional import logsigmoid

from wholepart.distributions.concrete import relaxed_bernoulli
from wholepart.distributions.gaussian import Gaussian
from wholepart.models.air.config import AIRConfig
from wholepart.models.base import Recipe, Stage, Terms
from wholepart.models.layered.model import Found, LayeredModel
from wholepart.models.layered.scene import Stack
from wholepart.models.rig import Rig
from wholepart.parts.colours import median_colour
from wholepart.parts.layers import mlp
from wholepart.parts.spatial_transformer import AttentionWindow
from wholepart.views import Views

LSTMState = tuple[Tensor, Tensor]

# An object's latent is z_where, which is a shift and a scale along x and y, and then z_what.
WHERE = slice(0, 4)
WHAT = slice(4, None)
WHERE_PRIOR_MEAN = (0, 0, -0.4, -0.4)
WHERE_PRIOR_DEVIATION = (0.5, 0.5, 0.2, 0.2)

CONVOLUTIONS = ((32, 1), (32, 2), (64, 1), (64, 2))  # channels and strides
FIRST_TEMPERATURE = 2.0  # of the relaxed z_pres. It falls geometrically over training.
LAST_TEMPERATURE = 0.5
OUTSIDE_WINDOW = 9.0  # more than any squared error of a colour


def encoder(channels: int, size: tuple[int, int], convolutions: Sequence[tuple[int, int]], width: int) -> nn.Sequential:
    """3x3 convolutions with the given channels and strides, then a dense layer."""
    layers: list[nn.Module] = []
    for outputs, stride in convolutions:
        layers += [nn.Conv2d(channels, outputs, 3, stride, 1), nn.ReLU(inplace=True)]
        channels = outputs
        size = math.ceil(size[0] / stride), math.ceil(size[1] / stride)
    dense = nn.Linear(channels * size[0] * size[1], width)
    return nn.Sequential(*layers, nn.Flatten(), dense, nn.LayerNorm(width), nn.ReLU())


def patch_decoder(latent: int, cells: int) -> nn.Sequential:
    """The mirror image of an `encoder` of `CONVOLUTIONS`, with a linear output."""
    layers: list[nn.Module] = [nn.ReLU()]
    for channels, outputs in ((64, 32), (32, 3)):
        layers += [nn.Upsample(scale_factor=2), nn.Conv2d(channels, channels, 3, 1, 1), nn.ReLU()]
        layers += [nn.Conv2d(channels, outputs, 3, 1, 1), nn.ReLU()]
    smallest = 64, cells // 4, cells // 4
    dense = mlp(latent, 512, math.prod(smallest), activation=nn.ReLU)
    return nn.Sequential(dense, nn.Unflatten(1, smallest), *layers[:-1])


def count_kl(logit: Float[Tensor, "B K"], more: float) -> Float[Tensor, " B"]:
    """The KL from the chain of presences with these logits, to one that goes on with probability `more`."""
    log_on = logsigmoid(logit)
    log_off = logsigmoid(-logit)
    of_each_step = log_on.exp() * (log_on - math.log(more)) + log_off.exp() * (log_off - math.log1p(-more))
    is_reached = (log_on.cumsum(1) - log_on).exp()  # the probability that all earlier objects exist
    return (is_reached * of_each_step).sum(1)


@dataclass
class Posterior:
    """What the K steps of inference found in each image."""

    latent: Float[Tensor, "B K Z"]
    kl: Float[Tensor, "B K"]
    """Of z_where and z_what."""
    logit: Float[Tensor, "B K"]
    """Of an object, given that all the earlier ones exist."""
    exists: Float[Tensor, "B K"]
    """The running product of z_pres."""
    patches: Float[Tensor, "B K 3 H W"]
    """Pasted into the image."""
    background_latent: Float[Tensor, "B C"]
    background_kl: Float[Tensor, " B"]
    background: Float[Tensor, "B 3 1 1"]

    @property
    def presence(self) -> Float[Tensor, "B K"]:
        """The probability that each object exists."""
        return self.logit.sigmoid().cumprod(1)

    def squared_error(self, image: Float[Tensor, "B 3 H W"]) -> Float[Tensor, " B"]:
        """Of the mean in equation A2: the background plus the patches that exist."""
        mean = self.background + (self.exists[..., None, None, None] * self.patches).sum(1)
        return (mean - image).square().sum((1, 2, 3))


class AIR(LayeredModel):
    """The ``paper`` preset of ``air``."""

    name = "air"
    config: AIRConfig
    recipe: ClassVar[Recipe] = "plain"
    background_size: ClassVar[int] = 4
    cells: int
    """Along each side of a patch."""

    def __init__(self, config: AIRConfig, rig: Rig) -> None:
        super().__init__(config, rig, groups=[2, 2 + config.latent], background=self.background_size)
        self.build_networks()

    def build_networks(self) -> None:
        latent = self.config.latent
        self.cells = 4 * math.ceil(max(self.size) / 8)  # half the image, as a multiple of the encoder's stride
        patch = self.cells, self.cells
        self.where_encoder = encoder(6, self.size, CONVOLUTIONS, 512)
        self.lstm = nn.LSTMCell(512, 256)
        self.presence_head = mlp(256, 256, 256, 1, activation=nn.ReLU)
        self.where_head = mlp(256, 256, 256, 2 * WHERE.stop, activation=nn.ReLU)
        self.what_encoder = nn.Sequential(encoder(6, patch, CONVOLUTIONS, 512), nn.Linear(512, 2 * latent))
        self.what_decoder = patch_decoder(latent, self.cells)
        self.background_encoder = nn.Sequential(
            encoder(3, self.size, [(4, 2), (4, 2)], 32), nn.Linear(32, 2 * self.background_size)
        )
        self.background_decoder = mlp(self.background_size, 16, 3, activation=nn.ReLU)

    # The generative model, equations A1 and A2. The networks see colours in [-1, 1].

    def background(self, latent: Float[Tensor, "B C"]) -> Float[Tensor, "B 3 1 1"]:
        return (self.background_decoder(latent)[..., None, None] + 1) / 2

    def patch(self, what: Float[Tensor, "N Z"]) -> Float[Tensor, "N 3 cells cells"]:
        return self.what_decoder(what)

    def window(self, where: Float[Tensor, "N 4"]) -> AttentionWindow:
        return AttentionWindow.of_pose(where, self.size, self.cells)

    def pasted_patch(self, latent: Float[Tensor, "N Z"]) -> Float[Tensor, "N 3 H W"]:
        return self.window(latent[:, WHERE]).paste(self.patch(latent[:, WHAT]), self.size)

    def decode(self, latent: Float[Tensor, "B K Z"], background_latent: Float[Tensor, "B C"]) -> Stack:
        background = self.background(background_latent)
        patches = self.pasted_patch(latent.flatten(0, 1)).unflatten(0, latent.shape[:2])
        return Stack.of_pictures(background[:, None] + patches, background)

    # Inference. The canvas is the background plus the patches found so far.

    def infer_background(self, image: Float[Tensor, "B 3 H W"]) -> Gaussian:
        return Gaussian.of(self.background_encoder(2 * image - 1))

    def attend(
        self, image: Float[Tensor, "B 3 H W"], canvas: Float[Tensor, "B 3 H W"], state: LSTMState | None
    ) -> tuple[Float[Tensor, " B"], Gaussian, LSTMState]:
        """The logit of z_pres, q(z_where), and the LSTM's next state."""
        hidden, cell = self.lstm(self.where_encoder(2 * torch.cat([image, canvas], 1) - 1), state)
        return self.presence_head(hidden)[:, 0], Gaussian.of(self.where_head(hidden)), (hidden, cell)

    def infer_what(
        self, image: Float[Tensor, "B 3 H W"], canvas: Float[Tensor, "B 3 H W"], window: AttentionWindow
    ) -> Gaussian:
        return Gaussian.of(self.what_encoder(2 * window.crop(torch.cat([image, canvas], 1)) - 1))

    def posterior(self, image: Float[Tensor, "B 3 H W"], *, sample: bool, relaxation: float = 0.0) -> Posterior:
        """Attend, infer, repeat. Without `sample`, every latent takes its mode.

        `relaxation` is the temperature of the relaxed Bernoulli samples of z_pres. At 0 they are hard.
        """

        def value_of(q: Gaussian) -> Tensor:
            return q.sample() if sample else q.mean

        where_prior = Gaussian(image.new_tensor(WHERE_PRIOR_MEAN), 2 * image.new_tensor(WHERE_PRIOR_DEVIATION).log())
        q_background = self.infer_background(image)
        background_latent = value_of(q_background)
        background = self.background(background_latent)

        canvas = background.detach().expand_as(image)
        exists = image.new_ones(len(image))
        state = None
        steps = []
        for _ in range(self.config.slots):
            logit, q_where, state = self.attend(image, canvas, state)
            where = value_of(q_where)
            q_what = self.infer_what(image, canvas, self.window(where))
            latent = torch.cat([where, value_of(q_what)], 1)
            patch = self.pasted_patch(latent)
            exists = exists * (relaxed_bernoulli(logit, relaxation, tail=1e-6) if sample else logit > 0)
            canvas = canvas + (exists[:, None, None, None] * patch).detach()
            kl = q_where.kl(where_prior) + q_what.kl()
            steps.append({"latent": latent, "kl": kl, "logit": logit, "exists": exists, "patches": patch})
        return Posterior(
            **{name: torch.stack([step[name] for step in steps], 1) for name in steps[0]},
            background_latent=background_latent,
            background_kl=q_background.kl(),
            background=background,
        )

    def find(self, image: Float[Tensor, "B 3 H W"], *, draw: bool) -> Found:
        posterior = self.posterior(image, sample=draw)
        layers = posterior.background[:, None] + posterior.patches
        # AIR has no masks. A pixel goes to the layer nearest to it in colour, among those whose window it is in.
        owner_score = -(layers - image[:, None]).square().sum(2) - OUTSIDE_WINDOW * (posterior.patches == 0).all(2)
        stack = Stack.of_pictures(layers, posterior.background, owner_score)
        presence = posterior.exists if draw else posterior.presence
        return Found(presence, posterior.latent, posterior.background_latent, stack)

    # Training.

    def stages(self) -> list[Stage]:
        return [self.object_stage([self], self.objective, recipe=self.recipe)]

    def objective(self, image: Float[Tensor, "B 3 H W"], step: int, progress: float) -> Terms:
        """Equation A3: the negative ELBO, and a term that holds the background at the image's median colour.

        The Gaussian latents' KL counts for every slot, whether its object exists or not.
        """
        config = self.config
        temperature = FIRST_TEMPERATURE * (LAST_TEMPERATURE / FIRST_TEMPERATURE) ** progress
        posterior = self.posterior(image, sample=True, relaxation=temperature)
        error = posterior.squared_error(image)
        background_error = (posterior.background.flatten(1) - median_colour(image)).square().sum(1)
        loss = (
            (error + math.prod(self.size) * background_error) / (2 * config.sigma**2)
            + config.beta * (posterior.kl.sum(1) + posterior.background_kl)
            + config.presence_beta * count_kl(posterior.logit, config.more)
        )
        notes = {"objects": posterior.presence.detach().sum(1).mean()}
        return Terms(loss.mean(), error=error.mean() / image[0].numel(), notes=notes)

    def _elbo(self, views: Views) -> Float[Tensor, " B"]:
        """With hard samples of z_pres. An absent object's latent changes nothing, so its posterior is its prior."""
        image = self.images(views)
        posterior = self.posterior(image, sample=True)
        gaussian_kl = (posterior.kl * posterior.exists).sum(1) + posterior.background_kl
        nll = self.gaussian_nll(posterior.squared_error(image), image)
        return -nll - gaussian_kl - count_kl(posterior.logit, self.config.more)
