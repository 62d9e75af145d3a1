"""The networks for one object: an encoder that updates it from a glimpse, and its decoder.

The encoder is never shown a position, and of a flat object no colour: only which pixels have this object's colour.
So what it learns holds for all colours, positions and aspect ratios.
"""

import math
from dataclasses import dataclass

import torch
from jaxtyping import Float, Int
from torch import Tensor, nn

from wholepart.distributions.gaussian import Gaussian
from wholepart.models.gmioo.config import GMIOOConfig
from wholepart.models.layered.fast import central_weights, soft_blob
from wholepart.parts.colours import distance, likeness, strongest_colour
from wholepart.parts.layers import BFloat16Runner, mlp
from wholepart.parts.spatial_transformer import AttentionWindow
from wholepart.tensors import Bundle

# An object's latent is a pose, a shape's code, a colour in [-1, 1], and if it is textured a texture's code.
SHIFT = slice(0, 2)  # from the image's centre, where 1 is half of the longer side
SCALE = slice(2, 4)
POSE = slice(0, 4)
TEXTURE_SIZE = 13

SCALE_UNIT = 0.25  # a window's log scale for one unit of its latent
LARGEST_SCALE = 3.5  # in those units, either way
SCALE_MEMORY = 0.8  # An update keeps this share of the scale, and so pulls it towards the usual one.
LONGEST_STEP = 0.35  # of a window in one update, relative to a usual window's side
LOGIT_UNIT = 4  # a shape's logit for one unit of the decoder's output
CLEAR = 9.0  # Minus this is the logit of a shape outside its window, and of the presence of an unused slot.
FEATURES = 256
HIDDEN = 128

# The posteriors start narrow, since the first guesses are already good. These are added to their log-variances.
SHIFT_LOG_VARIANCE = -10
SCALE_LOG_VARIANCE = -6
COLOUR_LOG_VARIANCE = -9
CODE_LOG_VARIANCE = -4


def latent_sizes(config: GMIOOConfig) -> list[int]:
    """Of the shift, the scale, the shape's code, the colour and the texture's code."""
    return [2, 2, config.latent, 3, TEXTURE_SIZE if config.textured else 0]


@dataclass(repr=False, eq=False)
class Slot(Bundle):
    """One object of each of B scenes, during inference."""

    latent: Float[Tensor, "B Z"]
    kl: Float[Tensor, " B"]
    logit: Float[Tensor, " B"]
    """Of its presence."""
    patch: Float[Tensor, "B 1 P P"]
    """Its opacity in its own frame."""
    shape_logit: Float[Tensor, "B H W"]
    colour: Float[Tensor, "B 3 #H #W"]
    state: Float[Tensor, "B S"]
    """The LSTM's hidden state, and its cell."""

    @staticmethod
    def absent(image: Float[Tensor, "B 3 H W"], config: GMIOOConfig) -> "Slot":
        batch, _, *size = image.shape
        return Slot(
            latent=image.new_zeros(batch, sum(latent_sizes(config))),
            kl=image.new_zeros(batch),
            logit=image.new_full((batch,), -CLEAR),
            patch=image.new_zeros(batch, 1, config.patch, config.patch),
            shape_logit=image.new_full((batch, *size), -CLEAR),
            colour=image.new_zeros(batch, 3, *(size if config.textured else (1, 1))),
            state=image.new_zeros(batch, 2 * HIDDEN),
        )

    def with_scenes(self, scenes: Int[Tensor, " N"], new: "Slot") -> "Slot":
        """This slot, with some of its scenes replaced. Unless autograd needs the old values, they are overwritten."""
        replaced = Tensor.index_copy if torch.is_grad_enabled() else Tensor.index_copy_
        return Slot(**{name: replaced(old, 0, scenes, getattr(new, name)) for name, old in self.tensors().items()})


