"""welis3d's settings. It has one preset. The defaults were chosen on synthetic scenes of 64x64 pixels."""

from dataclasses import dataclass
from typing import ClassVar, Literal

from wholepart.errors import InputError
from wholepart.models.config import Config, bounded

REFERENCE_RESOLUTION = 64


@dataclass(frozen=True)
class WeLIS3DConfig(Config):
    # A run that does not store a setting gets its default, so a new setting needs an entry in runs/migrations.py.
    adjustable: ClassVar = ("slots", "iterations", "temperature", "flush_tolerance")

    slots: int = bounded(12, 1, 64)
    """The most parts in a scene. A compact object is one part."""
    iterations: int = bounded(1, 0, 64)
    """Refinements of the parts from the gradient of the likelihood."""
    single_view_iterations: int = bounded(2, 0, 64)
    """Further refinements in inference for a scene that has one view."""
    flush_tolerance: float = bounded(0.25, 0, 1)
    """A part on top of another is of the same object if their outlines agree to within this share of their radius.

    With 0, a can of two colours is two objects, and so are two equal blocks that are stacked exactly.
    """
    temperature: float = bounded(0.6, 0, 2)
    """Scales the noise of a part that is sampled from the prior."""

    background_rank: int = bounded(5, 1, 64)
    """Basis functions of the background, to each of which a scene gives a colour."""
    floor_patterns: bool = True
    """Whether each scene's floor may have a pattern of its own. Training finds out if the data needs that."""
    learns_floor: bool = False
    """Whether the floor's measured height goes on to follow the likelihood. A plain floor then sinks."""
    foreground_low: float = bounded(0.0875, 0, 2)
    """A pixel whose colour is nearer than this to the background's is background."""
    foreground_high: float = bounded(0.2125, 0, 2)
    """A pixel whose colour is farther than this from the background's is foreground."""

    anchors: int = bounded(384, 64, 2048)
    """3D points at which the anchor map describes the scene, and parts are looked for."""
    hull_agreement: float = bounded(0.85, 0, 1)
    """The share of views that must see foreground at a point of a visual hull, from which the anchors are placed."""
    object_scale_factor: float = bounded(1.35, 0.1, 10)
    """The object scale, or usual radius of a part, relative to the spread of one cluster of a visual hull."""
    nms_radius: float = bounded(1.4, 0.1, 10)
    """The least distance between two proposals, in object scales."""
    nms_colour: float = bounded(0.6, 0, 10)
    """How much farther apart two proposals count, in object scales, for each quarter that their colours differ by."""
    feature_channels: int = bounded(32, 8, 512)
    """Of the convolutional network; a multiple of 8."""
    feature_resolution: int = bounded(REFERENCE_RESOLUTION, 8, 1 << 16)
    """Larger images are shrunk to this for that network, so that its receptive field still spans an object."""
    flows: int = bounded(0, 0, 256)
    """Planar flow steps on the anchor map. They bring no measurable gain."""

    roi_radius: float = bounded(1.7, 0.1, 10)
    """Of the cylinder round a proposal in which the encoder reads the images, in object scales."""
    roi_half_height: float = bounded(0.9, 0.1, 10)
    """Of that cylinder."""
    encoder_width: int = bounded(96, 8, 1024)
    """The state that the encoder and the refiner keep for each sector of a part."""
    decoder_width: int = bounded(128, 8, 1024)
    """Hidden units of the decoder."""
    gaussians_per_sector: int = bounded(4, 1, 32)
    """In each of a part's 8 sectors. It has 5 more on its axis, and 5 for its shadows."""
    thickness: float = bounded(0.3, 0.01, 4)
    """A standard deviation that is added to every Gaussian, in pixels at the canonical origin."""
    overlap: float = bounded(0.5, 0, 4)
    """The log of how much its neighbours add to a Gaussian's density on a part's surface. It sizes an object's box."""
    max_slant: float = bounded(0.45, 0, 4)
    """How far a scene's lamp may lean from the usual one, as the shift of a shadow for each unit of height."""
    global_latent: Literal["scene", "map"] = "scene"
    """All of a scene's latents in one vector; or the anchor map, which tells the prior only where parts are likely."""
    prior_components: int = bounded(16, 1, 256)
    """Gaussians in each mixture of the Structured Prior."""

    sigma: float = bounded(0.08, 0.005, 1)
    """Standard deviation of a colour."""
    huber_delta: float = bounded(0.3, 0.001, 10)
    """The colour error past which its cost grows only linearly."""
    sums_pixels: bool = False
    """Whether losses are sums over an image's pixels. If not, they are as at 64 pixels, whatever the resolution."""
    pixels: int = bounded(256, 16, 1 << 16)
    """Pixels scored in each view of a training step. At twice the `feature_resolution` there are twice as many."""
    inference_pixel_factor: int = bounded(3, 1, 256)
    """Inference scores this many times as many, for a steadier gradient."""
    background_sampling: float = bounded(0.04, 1e-4, 100)
    """About how often a pixel far from the foreground is scored, relative to one on it."""
    max_observed: int = bounded(4, 1, 64)
    """The most views observed in a training step. Inference takes any number."""
    queries: int = bounded(2, 0, 64)
    """The most novel views scored in a training step."""

    optimiser: Literal["muon", "adamw"] = "muon"
    """Of the networks that learn from the likelihood."""
    alpha: float = bounded(1e-3, 1e-9, 100)
    """Concentration of the stick-breaking prior: the smaller, the more evidence a part needs."""
    beta: float = bounded(0.02, 0, 100)
    """Weight of the anchor map's KL."""
    presence_beta: float = bounded(2.0, 0, 100)
    """Weight of the KL to the stick-breaking prior."""
    code_beta: float = bounded(0.02, 0, 100)
    """Weight of the parts' KL to N(0, I), which stands in for the Structured Prior until that is trained."""
    initial_weight: float = bounded(0.3, 0, 100)
    """Weight of the losses on the encoder's estimate, before refinement."""
    heatmap_weight: float = bounded(5.0, 0, 1000)
    """Weight of the cross-entropy between the centre heatmap and its pseudo-targets."""
    centre_weight: float = bounded(5.0, 0, 1000)
    """Weight of the distance from each proposal to where its part ends up."""
    opacity_weight: float = bounded(0.3, 0, 100)
    """Weight of alpha (1 - alpha) at each pixel of each part, which makes objects opaque."""
    hue_weight: float = bounded(8000.0, 0, 10**6)
    """Weight of the spread of hue within a part, which gives each of two touching objects a part of its own."""
    anchor_colour_weight: float = bounded(3.0, 0, 1000)
    """Weight of the distance from the anchors' colours to those of the parts that end up there."""
    logit_weight: float = bounded(0.01, 0, 100)
    """Weight of the squared logits of presence, which keeps them from saturating."""
    texture_weight: float = bounded(0.3, 0, 100)
    """Weight of the L1 norm of the background's fine texture."""
    presence_temperature: float = bounded(0.5, 0.01, 1)
    """Of the relaxed Bernoulli samples of presence, once it has fallen from 1."""
    ramp_steps: int = bounded(400, 1, 10**9)
    """Steps over which the regularisers come into force."""
    background_steps: int = bounded(1500, 1, 10**9)
    """The most steps that the background is trained for."""
    prior_share: float = bounded(0.08, 0.01, 0.9)
    """The Structured Prior's part of the budget."""

    @property
    def pixel_weight(self) -> float:
        """Of one pixel in a loss. The regularisers' weights and the refiner's units hold only if this is in step."""
        return 1.0 if self.sums_pixels else (REFERENCE_RESOLUTION / self.resolution) ** 2

    @property
    def scored_pixels(self) -> int:
        """The gradient comes mostly from outlines, whose pixels grow in number with an image's side."""
        return round(self.pixels * max(1, self.resolution / self.feature_resolution))

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.foreground_low >= self.foreground_high:
            raise InputError("the setting foreground_low must be less than foreground_high")
        if self.feature_channels % 8:
            raise InputError(f"the setting feature_channels must be a multiple of 8, not {self.feature_channels}")


PRESETS = {"fast": WeLIS3DConfig(batch=5, lr=2.5e-3)}
