"""Tensors on disk, as safetensors with a checksum. Nothing is ever unpickled."""

import zlib
from collections.abc import Mapping
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from wholepart.errors import InputError
from wholepart.files import Target, replacing

CHECKSUM = "crc32"


def read_tensors(path: Path) -> tuple[dict[str, Tensor], dict[str, str]]:
    """The tensors of a safetensors file, and its metadata. Other programs write no checksum."""
    try:
        with safe_open(path, "pt") as file:
            # Without a copy the file would stay mapped, and Windows could not replace it.
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
            metadata = file.metadata()
    except SafetensorError as error:
        raise InputError(f"{path} is truncated or damaged ({error}); restore it from a copy") from error
    metadata = metadata or {}
    if CHECKSUM in metadata and metadata.pop(CHECKSUM) != _checksum(tensors, metadata):
        raise InputError(f"{path} is damaged: it fails its checksum; restore it from a copy")
    if not all(tensor.float().isfinite().all() for tensor in tensors.values()):
        raise InputError(f"{path} is damaged: it holds NaN or infinite numbers; restore it from a copy")
    return tensors, metadata


def write_tensors(path: Target, tensors: Mapping[str, Tensor], metadata: dict[str, str] | None = None) -> None:
    if not all(tensor.isfinite().all() for tensor in tensors.values()):
        raise FloatingPointError(f"training has diverged, so {path} was left as it was; train again with a lower --lr")
    plain = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    metadata = metadata or {}
    with replacing(path) as target:
        target.write_bytes(save(plain, metadata | {CHECKSUM: _checksum(plain, metadata)}))


def _checksum(tensors: Mapping[str, Tensor], metadata: Mapping[str, str]) -> str:
    """CRC-32 of the metadata, then of each tensor's name, type and bytes, in the order of their names."""
    crc = zlib.crc32("".join(name + text for name, text in sorted(metadata.items())).encode())
    for name in sorted(tensors):
        crc = zlib.crc32(f"{name}{tensors[name].dtype}".encode(), crc)
        crc = zlib.crc32(tensors[name].flatten().view(torch.uint8).numpy().data, crc)
    return f"{crc:08x}"
