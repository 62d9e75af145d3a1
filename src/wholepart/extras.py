"""Importing what an extra installs."""

from importlib import import_module
from typing import Any

from wholepart.errors import InputError


def from_extra(module: str, extra: str, need: str) -> Any:
    """The module, or an error that begins with `need`, the thing that asked for it, and names the extra."""
    try:
        return import_module(module)
    except ImportError as error:
        raise InputError(f"{need} needs {module}, of the {extra} extra: pip install 'wholepart[{extra}]'") from error
