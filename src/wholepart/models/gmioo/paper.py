"""GMIOO, from "Generative Modeling of Infinite Occluded Objects for Compositional Scene Representation" (Yuan, Li and
Xue, ICML 2019), with the networks, the loss and the schedule of the authors' 2019 code.

This file has, in order: the layers, the generative model, the LSTMs that imitate coordinate ascent, and the loss. The
authors' slides name their equations, as in "Complete Shape". The numbers are those of docs/gmioo.md, which also lists
the departures from the source.
"""

import math
from dataclasses import dataclass
from itertools import pairwise

import torch
from jaxtyping import Float
from torch import Tensor, nn
from torch.nn.functional import mse_loss, softplus

from wholepart.distributions.gaussian import Gaussian
from wholepart.distributions.stick_breaking import stick_breaking_kl
from wholepart.models.base import Stage, Terms, Weight
from wholepart.models.gmioo.config import GMIOOConfig
from wholepart.models.layered.model import Found, LayeredModel
from wholepart.models.layered.scene import Stack
from wholepart.models.rig import Rig
from wholepart.parts.spatial_transformer import AttentionWindow
from wholepart.views import Views

LSTMState = tuple[Tensor, Tensor]

WIDTH = 256  # of the LSTMs and of most dense layers
POSE = 4  # An object's latent is s^stn, which is a shift and a scale along x and y; then s^shp; then s^apc.
POSE_DEVIATION = 0.5  # of the prior on s^stn. That of the other latents is 1.


# The layers.


def dense(*sizes: int, linear_output: bool = False) -> nn.Sequential:
    """Layers of Linear, LayerNorm and ReLU."""
    layers = [layer for a, b in pairwise(sizes) for layer in (nn.Linear(a, b), nn.LayerNorm(b), nn.ReLU())]
    return nn.Sequential(*(layers[:-2] if linear_output else layers))


def convolution(inputs: int, outputs: int, stride: int = 1) -> nn.Sequential:
    """A 3x3 convolution, normalised over channels and pixels, and a ReLU."""
    layer = nn.Conv2d(inputs, outputs, 3, stride, 1)
    nn.init.kaiming_normal_(layer.weight, mode="fan_out")
    nn.init.constant_(layer.bias, 0.01)  # type: ignore[arg-type]
    return nn.Sequential(layer, nn.GroupNorm(1, outputs), nn.ReLU(inplace=True))


def map_decoder(latent: int, channels: int, size: tuple[int, int]) -> nn.Sequential:
    """From a latent to maps of `size`, with a linear output."""
    quarter = _shrunk(size, 4)
    return nn.Sequential(
        dense(latent, WIDTH, 16 * math.prod(quarter)),
        nn.Unflatten(1, (16, *quarter)),
        nn.Upsample(_shrunk(size, 2)),
        convolution(16, 16),
        convolution(16, 8),
        nn.Upsample(size),
        convolution(8, 8),
        convolution(8, channels)[0],
    )


def colour_decoder(latent: int, size: tuple[int, int], *, textured: bool) -> nn.Sequential:
    """From a latent to maps of `size` if `textured`, else to one flat colour. Colours are in [-1, 1]."""
    if textured:
        return map_decoder(latent, 3, size)
    return nn.Sequential(dense(latent, 16, 16, 3, linear_output=True), nn.Unflatten(1, (3, 1, 1)))


class SingleStepLSTM(nn.Module):
    """An LSTM that only ever steps from the zero state, without the weights that this leaves unused."""

    def __init__(self) -> None:
        super().__init__()
        self.gates = nn.Linear(WIDTH, 3 * WIDTH)

    def forward(self, features: Float[Tensor, "B F"], state: None = None) -> LSTMState:
        input_gate, candidate, output_gate = self.gates(features).chunk(3, 1)
        cell = input_gate.sigmoid() * candidate.tanh()
        return output_gate.sigmoid() * cell.tanh(), cell


