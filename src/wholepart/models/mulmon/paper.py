"""MulMON, from "Learning Object-Centric Representations of Multi-Object Scenes from Multiple Views" (Li Nanbo, Eastwood
and Fisher, NeurIPS 2020), with the networks and the loss of the authors' code.

Slots are refined on one view after another, and each view's prior is the posterior that the one before left. This file
has, in order: the refinement network and its inputs, the generative model, inference, and training. The decoder and the
likelihood, which WeLIS shares, are in `slots/decoder.py` and `slots/model.py`. The equations' numbers are those of
docs/mulmon.md, which also lists the departures from the source.

A slot's *parameters*, lambda, are the mean and the log-variance of its Gaussian, side by side: C = 2 Z numbers.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor, nn

from wholepart.distributions.gaussian import Gaussian
from wholepart.models.base import Stage, Terms, Weight
from wholepart.models.mulmon.config import MulMONConfig
from wholepart.models.rig import Rig
from wholepart.models.slots.decoder import Decode, ProjectedBroadcastDecoder
from wholepart.models.slots.initialisation import initialise_as_he
from wholepart.models.slots.model import Decoding, SlotModel
from wholepart.models.slots.observation import Observation
from wholepart.models.slots.scene import SlotScene
from wholepart.models.slots.training import mean_over_iterations
from wholepart.parts.layers import mean_over_views, mlp, standardised
from wholepart.parts.refinement import refine
from wholepart.rendering.mixture import Layers, log_normaliser
from wholepart.rendering.pixels import Pixels
from wholepart.views import Views

LSTMState = tuple[Tensor, Tensor]

MASK_FLOOR = 1e-6  # is added to every mask in the likelihood
IMAGE_INPUTS = 15  # channels of `image_inputs`. Two coordinates make the authors' 17.
SMALLEST_UNPADDED = 31  # the least side that four unpadded convolutions of stride 2 can take


def image_inputs(
    layers: Layers, image: Float[Tensor, "B 1 3 P"], sigma: float, *, per_channel: bool
) -> Float[Tensor, "B K 15 P"]:
    """The refinement network's image-sized inputs for one view. Those that are standardised carry no gradient.

    The clamps keep exp off its slow path for very negative numbers.
    """
    colour = layers.colour[:, 0]  # (B, K, 3, P)
    logit = layers.logit[:, 0, :, None]  # (B, K, 1, P)
    mask = logit.softmax(1)
    error = colour - image
    of_channel = error.square() / (-2 * sigma**2) - log_normaliser(sigma)  # log-densities under each slot
    of_pixel = of_channel.sum(2, keepdim=True)
    with torch.no_grad():
        log_joint = (mask + MASK_FLOOR).log() + (of_channel if per_channel else of_pixel)
        peak = log_joint.amax(1, keepdim=True)
        joint = (log_joint - peak).clamp(min=-30).exp()
        total = joint.sum(1, keepdim=True)
        responsibility = joint / total
        # The gradients of the negative log-likelihood have closed forms.
        colour_gradient = responsibility * error / sigma**2
        mask_gradient = -responsibility.sum(2, keepdim=True) / (mask + MASK_FLOOR)
        likelihood = (total.log() + peak).sum(2, keepdim=True).clamp(min=-60).exp()  # (B, 1, 1, P)
        contribution = mask * of_pixel.clamp(min=-60).exp()
        leave_one_out = (contribution.sum(1, keepdim=True) - contribution) / (1 - mask + 1e-5)
    inputs = [
        image.expand_as(colour),
        colour,
        mask,
        logit,
        _standardised_maps(colour_gradient),
        _standardised_maps(mask_gradient),
        of_pixel.softmax(1),
        _standardised_maps(likelihood).expand_as(mask),
        _standardised_maps(leave_one_out),
    ]
    return torch.cat(inputs, 2)


def _standardised_maps(maps: Tensor) -> Tensor:
    """For each slot, over its channels and pixels."""
    centred = maps - maps.mean((2, 3), keepdim=True)
    return centred / (centred.square().mean((2, 3), keepdim=True).sqrt() + 1e-5)


class RefinementNetwork(nn.Module):
    """f of equation M2, which all slots share. It is not told the viewpoint."""

    coordinates: Float[Tensor, "H W 2"]

    def __init__(self, latent: int, size: tuple[int, int]) -> None:
        super().__init__()
        is_padded = min(size) < SMALLEST_UNPADDED
        layers: list[nn.Module] = []
        for inputs, outputs in pairwise((IMAGE_INPUTS + 2, 32, 32, 64, 64)):
            layers += [nn.Conv2d(inputs, outputs, 3, stride=2, padding=1 if is_padded else 0), nn.ReLU(inplace=True)]
        self.cnn = nn.Sequential(*layers, nn.Flatten())
        cells = math.prod(math.ceil(side / 16) if is_padded else (side - 15) // 16 for side in size)
        self.mlp = mlp(64 * cells, 256, 128, activation=nn.ReLU)
        self.lstm = nn.LSTMCell(4 * latent + 128, 128)
        self.head = nn.Linear(128, 2 * latent)
        rows, columns = (torch.linspace(-1, 1, side) for side in size)
        coordinates = torch.stack(torch.meshgrid(columns, rows, indexing="xy"), -1)
        self.register_buffer("coordinates", coordinates, persistent=False)

    def forward(
        self,
        parameters: Float[Tensor, "B K C"],
        gradient: Float[Tensor, "B K C"],
        inputs: Float[Tensor, "B K 15 P"],
        state: LSTMState | None,
    ) -> tuple[Float[Tensor, "B K C"], LSTMState]:
        # The channels stay last in memory, where these convolutions are fastest.
        maps = inputs.flatten(0, 1).mT.unflatten(1, self.coordinates.shape[:2])  # (B K, H, W, 15)
        maps = torch.cat([maps, self.coordinates.expand(len(maps), -1, -1, -1)], -1).permute(0, 3, 1, 2)
        vector = torch.cat([parameters, standardised(gradient)], -1).flatten(0, 1)
        hidden, cell = self.lstm(torch.cat([vector, self.mlp(self.cnn(maps))], -1), state)
        return self.head(hidden).view(parameters.shape), (hidden, cell)


@dataclass
class View:
    """The one view of each scene that slots are being refined on."""

    observation: Observation
    earlier: Int[Tensor, " B"]
    """How many valid views came before it."""
    pixels: Pixels
    decode: Decode


@dataclass
class Iteration:
    """One decoding of one view."""

    decoding: Decoding
    kl: Float[Tensor, " B"]
    """A one-sample estimate, from this iteration's posterior to the view's prior."""


@dataclass
class Episode:
    """A training step's forward pass."""

    slots: Gaussian
    """After the last observed view, (B, K, Z)."""
    iterations: list[list[Iteration]]
    """For each of T observed views, its L decodings."""
    valid: Bool[Tensor, "B T"]
    queries: Decoding | None
    valid_queries: Bool[Tensor, "B Q"]

    def of_each_view(self, loss: Callable[[Iteration], Tensor]) -> Float[Tensor, "B T"]:
        """The inner sum of equation M4, for a loss (B,): later decodings count for more."""
        return torch.stack([mean_over_iterations([loss(one) for one in view]) for view in self.iterations], 1)

    def over_views(self, losses: Float[Tensor, "B T"]) -> Float[Tensor, " B"]:
        """The outer sum of equation M4: view t = 1 ... T has the weight 2 t / (T (T + 1))."""
        rank = self.valid * self.valid.cumsum(1)
        return (rank / rank.sum(1, keepdim=True) * losses).sum(1)


