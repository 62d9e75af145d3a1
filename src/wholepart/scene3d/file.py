"""The file of a 3D scene: its tensors as safetensors, and in the header the tree of types that they belong to.

A type is stored by name, and only one that the caller allows is built again, so opening a file runs none of its code.
"""

import copy
import json
from collections.abc import Iterator, Sequence
from dataclasses import fields, is_dataclass
from os import PathLike
from types import UnionType
from typing import Any, get_args, get_origin, get_type_hints

import torch
from jaxtyping import AbstractArray, jaxtyped
from torch import Tensor

from wholepart.errors import InputError
from wholepart.files import ResultFile, expanded
from wholepart.tensor_file import read_tensors, write_tensors
from wholepart.tensors import Bundle

FORMAT = 1
HEADER = "wholepart_scene"


def save_bundle(bundle: Bundle, path: str | PathLike[str], *, force: bool) -> None:
    target = ResultFile(path, "Scene3D.save", force=force)
    tensors: dict[str, Tensor] = {}

    def describe(value: Any, name: str) -> Any:
        if isinstance(value, Tensor):
            # Fields may share memory, which safetensors refuses.
            tensors[name] = value.detach().clone(memory_format=torch.contiguous_format)
            return {"tensor": name}
        if isinstance(value, Bundle):
            described = {key: describe(field, f"{name}.{key}") for key, field in vars(value).items()}
            return {"type": type(value).__name__, "fields": described}
        return {"value": value}

    header = json.dumps({"format": FORMAT, "content": describe(bundle, "scene")})
    if not all(tensor.isfinite().all() for tensor in tensors.values()):
        raise InputError(f"the scene holds NaN or infinite numbers, so {target.path} was not written")
    write_tensors(target, tensors, {HEADER: header, "written_by": target.signature})


def open_bundle(path: str | PathLike[str], allowed: Sequence[type[Bundle]]) -> Bundle:
    """Builds the `allowed` types, and those of their subclasses that have been imported."""
    source = expanded(path)
    if source.is_dir():
        raise InputError(f"{source} is a folder; name a scene's file, such as an export's scene.safetensors")
    if not source.is_file():
        raise InputError(f"{source} was not found; name a file that a scene's save() wrote")
    tensors, metadata = read_tensors(source)
    if HEADER not in metadata:
        raise InputError(f"{source} is not a saved scene; name a file that a scene's save() wrote")
    types = {kind.__name__: kind for base in allowed for kind in _family(base)}

    def build(node: Any) -> Any:
        if "type" not in node:
            return tensors[node["tensor"]] if "tensor" in node else node["value"]
        if node["type"] not in types:
            raise InputError(f"{source} holds a {node['type']}; import the module that defines it, or upgrade")
        kind = types[node["type"]]
        values = {name: build(field) for name, field in node["fields"].items()}
        try:
            return kind(**values)
        except InputError as error:
            raise ValueError(error) from error

    try:
        header = json.loads(metadata[HEADER])
        if header["format"] != FORMAT:
            raise InputError(f"{source} has format {header['format']!r}; if a newer wholepart wrote it, upgrade")
        return conformed(build(header["content"]))
    except InputError:
        raise
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise InputError(f"{source} is damaged ({error}); restore it from a copy") from error


def conformed[B: Bundle](bundle: B) -> B:
    """A copy whose floats are float32, unless annotated otherwise. Raises a ValueError at the first field that does
    not fit its annotation, given the sizes of the fields before it."""
    if not is_dataclass(bundle):
        return bundle  # Its constructor has checked it.
    annotations = get_type_hints(type(bundle))
    result = copy.copy(bundle)
    with jaxtyped("context"):
        for field in fields(bundle):
            name = f"{type(bundle).__name__}.{field.name}"
            annotation = annotations[field.name]
            value = getattr(bundle, field.name)
            kinds = get_args(annotation) if get_origin(annotation) is UnionType else (annotation,)
            kind = next((kind for kind in kinds if _is_a(value, kind)), None)
            if kind is None:
                found = f"{value.dtype} {tuple(value.shape)}" if isinstance(value, Tensor) else f"{value!r:.40}"
                raise ValueError(f"{name} is {found}, which does not fit {getattr(kinds[0], '__name__', kinds[0])}")
            if isinstance(value, Bundle):
                setattr(result, field.name, conformed(value))
                if value.batch_size != bundle.batch_size:
                    raise ValueError(f"{name} has {value.batch_size or 'no'} scenes, not {bundle.batch_size or 'none'}")
            elif isinstance(value, Tensor) and issubclass(kind, AbstractArray) and "float32" in kind.dtypes:
                setattr(result, field.name, value.float())
    return result


def _is_a(value: Any, kind: Any) -> bool:
    """In a `jaxtyped` context, this also binds the names of a tensor's axes to their sizes."""
    return isinstance(value, int | float if kind is float else get_origin(kind) or kind)


def _family(base: type[Bundle]) -> Iterator[type[Bundle]]:
    yield base
    for subclass in base.__subclasses__():
        yield from _family(subclass)