class ImageLSTM(nn.Module):
    """A convolutional encoder of several images, and a step of an LSTM."""

    def __init__(self, images: int, size: tuple[int, int], *, single_step: bool = False) -> None:
        super().__init__()
        self.encoder = nn.Sequential(
            convolution(3 * images, 8),
            convolution(8, 8, stride=2),
            convolution(8, 16),
            convolution(16, 16, stride=2),
            nn.Flatten(),
            dense(16 * math.prod(_shrunk(size, 4)), WIDTH),
        )
        self.cell = SingleStepLSTM() if single_step else nn.LSTMCell(WIDTH, WIDTH)

    def forward(self, images: list[Tensor], state: LSTMState | None = None) -> LSTMState:
        maps = torch.cat(images, 1).mul_(2).sub_(1)
        # With the channels last in memory, these narrow convolutions are twice as fast.
        return self.cell(self.encoder(maps.contiguous(memory_format=torch.channels_last)), state)


def _shrunk(size: tuple[int, int], factor: int) -> tuple[int, int]:
    return math.ceil(size[0] / factor), math.ceil(size[1] / factor)


# The generative model. The priors, equations G1 and G2, appear only as KL terms in the loss.


@dataclass
class Layer:
    """One complete object of each scene: as a patch in its own frame, and pasted into the image."""

    patch_shape: Float[Tensor, "B 1 P P"]
    patch_colour: Float[Tensor, "B 3 #P #P"]
    shape: Float[Tensor, "B 1 H W"]
    colour: Float[Tensor, "B 3 H W"]


class Decoder(nn.Module):
    """f_shp, f_stn and the two f_apc."""

    def __init__(self, config: GMIOOConfig, size: tuple[int, int]) -> None:
        super().__init__()
        self.size = size
        self.cells = config.patch
        patch = self.cells, self.cells
        self.shape = map_decoder(config.latent, 1, patch)
        self.object_colour = colour_decoder(config.latent, patch, textured=config.textured)
        self.background_colour = colour_decoder(config.latent, size, textured=config.textured)

    def window(self, pose: Float[Tensor, "B 4"]) -> AttentionWindow:
        """f_stn, the spatial transformer."""
        return AttentionWindow.of_pose(pose, self.size, self.cells)

    def forward(self, latent: Float[Tensor, "B Z"]) -> Layer:
        """Equations G3, Complete Shape, and G5, Appearance, of an object."""
        shape_latent, appearance_latent = latent[:, POSE:].chunk(2, 1)
        shape = self.shape(shape_latent).sigmoid()
        colour = (self.object_colour(appearance_latent) + 1) / 2
        window = self.window(latent[:, :POSE])
        return Layer(shape, colour, window.paste(shape, self.size), window.paste(colour, self.size))

    def background(self, latent: Float[Tensor, "B C"]) -> Float[Tensor, "B 3 _ _"]:
        """Equation G5 for k = 0."""
        return (self.background_colour(latent) + 1) / 2


def squared_errors(
    stack: Stack, presence: Float[Tensor, "B K"], image: Float[Tensor, "B 3 H W"]
) -> tuple[Float[Tensor, " B"], Float[Tensor, " B"]]:
    """Equation G7: the squared error A of the blended image, and the error B that is expected of equation G6's mixture.

    `Stack.compose` is equation G4, Perceived Shape: its weights are the expectations of rho.
    """

    def squared_error(colour: Tensor, target: Tensor) -> Tensor:
        # Unlike a difference and its square, this takes one pass over memory, forwards and backwards.
        colour, target = torch.broadcast_tensors(colour, target)
        return mse_loss(colour, target, reduction="none")

    blended, weights, transmittance = stack.compose(presence)
    of_objects = (weights * squared_error(stack.colour, image[:, None]).sum(2)).sum((1, 2, 3))
    of_background = (transmittance * squared_error(stack.background, image)).sum((1, 2, 3))
    return squared_error(blended, image).sum((1, 2, 3)), of_objects + of_background


# Inference.


