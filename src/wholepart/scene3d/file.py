"""The file of a 3D scene: its tensors as safetensors, and in the header the tree of types that they belong to.

A type is stored by name, and only one that the caller allows is built again, so opening a file runs none of its code.
"""

import json
from collections.abc import Iterator, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

from torch import Tensor

from wholepart.errors import InputError
from wholepart.files import check_target
from wholepart.tensor_file import read_tensors, write_tensors
from wholepart.tensors import Bundle

FORMAT = 1
HEADER = "wholepart_scene"


def save_bundle(bundle: Bundle, path: str | PathLike[str], *, force: bool) -> None:
    target = Path(path).expanduser()
    check_target(target, force=force)
    tensors: dict[str, Tensor] = {}

    def describe(value: Any, name: str) -> Any:
        if isinstance(value, Tensor):
            tensors[name] = value.detach().clone()  # Fields may share memory, which safetensors refuses.
            return {"tensor": name}
        if isinstance(value, Bundle):
            fields = {key: describe(field, f"{name}.{key}") for key, field in vars(value).items()}
            return {"type": type(value).__name__, "fields": fields}
        return {"value": value}

    header = json.dumps({"format": FORMAT, "content": describe(bundle, "scene")})
    if not all(tensor.isfinite().all() for tensor in tensors.values()):
        raise InputError(f"the scene holds NaN or infinite numbers, so {target} was not written")
    write_tensors(target, tensors, {HEADER: header})


def open_bundle(path: str | PathLike[str], allowed: Sequence[type[Bundle]]) -> Bundle:
    """Builds the `allowed` types, and those of their subclasses that have been imported."""
    source = Path(path).expanduser()
    if not source.is_file():
        raise InputError(f"{source} was not found; name a file that a scene's save() wrote")
    tensors, metadata = read_tensors(source)
    if HEADER not in metadata:
        raise InputError(f"{source} is not a saved scene; name a file that a scene's save() wrote")
    types = {kind.__name__: kind for base in allowed for kind in _family(base)}

    def build(node: dict[str, Any]) -> Any:
        if "type" not in node:
            return tensors[node["tensor"]] if "tensor" in node else node["value"]
        if node["type"] not in types:
            raise InputError(f"{source} holds a {node['type']}; import the module that defines it, or upgrade")
        return types[node["type"]](**{name: build(field) for name, field in node["fields"].items()})

    try:
        header = json.loads(metadata[HEADER])
        if header["format"] != FORMAT:
            raise InputError(f"{source} has format {header['format']!r}; if a newer wholepart wrote it, upgrade")
        return build(header["content"])
    except InputError:
        raise
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise InputError(f"{source} is damaged ({error}); restore it from a copy") from error


def _family(base: type[Bundle]) -> Iterator[type[Bundle]]:
    yield base
    for subclass in base.__subclasses__():
        yield from _family(subclass)
