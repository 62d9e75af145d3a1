"""The background: a low-rank function of the ray, whose code is fitted to each scene by robust least squares."""

from dataclasses import dataclass, replace

import torch
from jaxtyping import Bool, Float
from torch import Tensor, nn

from wholepart.images import enlarge, fit_inside, read_maps
from wholepart.models.welis3d.config import WeLIS3DConfig
from wholepart.models.welis3d.floor_pattern import NO_FLOOR, floor_pattern
from wholepart.parts.layers import mlp
from wholepart.rendering.floor_shadows import Lighting
from wholepart.rendering.low_rank import cauchy_loss, fit_code, paint, paint_maps
from wholepart.rendering.pixels import pixel_grid, sample_pixels
from wholepart.rendering.ray_maps import RAY_FEATURES, RayMaps
from wholepart.scene3d.ray_background import RayBackground

PYRAMID_SIDES = (12, 40, 128)  # The ground's texture is a sum of these, so that coarse patterns are learned quickly.
FITTED_SIDE = 16  # A code is fitted to a grid of pixels this wide.
TRAINING_PIXELS = 256

TEXELS_PER_PIXEL, LARGEST_PATTERN = 3, 256  # The side of a pattern's texture follows the resolution up to a limit.
# Floors have patterns of their own if in some views even the pixels that the basis explains best are far from it.
PATTERNED_SHARE = 0.25  # of the views
BARE_SHARE = 0.35  # of the pixels
FAINTEST_PATTERN = 0.05


@dataclass
class BackgroundFit:
    """The backgrounds of a batch of views."""

    basis: RayMaps
    """The mean colour and the basis functions, as those views see them."""
    code: Float[Tensor, "B C"]
    pattern: Float[Tensor, "B 3 T T"] | None = None
    """Is added to the texture, if each scene's floor has a pattern of its own."""

    @property
    def texture(self) -> Float[Tensor, "B 3 T T"]:
        shared = paint_maps(self.basis.texture, self.code)
        if self.pattern is None:
            return shared
        return self.pattern + enlarge(shared, (self.pattern.shape[2], self.pattern.shape[3]))

    def image(self, size: tuple[int, int]) -> Float[Tensor, "B V 3 H W"]:
        # The basis is coloured before it is looked up, which leaves only three channels to interpolate.
        smooth = paint_maps(self.basis.smooth, self.code[:, None])
        return RayMaps(smooth, self.texture, self.basis.to_ground).image(size)

    def refitted(
        self, uv: Float[Tensor, "P 2"], colour: Float[Tensor, "B V 3 P"], is_used: Bool[Tensor, "B V P"]
    ) -> "BackgroundFit":
        """With the code that fits other colours."""
        return BackgroundFit(self.basis, _fit_views(self.basis.at(uv), colour, is_used))