class ObjectNetworks(nn.Module):
    """All slots and all passes share them. They run through a `BFloat16Runner`, which lasts for one inference."""

    log_variance_offset: Float[Tensor, " Z"]
    window_side: Float[Tensor, ""]
    """Of a usual object's window, in pixels."""
    contrast: Float[Tensor, ""]
    """By how much a rather faint object differs from the background, in the channel where it differs most."""

    def __init__(self, config: GMIOOConfig, size: tuple[int, int]) -> None:
        super().__init__()
        self.textured = config.textured
        self.cells = cells = config.patch
        self.sizes = latent_sizes(config)

        convolutions = nn.Conv2d(8 if config.textured else 5, 24, 4, 2, 1), nn.Conv2d(24, 48, 3, 2, 1)
        for layer in convolutions:
            nn.init.kaiming_normal_(layer.weight)
        self.cnn = nn.Sequential(convolutions[0], nn.ReLU(inplace=True), convolutions[1], nn.ReLU(inplace=True))
        self.cnn.to(memory_format=torch.channels_last)
        flat = 48 * math.ceil(cells // 2 / 2) ** 2
        self.dense = nn.Sequential(nn.Linear(flat, FEATURES), nn.LayerNorm(FEATURES), nn.SiLU())
        self.lstm = nn.LSTMCell(FEATURES, HIDDEN)
        self.head = mlp(FEATURES + HIDDEN + 2, 256, 2 * sum(self.sizes) + 1, gain=0.1)

        self.shape_decoder = mlp(config.latent, 128, 256, cells**2, gain=0.1)
        self.texture_decoder = mlp(TEXTURE_SIZE, 128, 3 * (cells // 2) ** 2, gain=0.1) if config.textured else None
        with torch.no_grad():
            self.shape_decoder[-1].bias.copy_(soft_blob(cells).flatten() / LOGIT_UNIT)  # type: ignore[operator]
        offsets = SHIFT_LOG_VARIANCE, SCALE_LOG_VARIANCE, CODE_LOG_VARIANCE, COLOUR_LOG_VARIANCE, CODE_LOG_VARIANCE
        offset = torch.tensor(offsets, dtype=torch.float32).repeat_interleave(torch.tensor(self.sizes))
        self.register_buffer("log_variance_offset", offset, persistent=False)
        self.register_buffer("window_side", torch.tensor(0.5 * max(size)))
        self.register_buffer("contrast", torch.tensor(1.0))

    def window(self, pose: Float[Tensor, "B _"], size: tuple[int, int]) -> AttentionWindow:
        """Of a pose, or of a whole latent."""
        centre = (pose[:, SHIFT] * max(size) + pose.new_tensor([size[1] - 1, size[0] - 1])) / 2
        step = (SCALE_UNIT * pose[:, SCALE]).exp() * (self.window_side / self.cells)
        return AttentionWindow(centre, step, self.cells)

    def decode(
        self, latent: Float[Tensor, "B Z"], size: tuple[int, int], run: BFloat16Runner
    ) -> tuple[Float[Tensor, "B 1 P P"], Float[Tensor, "B H W"], Float[Tensor, "B 3 #H #W"]]:
        """A shape's logits in its own frame and in the image, and its colour. Pasting logits keeps edges sharp."""
        _, _, shape_code, colour, texture_code = latent.split(self.sizes, 1)
        window = self.window(latent, size)
        patch_logit = LOGIT_UNIT * run(self.shape_decoder, shape_code).float().view(-1, 1, self.cells, self.cells)
        colour = (colour[..., None, None] + 1) / 2
        if self.texture_decoder is not None:
            coarse = AttentionWindow(window.centre, 2 * window.step, self.cells // 2)
            texture = self.texture_decoder(texture_code).view(-1, 3, coarse.cells, coarse.cells)
            colour = colour + coarse.paste(self.contrast * texture, size)
        return patch_logit, window.paste(patch_logit + CLEAR, size)[:, 0] - CLEAR, colour

    def update(
        self,
        old: Slot,
        evidence: Float[Tensor, "B 5 H W"],
        peak: Int[Tensor, "B 2"],
        background: Float[Tensor, "B 3 #H #W"],
        run: BFloat16Runner,
        *,
        sample: bool,
    ) -> Slot:
        """An object that exists is looked at where it is. Any other starts afresh, in a usual window at `peak`."""
        size = evidence.shape[2], evidence.shape[3]
        exists = old.logit.detach()[:, None] > 0  # (B, 1)
        peak_shift = (2 * peak - evidence.new_tensor([size[1] - 1, size[0] - 1])) / max(size)
        pose = torch.where(exists, old.latent[:, POSE].detach(), nn.functional.pad(peak_shift, (0, 2)))
        with torch.no_grad():
            window = self.window(pose, size)
            inputs, tint = self._inputs(window.crop(evidence), old.patch * exists[..., None, None])
            behind = window.crop(background).mean((2, 3)) if self.textured else background[:, :, 0, 0]  # (B, 3)

        features = run(self.dense, run(self.cnn, inputs).permute(0, 2, 3, 1).flatten(1)).float()  # (B, FEATURES)
        hidden, cell = self.lstm(features, (old.state * exists).chunk(2, 1))
        outputs = self.head(torch.cat([features, hidden, pose[:, SCALE]], 1))
        q = self._posterior(Gaussian.of(outputs[:, :-1]), pose, behind, tint, size)
        latent = q.sample() if sample else q.mean
        patch_logit, shape_logit, colour = self.decode(latent, size, run)
        return Slot(
            latent=latent,
            kl=q.kl(),
            logit=0.5 + 3 * outputs[:, -1],  # Objects start out present, so that they get a gradient.
            patch=patch_logit.sigmoid(),
            shape_logit=shape_logit,
            colour=colour,
            state=torch.cat([hidden, cell], 1),
        )

    def _inputs(
        self, glimpse: Float[Tensor, "B 5 P P"], own_shape: Float[Tensor, "B 1 P P"]
    ) -> tuple[Float[Tensor, "B C P P"], Float[Tensor, "B 3"]]:
        """The encoder's input maps, and the object's tint, which is its colour less the background's."""
        residual, unexplained, covered = glimpse.split([3, 1, 1], 1)
        # The tint is read where the others explain little, near the middle, and best inside the object's old shape.
        weight = unexplained * central_weights(self.cells, glimpse.device) * (own_shape + 0.02)
        tint = strongest_colour(residual, weight)  # (B, 3, 1, 1)
        unit = tint.abs().amax(1, keepdim=True).maximum(0.5 * self.contrast)
        maps = [
            (distance(residual)[:, None] / unit).clamp_(max=1),
            likeness(residual, tint),
            (unexplained / unit).clamp_(max=1),
            covered,
            own_shape,
        ]
        if self.textured:
            maps.append((residual - tint) / self.contrast)
        return torch.cat(maps, 1), tint[:, :, 0, 0]

    def _posterior(
        self,
        outputs: Gaussian,
        pose: Float[Tensor, "B 4"],
        behind: Float[Tensor, "B 3"],
        tint: Float[Tensor, "B 3"],
        size: tuple[int, int],
    ) -> Gaussian:
        """The head gives the two codes, but only corrections to the pose and to the colour that was read."""
        step, rescale, shape_code, recolour, texture_code = outputs.mean.split(self.sizes, 1)
        shift = pose[:, SHIFT] + step.tanh() * (2 * LONGEST_STEP * self.window_side / max(size))
        scale = LARGEST_SCALE * ((SCALE_MEMORY * pose[:, SCALE] + rescale) / LARGEST_SCALE).tanh()
        # A flat colour may only grow stronger or fainter, since the encoder was not shown its hue.
        correction = self.contrast * recolour if self.textured else tint * recolour.mean(1, keepdim=True)
        colour = behind + tint + 0.1 * correction
        mean = torch.cat([shift, scale, shape_code, 2 * colour - 1, texture_code], 1)
        return Gaussian(mean, outputs.log_variance + self.log_variance_offset)
