"""Importing what the sfm extra installs."""

from importlib import import_module
from typing import Any

from wholepart.errors import InputError


def from_extra(module: str, need: str) -> Any:
    try:
        return import_module(module)
    except ImportError as error:
        raise InputError(f"{need} needs {module}, of the sfm extra: pip install 'wholepart[sfm]'") from error