class LowRankBackground(nn.Module):
    """The mean and basis that all scenes share. It is trained before anything else, and then frozen."""

    has_patterns: Bool[Tensor, ""]

    def __init__(self, config: WeLIS3DConfig) -> None:
        super().__init__()
        rank = config.background_rank
        self.code_size = 3 * rank
        self.net = mlp(RAY_FEATURES, 64, 48, 3 + rank, gain=0.3)
        # The mean starts grey, and the first function constant, so that a flat colour is explained from the start.
        self.bias = nn.Parameter(torch.tensor([0.5] * 3 + [1] + [0] * (rank - 1)))
        self.pyramid = nn.ParameterList(torch.zeros(3 + rank, side, side) for side in PYRAMID_SIDES)
        self.ground_height = (nn.Parameter if config.learns_floor else nn.Buffer)(torch.tensor(0.0))
        self.pattern_side = min(TEXELS_PER_PIXEL * config.resolution, LARGEST_PATTERN)
        self.register_buffer("has_patterns", torch.tensor(False), persistent=config.floor_patterns)
        self.may_have_patterns = config.floor_patterns

    def forward(
        self, image: Float[Tensor, "B V 3 H W"], camera: Float[Tensor, "B V 3 4"], valid: Bool[Tensor, "B observed"]
    ) -> BackgroundFit:
        """One code for each scene, fitted to its first views, as many as `valid` has. The fit has no gradient."""
        size = image.shape[-2], image.shape[-1]
        basis = self.basis(camera, size)
        uv = pixel_grid(fit_inside(size, FITTED_SIDE), image.device)
        observed = slice(valid.shape[1])
        with torch.no_grad():
            is_used = valid[..., None].expand(-1, -1, len(uv))
            code = _fit_views(basis.views(observed).at(uv), read_maps(image[:, observed], uv), is_used)
        fit = BackgroundFit(basis, code)
        return self.with_pattern(fit, image, camera, valid) if self.has_patterns else fit

    @torch.no_grad()
    def with_pattern(
        self,
        fit: BackgroundFit,
        image: Float[Tensor, "B V 3 H W"],
        camera: Float[Tensor, "B V 3 4"],
        valid: Bool[Tensor, "B observed"],
        is_hidden: Bool[Tensor, "B observed 1 H W"] | None = None,
    ) -> BackgroundFit:
        """The fit, with the floor's pattern that the first views show. `is_hidden` marks pixels of known objects."""
        observed = slice(valid.shape[1])
        shared = BackgroundFit(fit.basis.views(observed), fit.code).image((image.shape[-2], image.shape[-1]))
        residual = image[:, observed] - shared
        if is_hidden is not None:
            residual = residual.masked_fill(is_hidden, NO_FLOOR)
        floor_colour = (_middle(shared).mean((3, 4)) * valid[..., None]).sum(1) / valid.sum(1, keepdim=True)
        pattern = floor_pattern(
            residual, floor_colour, camera[:, observed], valid, self.ground_height, self.pattern_side
        )
        return replace(fit, pattern=pattern)

    def normalise(self, camera: Float[Tensor, "B V 3 4"], size: tuple[int, int]) -> None:
        """Shrinks the basis functions to a root mean square of at most 1 in these views, which enlarges the codes.

        The fit's ridge pays them to grow for as long as they are trained. The prior cannot resolve the tiny codes that
        would follow, and would tint every background that it samples.
        """
        functions = self.basis(camera, size).at(pixel_grid(fit_inside(size, FITTED_SIDE), camera.device))[:, :, 3:]
        factor = functions.square().mean((0, 1, 3)).rsqrt().clamp(max=1)
        for weight in (self.bias, *self.net[-1].parameters(), *self.pyramid):
            weight[3:] *= factor.view(-1, *[1] * (weight.ndim - 1))

    def init_from_data(
        self, image: Float[Tensor, "B V 3 H W"], camera: Float[Tensor, "B V 3 4"], valid: Bool[Tensor, "B V"]
    ) -> None:
        """Once the basis is learned, decides whether floors differ by more than it can say."""
        self.has_patterns.fill_(False)
        shared = self(image, camera, valid).image((image.shape[-2], image.shape[-1]))
        misfit = _middle(image - shared)[valid].norm(dim=1).flatten(1).quantile(BARE_SHARE, dim=1)
        self.has_patterns.fill_(
            self.may_have_patterns and bool(misfit.quantile(1 - PATTERNED_SHARE) > FAINTEST_PATTERN)
        )

    def basis(self, camera: Float[Tensor, "B V 3 4"], size: tuple[int, int]) -> RayMaps:
        def smooth(rays: Tensor) -> Tensor:
            return self.bias + self.net(rays)

        return RayMaps.of(camera, size, smooth, self._texture(), self.ground_height[None])

    def error(
        self, image: Float[Tensor, "B V 3 H W"], camera: Float[Tensor, "B V 3 4"], fitted_views: int
    ) -> Float[Tensor, "B V"]:
        """The Cauchy loss of every view, with the code fitted to the first few. So the basis learns to predict."""
        pixels = sample_pixels(image, TRAINING_PIXELS)
        assert pixels.colour is not None
        basis = self.basis(camera, (image.shape[-2], image.shape[-1])).at(pixels.uv)
        code = _fit_views(basis[:, :fitted_views], pixels.colour[:, :fitted_views])
        return cauchy_loss(paint(basis, code[:, None]) - pixels.colour)

    def texture_norm(self) -> Float[Tensor, ""]:
        """The L1 norm of the fine levels, which would otherwise learn where objects usually stand."""
        return torch.stack([level.abs().mean() for level in list(self.pyramid)[1:]]).sum()

    def of_scenes(
        self,
        code: Float[Tensor, "B C"],
        slant: Float[Tensor, "B 2"],
        lighting: Lighting,
        camera_distance: float,
        texture: Float[Tensor, "B 3 T T"] | None = None,
    ) -> RayBackground:
        """A copy of the weights for each scene. Its code is folded into the last layer and into the texture.

        A `texture` that was fitted to the scenes takes the place of that.
        """
        first, second, last = (layer for layer in self.net if isinstance(layer, nn.Linear))
        if texture is None:
            texture = paint_maps(self._texture(), code)
            if self.has_patterns:  # All scenes of one model can then be stacked and blended.
                texture = enlarge(texture, (self.pattern_side, self.pattern_side))

        def copies(shared: Tensor) -> Tensor:
            return shared.clone().expand(len(code), *shared.shape)

        return RayBackground(
            support_height=copies(lighting.floor_height[0]),
            first_weight=copies(first.weight),
            first_bias=copies(first.bias),
            second_weight=copies(second.weight),
            second_bias=copies(second.bias),
            colour_weight=paint(last.weight, code),
            colour_bias=paint((self.bias + last.bias)[:, None], code)[..., 0],
            texture=texture,
            texture_height=copies(self.ground_height),
            lamp_slant=slant,
            lamp_nearness=copies(lighting.lamp_nearness[0]),
            shadow_darkness=copies(lighting.darkness[0]),
            camera_distance=code.new_full((len(code),), camera_distance),
        )

    def _texture(self) -> Float[Tensor, "1 C T T"]:
        texture, *finer = self.pyramid
        for level in finer:
            texture = level + enlarge(texture, level.shape[1:])
        return texture[None]


def _middle(maps: Float[Tensor, "*batch H W"]) -> Float[Tensor, "*batch h w"]:
    """The middle half along each side, where a view shows the floor round the origin."""
    rows, columns = (slice(side // 4, side - side // 4) for side in maps.shape[-2:])
    return maps[..., rows, columns]


def _fit_views(
    basis: Float[Tensor, "B V C P"], colour: Float[Tensor, "B V 3 P"], is_used: Bool[Tensor, "B V P"] | None = None
) -> Float[Tensor, "B code"]:
    """One code for all the views of each scene."""
    valid = None if is_used is None else is_used.flatten(1)[:, None]
    return fit_code(basis.transpose(1, 2).flatten(2), colour.transpose(1, 2).flatten(2), valid)
