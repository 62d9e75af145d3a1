"""Model weights on disk, as safetensors. Nothing is ever unpickled."""

import zlib
from collections.abc import Mapping
from os import PathLike
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from wholepart.errors import InputError
from wholepart.files import replacing
from wholepart.models import family
from wholepart.models.base import Model
from wholepart.models.rig import Rig
from wholepart.parts.randomness import seeded
from wholepart.training.record import RECORD, Record, find_run

WEIGHTS, CHECKSUM = "weights.safetensors", "crc32"


@torch.inference_mode(False)  # inference takes gradients through the weights
def load(run: str | PathLike[str], device: torch.device | str = "cpu") -> Model:
    """The model of a run folder, or bundled weights such as ``welis-clevr-mv``."""
    folder = find_run(run)
    record = Record.read(folder)
    try:
        model = build(record)
    except (TypeError, LookupError, ValueError) as error:
        raise InputError(f"{folder / RECORD} is damaged ({error}); restore it from a copy") from error
    if not (folder / WEIGHTS).is_file():
        raise InputError(f"{folder} has no {WEIGHTS}; if its training was cut short, go on with 'train --resume'")
    restore(model, read_tensors(folder / WEIGHTS)[0], folder / WEIGHTS)
    return model.to(device).eval()


def best_device() -> str:
    return "cuda" if torch.cuda.is_available() else "cpu"


def build(record: Record) -> Model:
    """The run's model before training."""
    with seeded(record.seed, torch.device("cpu")):
        return family(record.model).model_class()(record.config, Rig(**record.rig))


def restore(model: Model, weights: Mapping[str, Tensor], origin: Path) -> None:
    own = model.state_dict()
    for name in sorted(own.keys() | weights.keys()):
        if name not in own or name not in weights or own[name].shape != weights[name].shape:
            raise InputError(
                f"{origin} does not fit this {model.name} model at '{name}': it is of another model or other settings"
            )
    model.load_state_dict(weights)


def read_tensors(path: Path) -> tuple[dict[str, Tensor], dict[str, str]]:
    """The tensors of a safetensors file, and its metadata. Other programs write no checksum."""
    try:
        with safe_open(path, "pt") as file:
            tensors, metadata = {name: file.get_tensor(name) for name in file.keys()}, file.metadata()  # noqa: SIM118
    except SafetensorError as error:
        raise InputError(f"{path} is truncated or damaged ({error}); restore it from a copy") from error
    metadata = metadata or {}
    if CHECKSUM in metadata and metadata.pop(CHECKSUM) != _checksum(tensors, metadata):
        raise InputError(f"{path} is damaged: it fails its checksum; restore it from a copy")
    if not all(tensor.float().isfinite().all() for tensor in tensors.values()):
        raise InputError(f"{path} is damaged: it holds NaN or infinite numbers; restore it from a copy")
    return tensors, metadata


def write_tensors(path: Path, tensors: Mapping[str, Tensor], metadata: dict[str, str] | None = None) -> None:
    if not all(tensor.isfinite().all() for tensor in tensors.values()):
        raise FloatingPointError(f"training has diverged, so {path} was left as it was; train again with a lower --lr")
    plain, metadata = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}, metadata or {}
    with replacing(path) as target:
        target.write_bytes(save(plain, metadata | {CHECKSUM: _checksum(plain, metadata)}))


def _checksum(tensors: Mapping[str, Tensor], metadata: Mapping[str, str]) -> str:
    """CRC-32 of the metadata, then of each tensor's name, type and bytes, in the order of their names."""
    crc = zlib.crc32("".join(name + text for name, text in sorted(metadata.items())).encode())
    for name in sorted(tensors):
        crc = zlib.crc32(f"{name}{tensors[name].dtype}".encode(), crc)
        crc = zlib.crc32(tensors[name].flatten().view(torch.uint8).numpy().data, crc)
    return f"{crc:08x}"