class Encoder(nn.Module):
    """The LSTMs that initialise and update the background, and each object's pose (where) and patch (what).

    The heads turn their states into the parameters of q, in every pass.
    """

    def __init__(self, config: GMIOOConfig, size: tuple[int, int]) -> None:
        super().__init__()
        latent = config.latent
        patch = config.patch, config.patch
        self.init_background = ImageLSTM(1, size, single_step=True)
        self.init_base = ImageLSTM(2, size)  # Its state runs on from one object to the next.
        self.init_what = ImageLSTM(2, patch, single_step=True)
        self.update_background = ImageLSTM(3, size)
        self.update_where = ImageLSTM(4, size)
        self.update_what = ImageLSTM(4, patch)
        self.base_to_where = dense(WIDTH, WIDTH, WIDTH)
        self.init_where = SingleStepLSTM()
        self.background_head = dense(WIDTH, WIDTH, 2 * latent, linear_output=True)
        self.pose_head = dense(WIDTH, WIDTH, WIDTH, 2 * POSE, linear_output=True)
        self.presence_head = dense(2 * WIDTH, 128, 64, 3, linear_output=True)
        self.what_head_if_absent = dense(WIDTH, WIDTH, 4 * latent, linear_output=True)
        self.what_head_if_present = dense(WIDTH, WIDTH, 4 * latent, linear_output=True)


@dataclass
class Slot:
    """One object of each scene, during inference."""

    where_state: LSTMState
    what_state: LSTMState
    latent: Float[Tensor, "B Z"]
    kl: Float[Tensor, " B"]
    """Of that latent's posterior."""
    logit: Float[Tensor, " B"]
    """Of zeta, the probability that the object exists."""
    tau: Float[Tensor, "B 2"]
    """q(nu) is Beta(tau_1, tau_2)."""
    layer: Layer

    @property
    def zeta(self) -> Float[Tensor, "B 1 1 1"]:
        return self.logit.sigmoid()[:, None, None, None]


@dataclass
class Posterior:
    """q after one pass. The latents are its means, or a sample."""

    latent: Float[Tensor, "B K Z"]
    background_latent: Float[Tensor, "B C"]
    logit: Float[Tensor, "B K"]
    tau: Float[Tensor, "B K 2"]
    gaussian_kl: Float[Tensor, " B"]
    """Of all the latents, to equation G1's prior. An absent object's counts too."""
    stack: Stack

    def presence_kl(self, alpha: float) -> Float[Tensor, " B"]:
        """Of nu and the presences, to equation G2's stick-breaking prior."""
        return stick_breaking_kl(self.logit, self.tau[..., 0], self.tau[..., 1], alpha)


@torch.no_grad()
def composite(slots: list[Slot], background: Float[Tensor, "B 3 H W"]) -> Float[Tensor, "B 3 H W"]:
    """Some objects on the background, the first in front. This is an input of the LSTMs, and has no gradient."""
    image = background
    for slot in reversed(slots):
        image = image.lerp(slot.layer.colour, slot.zeta * slot.layer.shape)
    return image


