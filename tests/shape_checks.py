"""A plugin that enforces the shapes and types in the annotations of every module that uses jaxtyping.

A test marked ``unchecked_shapes`` runs without it: one that is long, or that gives wrong shapes to the product's own
checks. pyproject.toml loads the plugin, since it must be in place before wholepart is imported.
"""

import importlib.util
from pathlib import Path
from typing import get_args

import jaxtyping
import pytest
from beartype import beartype

PACKAGE = Path(importlib.util.find_spec("wholepart").origin).parent
ANNOTATED = [
    ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts)
    for path in PACKAGE.rglob("*.py")
    if "\nfrom jaxtyping import" in path.read_text("utf-8")
]
jaxtyping.install_import_hook(ANNOTATED, "shape_checks.checked")


def checked(function):
    """beartype, for the annotations that hold arrays. mypy checks the others."""
    function.__annotations__ = {name: hint for name, hint in function.__annotations__.items() if has_array(hint)}
    return beartype(function) if function.__annotations__ else function


def has_array(hint):
    is_array = isinstance(hint, type) and issubclass(hint, jaxtyping.AbstractArray)
    return is_array or any(map(has_array, get_args(hint)))


@pytest.fixture(autouse=True)
def _shape_checks(request):
    jaxtyping.config.update("jaxtyping_disable", "unchecked_shapes" in request.keywords)
    yield
    jaxtyping.config.update("jaxtyping_disable", False)