class MulMON(SlotModel):
    """The ``paper`` preset of ``mulmon``: K slots that each explain some pixels, with no latent above them."""

    name = "mulmon"
    sequential = True
    mask_floor = MASK_FLOOR
    config: MulMONConfig
    refinement_network: nn.Module

    def __init__(self, config: MulMONConfig, rig: Rig) -> None:
        super().__init__(config, rig)
        self.build_networks()

    def build_networks(self) -> None:
        latent = self.config.latent
        viewpoint_size = self.rig.viewpoint_size
        self.lambda_0 = nn.Parameter(torch.randn(2 * latent) - 0.5)
        embedding = mlp(viewpoint_size, 128, viewpoint_size, activation=nn.ReLU)
        self.decoder = ProjectedBroadcastDecoder(self.config, viewpoint_size, self.size, embedding)
        self.refinement_network = RefinementNetwork(latent, self.size)
        if self.config.initialisation == "he":
            initialise_as_he(self, self.decoder, [self.refinement_network.head])

    # The generative model, equation M1.

    def prior(self) -> Float[Tensor, "K C"]:
        """lambda_0: the learned parameters that every slot has before any view. N(0, I) appears nowhere."""
        return self.lambda_0.expand(self.config.slots, -1)

    def _sample(self, count: int) -> SlotScene:
        return self.scene(Gaussian.of(self.prior().expand(count, -1, -1)).sample(self.config.temperature))

    def sample_standard(self, count: int, *, seed: int | None = None) -> SlotScene:
        """As `sample`, but with slots from N(0, I)."""
        with self._using(seed):
            return self.scene(torch.randn(count, self.config.slots, self.config.latent, device=self.device))

    # Inference.

    def posterior(
        self, observation: Observation, *, training: bool = False, noise: Float[Tensor, "L K Z"] | None = None
    ) -> tuple[Gaussian, list[list[Iteration]]]:
        """The slots after all the views, and in `training` each view's decodings. `noise` replaces random noise."""
        parameters = self.prior().expand(len(observation.valid), -1, -1)
        iterations = []
        for t in range(observation.num_views):
            one = observation.select(slice(t, t + 1))
            pixels = self.pixels(one, training=training)
            view = View(one, observation.valid[:, :t].sum(1), pixels, self.decoder.for_views(one.viewpoint, pixels))
            refined, of_view = self.refined(parameters, view, training=training, noise=noise)
            parameters = torch.where(one.valid[..., None], refined, parameters)
            iterations.append(of_view)
        return Gaussian.of(parameters), iterations

    def refined(
        self, parameters: Float[Tensor, "B K C"], view: View, *, training: bool, noise: Tensor | None
    ) -> tuple[Float[Tensor, "B K C"], list[Iteration]]:
        """Equation M2, L - 1 times. In `training` it also gives the L decodings, of which inference needs no last."""
        config = self.config
        start, prior = self.start_and_prior(parameters, view)
        iterations = []

        def evaluate(i: int, parameters: Tensor) -> tuple[Tensor, Layers]:
            """Equation M3."""
            q = Gaussian.of(parameters)
            z = q.sample() if noise is None else q.at(noise[i])
            # Where the first posterior is the prior, the gradient must pass through both, and so cancel.
            p = q if i == 0 and prior is start else Gaussian.of(prior)
            kl = (q.log_prob(z) - p.log_prob(z)).sum(1)
            decoding = self.scored(view.decode(z), view.pixels)
            if training:
                iterations.append(Iteration(decoding, kl))
            return decoding.nll[:, 0] + config.beta * kl, decoding.layers

        def update(parameters: Tensor, gradient: Tensor, layers: Layers, state: LSTMState | None) -> tuple:
            assert view.pixels.colour is not None
            inputs = image_inputs(layers, view.pixels.colour, config.sigma, per_channel=config.per_channel)
            return self.update(parameters, gradient, inputs, view, state)

        parameters, _ = refine(start, config.iterations - 1, evaluate, update)
        if training:
            evaluate(config.iterations - 1, parameters)
        return parameters, iterations

    def start_and_prior(
        self, parameters: Float[Tensor, "B K C"], view: View
    ) -> tuple[Float[Tensor, "B K C"], Float[Tensor, "B K C"]]:
        """Where a view's refinement starts, and the view's prior. Both are what the view before left."""
        return parameters, parameters

    def update(
        self, parameters: Tensor, gradient: Tensor, inputs: Tensor, view: View, state: LSTMState | None
    ) -> tuple[Float[Tensor, "B K C"], LSTMState]:
        """The change to the parameters. The LSTM's state starts as None in each view."""
        return self.refinement_network(parameters, gradient, inputs, state)

    def _infer(self, views: Views, *, draw: bool) -> SlotScene:
        slots, _ = self.posterior(self.observe(views), noise=None if draw else self.best_guess_noise())
        return self.scene(slots.sample() if draw else slots.mean, cameras=views.cameras)

    def _elbo(self, views: Views) -> Float[Tensor, " B"]:
        """Equation M5: of all the views under the last posterior, with lambda_0 as the prior."""
        observation = self.observe(views)
        slots, _ = self.posterior(observation)
        return self.log_likelihood(slots.sample(), observation) - slots.kl(Gaussian.of(self.prior())).sum(1)

    # Training.

    def stages(self) -> list[Stage]:
        config = self.config
        scenes = Stage(
            "scenes",
            [self],
            self.objective,
            batch=config.batch,
            views=self.views_in_a_step,
            share=1,
            lr=config.lr,
            recipe=self.recipe,
            beta=config.beta,
            prepare=self.prepare,
            is_static=config.networks == "paper",
        )
        return [scenes]

    def objective(self, observation: Observation, count: int, ramp: Weight) -> Terms:
        return self.terms(self.episode(observation, count), ramp)

    def episode(self, observation: Observation, count: int) -> Episode:
        """Infers the slots from the first `count` views, and decodes them in the others, the queries."""
        observed = observation.select(slice(count))
        queries = observation.select(slice(count, None))
        slots, iterations = self.posterior(observed, training=True)
        decoding = None
        if queries.num_views:
            pixels = self.pixels(queries, training=True)
            z = self.query_samples(slots, queries.num_views)
            decoding = self.scored(self.decoder.for_views(queries.viewpoint, pixels)(z), pixels)
        return Episode(slots, iterations, observed.valid, decoding, queries.valid)

    def query_samples(self, slots: Gaussian, queries: int) -> Float[Tensor, "B *queries K Z"]:
        """Every query gets a sample of its own."""
        return Gaussian.of(slots.parameters[:, None].expand(-1, queries, -1, -1)).sample()

    def terms(self, episode: Episode, ramp: Weight) -> Terms:
        """Equation M4. The training loop multiplies the KL by beta, which is 1 in the source."""
        nll = episode.of_each_view(lambda one: one.decoding.nll[:, 0])
        loss = episode.over_views(nll)
        kl = episode.over_views(episode.of_each_view(lambda one: one.kl))
        notes = {}
        if episode.queries is not None:
            loss = loss + mean_over_views(episode.queries.nll, episode.valid_queries)
            notes["query_error"] = self.as_squared_error(episode.queries.nll, episode.valid_queries)
        return Terms(loss.mean(), kl.mean(), self.as_squared_error(nll, episode.valid), notes)
