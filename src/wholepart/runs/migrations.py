"""Reading the runs of earlier formats, whose tensors and settings had other names. It does not import PyTorch.

Files are migrated as they are read, and never rewritten. To rename something that a released format stored, add it to
the `Renames` of the last step in `STEPS`; once that step's format has been released, add a step.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Renames:
    """What one format changed in one model. A name stands for itself and for all the names under it."""

    model: str | None
    """None stands for every model, those that users have added among them."""
    tensors: Mapping[str, str] = field(default_factory=dict)
    """From old names in the state dict to new ones. The longest that matches is used."""
    settings: Mapping[str, str] = field(default_factory=dict)
    """From old fields of the config to new ones."""
    added: Mapping[str, Any] = field(default_factory=dict)
    """New fields of the config, with the values that give the old model, unless their defaults do."""
    order: Sequence[str] = ()
    """A checkpoint numbers its optimiser's parameters in the order in which modules register them. If that changed,
    these are new names in the old order. Parameters under one name must have kept their order among themselves."""
    when: Mapping[str, Any] = field(default_factory=dict)
    """It applies only to runs with these settings, such as ``{"networks": "fast"}``."""


_FAST = {"networks": "fast"}
_PAPER = {"networks": "paper"}

_SINGLE_IMAGE_MODELS = [
    Renames(None, {"usual": "ex_post_objects", "usual_background": "ex_post_background"}),
    Renames(
        "gmioo",
        {
            "networks.find_background": "encoder.init_background",
            "networks.find_where": "encoder.init_base",
            "networks.find_what": "encoder.init_what",
            "networks.hand_over": "encoder.base_to_where",
            "networks.first_where": "encoder.init_where",
            "networks.if_absent": "encoder.what_head_if_absent",
            "networks.if_present": "encoder.what_head_if_present",
            "networks.outline": "decoder.shape",
            "networks.appearance": "decoder.object_colour",
            "networks.background": "decoder.background_colour",
            "networks": "encoder",
        },
        when=_PAPER,
    ),
    Renames(
        "gmioo",
        {
            "networks.background.maps": "background.basis",
            "networks.extent": "networks.window_side",
            "networks.look": "networks.cnn",
            "networks.digest": "networks.dense",
            "networks.memory": "networks.lstm",
            "networks.outline": "networks.shape_decoder",
            "networks.texture": "networks.texture_decoder",
        },
        when=_FAST,
    ),
    Renames(
        "air",
        {
            "networks.look": "where_encoder",
            "networks.memory": "lstm",
            "networks.presence": "presence_head",
            "networks.pose": "where_head",
            "networks.head": "where_head",
            "networks.read": "what_encoder",
            "networks.patch": "what_decoder",
            "networks.outline": "what_decoder",
            "networks.blob": "shape_bias",
            "networks.read_background": "background_encoder",
            "networks.background_colour": "background_decoder",
        },
    ),
    Renames(
        "nem",
        {
            "component.encoder": "encoder",
            "component.take": "rnn_input",
            "component.keep": "rnn_recurrent",
            "component.decoder": "decoder",
        },
    ),
]

_BROADCAST_DECODER = {"networks.projector": "decoder.projector", "networks.broadcast": "decoder.broadcast"}
_PATCH_DECODER = {
    "networks.viewpoint_mean": "decoder.viewpoint_mean",
    "networks.viewpoint_scale": "decoder.viewpoint_scale",
    "networks.backdrop.start": "decoder.background.bias",
    "networks.backdrop.net": "decoder.background.net",
    "networks.lens.linear": "decoder.camera.linear",
    "networks.lens.bend": "decoder.camera.correction",
    "networks.places.anchors": "decoder.anchors.points",
    "networks.places.radius": "decoder.anchors.object_scale",
    "networks.patches.depth_gain": "decoder.patches.depth_gain",
    "networks.patches.own": "decoder.patches.object_net",
    "networks.patches.outlook": "decoder.patches.view_net",
    "networks.patches.project": "decoder.patches.trunk",
    "networks.patches.frame": "decoder.patches.placement_head",
    "networks.patches.patch": "decoder.patches.patch_head",
}

_SLOT_MODELS = [
    Renames("welis", {"prior.choice": "prior.mixture_head"}),
    Renames(
        "welis",
        {
            **_BROADCAST_DECODER,
            "networks.cnn": "global_encoder.cnn",
            "networks.embedding": "global_encoder.viewpoint_embedding",
            "networks.expert": "global_encoder.head",
            "networks.sequence": "sequential_encoder.lstm",
            "networks.slot": "sequential_encoder.head",
            "networks.evidence": "refinement_network.mlp",
            "networks.update": "refinement_network.lstm",
        },
        when=_PAPER,
    ),
    Renames(
        "welis",
        {
            **_PATCH_DECODER,
            "networks.backdrop_log_variance": "global_encoder.background_log_variance",
            "networks.encoder.cnn": "global_encoder.anchor_encoder.cnn",
            "networks.encoder.cell": "global_encoder.anchor_encoder.head",
            "networks.sequence": "sequential_encoder",
            "networks.sequence.reader.read": "sequential_encoder.reader.net",
            "networks.sequence.sequence": "sequential_encoder.lstm",
            "networks.sequence.slot": "sequential_encoder.head",
            "networks.evidence": "refinement_network.mlp",
            "networks.memory": "refinement_network.lstm",
            "networks.update": "refinement_network.head",
        },
        order=["global_encoder.background_log_variance"],
        when=_FAST,
    ),
    Renames(
        "mulmon",
        {
            **_BROADCAST_DECODER,
            **_PATCH_DECODER,
            "networks.first": "lambda_0",
            "networks.embedding": "decoder.embedding",
            "networks.birth": "initialiser.net",
            "networks.cnn": "refinement_network.cnn",
            "networks.notice": "refinement_network.pixel_layer",
            "networks.code": "refinement_network.mlp",
            "networks.memory": "refinement_network.lstm",
            "networks.update": "refinement_network.head",
            "networks.backgrounds": "ex_post_background",
            "networks.objects": "ex_post_objects",
        },
    ),
]

_WELIS3D = Renames(
    "welis3d",
    tensors={
        "resting": "prior.bottom_range",
        "places.anchors": "proposer.anchors.points",
        "places.radius": "proposer.anchors.object_scale",
        "experts": "proposer.expert",
        "experts.cell": "proposer.expert.head",
        "peaks.read": "proposer.reader.net",
        "flow": "proposer.flow",
        "background.start": "background.bias",
        "background.height": "background.ground_height",
        "background.layers": "background.pyramid",
        "encoder.side": "encoder.sector_bias",
        "encoder.place": "encoder.centre_head",
        "encoder.point": "encoder.point_layer",
        "encoder.look": "encoder.sector_net",
        "encoder.mix": "encoder.sector_input",
        "encoder.common": "encoder.shared_input",
        "encoder.local": "encoder.sector_head",
        "encoder.shared": "encoder.shared_head",
        "light_finder.usual": "lamp.mean_slant",
        "light_finder.trust": "lamp.gain",
        "light_finder.sharpness": "lamp.sharpness",
        "refiner.firmness": "refiner.log_damping",
        "refiner.light_rate": "refiner.log_slant_rate",
        "refiner.notice": "refiner.embedding",
        "refiner.own": "refiner.sector_input",
        "refiner.common": "refiner.shared_input",
        "refiner.tell": "refiner.message",
        "refiner.hear": "refiner.aggregate",
        "refiner.local": "refiner.sector_head",
        "refiner.shared": "refiner.shared_head",
        "refiner.rate": "refiner.offset_head",
        "shapes.side": "decoder.sector_bias",
        "shapes.plain": "decoder.linear_path",
        "shapes.start": "decoder.template",
        "shapes.own": "decoder.sector_input",
        "shapes.common": "decoder.shared_input",
        "shapes.net": "decoder.trunk",
        "shapes.rim": "decoder.sector_head",
        "shapes.digest": "decoder.summary",
        "shapes.core": "decoder.axial_head",
        "renderer.floor": "renderer.floor_height",
        "renderer.nearness": "renderer.lamp_nearness",
        "renderer.darkness": "renderer.darkness_logit",
        "prior.count": "prior.count_logits",
        "prior.heat": "prior.heatmap_weight",
        "prior.usage": "prior.anchor_logits",
        "prior.bearing": "prior.anchor_to_position",
        "prior.nearest": "prior.least_distance",
        "prior.setting": "prior.scene_head",
        "prior.opening": "prior.scene_embedding",
        "prior.embed": "prior.part_embedding",
        "prior.layer": "prior.transformer",
        "prior.where": "prior.anchor_head",
        "prior.pose": "prior.pose_head",
        "prior.tint": "prior.tint_head",
        "prior.code": "prior.code_head",
    },
    settings={"levels": "gaussians_per_sector", "places": "anchors", "crispness": "opacity_weight"},
    added={
        "roi_radius": 1.35,
        "encoder_width": 64,
        "decoder_width": 96,
        "huber_delta": 0.15,
        "background_steps": 600,
    },
)

_WELIS3D_ON_LAB_TABLES = Renames(
    "welis3d",
    added={
        "flush_tolerance": 0.0,
        "floor_patterns": False,
        "learns_floor": True,
        "nms_colour": 0.0,
        "global_latent": "map",
        "sums_pixels": True,
        "optimiser": "adamw",
        "overlap": 0.0,
        "hue_weight": 0.0,
        "anchor_colour_weight": 0.0,
    },
)

_PUBLISHED_RECIPE = {"curriculum_steps": 0, "optimiser": "adam", "initialisation": "pytorch"}

STEPS: list[list[Renames]] = [
    [
        *_SINGLE_IMAGE_MODELS,
        *_SLOT_MODELS,
        _WELIS3D,
    ],
    [_WELIS3D_ON_LAB_TABLES],
    [Renames("welis3d", added={"feature_resolution": 1 << 16})],
    [Renames("welis", added=_PUBLISHED_RECIPE | {"prior_width": 256}), Renames("mulmon", added=_PUBLISHED_RECIPE)],
]
"""The first leads from format 1 to format 2, and so on."""

FORMAT = 1 + len(STEPS)


def migrated_settings(model: str, settings: Mapping[str, Any], stored_format: int) -> dict[str, Any]:
    """A config's fields under today's names."""
    result = dict(settings)
    for renames in _since(stored_format, model, settings):
        result = dict(renames.added) | {renames.settings.get(name, name): value for name, value in result.items()}
    return result


def migrated_tensors[T](
    model: str, settings: Mapping[str, Any], tensors: Mapping[str, T], expected: Collection[str]
) -> Mapping[str, T]:
    """A state dict under the `expected` names, or as it is if no format gives those.

    A weights file does not say which format it has, and a resumed run's may be older than its ``run.json``.
    """
    for stored_format in range(FORMAT, 0, -1):
        result = tensors
        for renames in _since(stored_format, model, settings):
            result = {_renamed(name, renames.tensors): tensor for name, tensor in result.items()}
        if result.keys() == set(expected):
            return result
    return tensors


def in_stored_order(model: str, settings: Mapping[str, Any], names: Sequence[str], stored_format: int) -> list[str]:
    """Today's names of an optimiser's group of parameters, in the order in which that format numbered them."""
    order: list[str] = []
    for renames in _since(stored_format, model, settings):
        order = [_renamed(name, renames.tensors) for name in order] or list(renames.order)

    def rank(name: str) -> int:
        return next((order.index(prefix) for prefix in _prefixes(name) if prefix in order), len(order))

    return sorted(names, key=rank)


def _since(stored_format: int, model: str, settings: Mapping[str, Any]) -> Iterator[Renames]:
    for step in STEPS[stored_format - 1 :]:
        for renames in step:
            has_settings = all(settings.get(name) == value for name, value in renames.when.items())
            if renames.model in (None, model) and has_settings:
                yield renames


def _renamed(name: str, table: Mapping[str, str]) -> str:
    prefix = next((prefix for prefix in _prefixes(name) if prefix in table), None)
    return name if prefix is None else table[prefix] + name.removeprefix(prefix)


def _prefixes(name: str) -> Iterator[str]:
    """The name, and those of the modules that hold it, the longest first."""
    while name:
        yield name
        name = name.rpartition(".")[0]
