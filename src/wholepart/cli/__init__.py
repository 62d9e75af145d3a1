"""The ``wholepart`` command. A command's module imports PyTorch only once its arguments are parsed."""

import atexit
import gc
import os
import sys
import time
import warnings
from collections.abc import Sequence
from functools import partial
from importlib import import_module

from wholepart.cli.stopping import unwinding_signals
from wholepart.errors import InputError, SlotsFullWarning
from wholepart.version import __version__

COMMANDS = {
    "demo": "Run the bundled models on held-out scenes, and draw what they find and sample.",
    "split": "Take a capture of things on a table apart into 3D objects, with no training.",
    "train": "Train a model on unlabelled views.",
    "calibrate": "Record in a finished run how well it fits sound scenes. New runs do so by themselves.",
    "infer": "Predict every view of each scene, with masks, from the observed views.",
    "eval": "Score a model on the views that it did not observe.",
    "score": "Score a prediction file against the truth.",
    "sample": "Sample new scenes from a generative model.",
    "view": "Open a page on this machine to look at scenes, edit them and sample new ones.",
    "export": "Write masks, splats, meshes and files for simulators.",
    "reproduce": "Run a published experiment, and write its tables and figures.",
    "data make": "Generate a set of sprites or of simulated scenes, with all its masks.",
    "data show": "Say what was understood of a data set, check its cameras, and draw some of it.",
    "data convert": "Write a data set as a scene file.",
}

NO_MEMORY = ("can't allocate memory", "out of memory")  # PyTorch's words on a CPU and on a GPU

started = time.monotonic()
"""When the current command began: ``train --minutes`` counts from here."""


def main(argv: Sequence[str] | None = None) -> int:
    global started
    started = time.monotonic()
    words = list(sys.argv[1:] if argv is None else argv)
    command = next((name for name in COMMANDS if words[: len(name.split())] == name.split()), None)
    if words == ["--version"]:
        print(f"wholepart {__version__}")
        return 0
    if command is None:
        asked = words in ([], ["-h"], ["--help"], ["data", "-h"], ["data", "--help"])
        problem = (
            ""
            if asked
            else f"wholepart: error: there is no command {' '.join(words[: 1 + (words[0] == 'data')])!r}\n\n"
        )
        print(problem + _help(), file=sys.stdout if asked else sys.stderr)
        return 0 if asked else 2
    atexit.register(_skip_last_collection)
    try:
        with warnings.catch_warnings(), unwinding_signals():
            warnings.showwarning = partial(_show_warning, set())
            import_module(f"wholepart.cli.{command.replace(' ', '_')}").main(words[len(command.split()) :])
    except BrokenPipeError:  # the reader, such as `head`, has had enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (InputError, OSError, FloatingPointError) as error:
        print(f"wholepart: error: {error}", file=sys.stderr)
        return 1
    except (MemoryError, RuntimeError) as error:
        if not isinstance(error, MemoryError) and not any(sign in str(error) for sign in NO_MEMORY):
            raise
        print("wholepart: error: out of memory; lower --batch, --size or the number of views", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("wholepart: interrupted" + "; add --resume to go on" * (command == "train"), file=sys.stderr)
        return 130
    return 0


def _skip_last_collection() -> None:
    """Python would spend a fifth of a second on collecting PyTorch's objects as it exits.

    Triton, which training imports with PyTorch's CUDA build, would print a report of those that are left.
    """
    if "triton" not in sys.modules:
        gc.freeze()


def _show_warning(shown: set[str], message: object, category: type[Warning], *place: object) -> None:
    """Each message once, without the line of code that raised it."""
    if str(message) not in shown:
        shown.add(str(message))
        print(f"wholepart: warning: {message}" + " (--slots)" * (category is SlotsFullWarning), file=sys.stderr)


def _help() -> str:
    commands = "\n".join(f"  {name:<14}{summary}" for name, summary in COMMANDS.items())
    return (
        "usage: wholepart COMMAND ...\n\nLearn, without labels, to take scenes apart into objects.\n\n"
        f"{commands}\n\nDATA is a file or folder of data, or a named set (clevr-mv:train, rgb1-shapes).\n"
        "RUN is a run folder or bundled weights (welis3d-clevr-mv).\n"
        "'wholepart COMMAND --help' lists a command's options."
    )