class GMIOO(LayeredModel):
    """The ``paper`` preset of ``gmioo``."""

    name = "gmioo"
    config: GMIOOConfig

    def __init__(self, config: GMIOOConfig, rig: Rig) -> None:
        # Samples take the shift, the scale with the shape, and the appearance from separate ex-post priors.
        super().__init__(config, rig, groups=[2, 2 + config.latent, config.latent], background=config.latent)
        self.encoder = Encoder(config, self.size)
        self.decoder = Decoder(config, self.size)

    def posteriors(self, image: Float[Tensor, "B 3 H W"], *, sample: bool) -> list[Posterior]:
        """The posterior after each pass. A pass takes the background first, and then each object given the others."""
        background_state = self.encoder.init_background([image])
        background_latent, background_kl, colour = self._infer_background(background_state, sample)
        background = colour.detach().expand_as(image)
        slots = self._initial_slots(image, background, sample)
        posteriors = [self._posterior(slots, background_latent, background_kl, colour)]

        for _ in range(self.config.iterations):
            inputs = [image, composite(slots, background), background]
            background_state = self.encoder.update_background(inputs, background_state)
            background_latent, background_kl, colour = self._infer_background(background_state, sample)
            background = colour.detach().expand_as(image)
            for k in range(len(slots)):
                slots[k] = self._updated_slot(slots, k, image, background, sample)
            posteriors.append(self._posterior(slots, background_latent, background_kl, colour))
        return posteriors

    def _initial_slots(self, image: Tensor, background: Tensor, sample: bool) -> list[Slot]:
        """The first pass: each object is found from the image, and the composite of those found before it."""
        slots: list[Slot] = []
        base_state = None
        for _ in range(self.config.slots):
            in_front = composite(slots, background)
            base_state = self.encoder.init_base([image, in_front], base_state)
            where_state = self.encoder.init_where(self.encoder.base_to_where(base_state[0]))
            pose, pose_kl = self._infer_pose(where_state, sample)
            # Here alone, the pose gets a gradient through the crop.
            what_state = self.encoder.init_what([self.decoder.window(pose).crop(torch.cat([image, in_front], 1))])
            slots.append(self._infer_object(where_state, what_state, pose, pose_kl, sample))
        return slots

    def _updated_slot(self, slots: list[Slot], k: int, image: Tensor, background: Tensor, sample: bool) -> Slot:
        """A later pass: object k is updated from the image, the objects in front of it, itself, and those behind it."""
        old = slots[k]
        in_front = composite(slots[:k], background)
        behind = composite(slots[k + 1 :], background)
        inputs = [image, in_front, composite([old], background), behind]
        where_state = self.encoder.update_where(inputs, old.where_state)
        pose, pose_kl = self._infer_pose(where_state, sample)
        with torch.no_grad():
            # The same four images in the new window, but for the object itself, which keeps its old patch.
            crops = self.decoder.window(pose).crop(torch.cat([image, in_front, background, behind], 1))
            image, in_front, background, behind = crops.chunk(4, 1)  # (B, 3, P, P) each
            itself = background.lerp(old.layer.patch_colour, old.zeta * old.layer.patch_shape)
        what_state = self.encoder.update_what([image, in_front, itself, behind], old.what_state)
        return self._infer_object(where_state, what_state, pose, pose_kl, sample)

    def _infer_background(self, state: LSTMState, sample: bool) -> tuple[Tensor, Tensor, Tensor]:
        """q(s_0^apc): the latent, its KL, and the colour that it decodes to."""
        q = Gaussian.of(self.encoder.background_head(state[0]))
        latent = q.sample() if sample else q.mean
        return latent, q.kl(), self.decoder.background(latent)

    def _infer_pose(self, where_state: LSTMState, sample: bool) -> tuple[Tensor, Tensor]:
        """q(s^stn): the latent and its KL."""
        q = Gaussian.of(self.encoder.pose_head(where_state[0]))
        prior = Gaussian(torch.zeros_like(q.mean), torch.full_like(q.mean, 2 * math.log(POSE_DEVIATION)))
        return q.sample() if sample else q.mean, q.kl(prior)

    def _infer_object(
        self, where_state: LSTMState, what_state: LSTMState, pose: Tensor, pose_kl: Tensor, sample: bool
    ) -> Slot:
        """q(nu), q(z^ind), q(s^shp) and q(s^apc), all given the pose. q(z^dep) is its prior, so it has no KL."""
        what = what_state[0]
        tau, logit = self.encoder.presence_head(torch.cat([where_state[0], what], 1)).split([2, 1], 1)
        if_absent = self.encoder.what_head_if_absent(what)
        q = Gaussian.of(if_absent.lerp(self.encoder.what_head_if_present(what), logit.sigmoid()))
        latent = torch.cat([pose, q.sample() if sample else q.mean], 1)
        return Slot(
            where_state=where_state,
            what_state=what_state,
            latent=latent,
            kl=pose_kl + q.kl(),
            logit=logit[:, 0],
            tau=softplus(tau) + 1e-6,
            layer=self.decoder(latent),
        )

    def _posterior(
        self, slots: list[Slot], background_latent: Tensor, background_kl: Tensor, background: Tensor
    ) -> Posterior:
        shape = torch.cat([slot.layer.shape for slot in slots], 1)
        colour = torch.stack([slot.layer.colour for slot in slots], 1)
        return Posterior(
            latent=torch.stack([slot.latent for slot in slots], 1),
            background_latent=background_latent,
            logit=torch.stack([slot.logit for slot in slots], 1),
            tau=torch.stack([slot.tau for slot in slots], 1),
            gaussian_kl=torch.stack([slot.kl for slot in slots], 1).sum(1) + background_kl,
            stack=in_slot_order(shape, colour, background),
        )

    def find(self, image: Float[Tensor, "B 3 H W"], *, draw: bool) -> Found:
        last = self.posteriors(image, sample=draw)[-1]
        return Found(last.logit.sigmoid(), last.latent, last.background_latent, last.stack)

    def decode(self, latent: Float[Tensor, "B K Z"], background_latent: Float[Tensor, "B C"]) -> Stack:
        layers = self.decoder(latent.flatten(0, 1))
        shape = layers.shape[:, 0].unflatten(0, latent.shape[:2])
        colour = layers.colour.unflatten(0, latent.shape[:2])
        return in_slot_order(shape, colour, self.decoder.background(background_latent))

    # The loss.

    def stages(self) -> list[Stage]:
        return [self.object_stage([self], self.objective, prepare=self.prepare, is_static=True, recipe="plain")]

    def prepare(self, views: Views, step: int, progress: float) -> tuple[Float[Tensor, "B 3 H W"], float, float]:
        """The images, and the two weights of the loss.

        In the first half of training, the background is held near the image's mean colour. In the second half, the
        blended image's error gives way to the expected error, so that the loss ends as the negative ELBO.
        """
        return self.images(views), max(0.0, 1.0 - 2 * progress), max(0.0, 2 * progress - 1.0)

    def objective(self, image: Float[Tensor, "B 3 H W"], background_weight: Weight, expected_weight: Weight) -> Terms:
        """Equation G9, averaged over the passes."""
        config = self.config
        mean_colour = image.mean((2, 3), keepdim=True)
        losses = []
        for posterior in self.posteriors(image, sample=True):
            presence = posterior.logit.sigmoid()
            blended_error, expected_error = squared_errors(posterior.stack, presence, image)
            background_error = (posterior.stack.background - mean_colour).square().mean((2, 3)).sum(1)
            error = (
                (1 - expected_weight) * blended_error
                + expected_weight * expected_error
                + background_weight * background_error * math.prod(self.size)
            )
            kl = config.beta * posterior.gaussian_kl + config.presence_beta * posterior.presence_kl(config.alpha)
            losses.append(error / (2 * config.sigma**2) + kl)
        notes = {"objects": presence.sum(1).mean()}
        return Terms(torch.stack(losses).mean(), error=blended_error.mean() / image[0].numel(), notes=notes)

    def _elbo(self, views: Views) -> Float[Tensor, " B"]:
        """Equation G8, after the last pass."""
        image = self.images(views)
        last = self.posteriors(image, sample=True)[-1]
        _, expected_error = squared_errors(last.stack, last.logit.sigmoid(), image)
        return -self.gaussian_nll(expected_error, image) - last.gaussian_kl - last.presence_kl(self.config.alpha)


def in_slot_order(
    shape: Float[Tensor, "B K H W"], colour: Float[Tensor, "B K 3 #H #W"], background: Float[Tensor, "B 3 #H #W"]
) -> Stack:
    """Layers of which the first is in front, as in equation G4. Of equal depths, `Stack` draws the earlier in front."""
    return Stack(shape, colour, background, depth=shape.new_zeros(shape.shape[:2]))
