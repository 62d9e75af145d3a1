"""``wholepart view``."""

import time
import webbrowser
from contextlib import suppress
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from threading import Event
from typing import TYPE_CHECKING, Annotated, Any

import tyro

from wholepart.cli.common import Iterations, NoDepth, Region, Support, load_model, parse
from wholepart.errors import InputError
from wholepart.files import expanded
from wholepart.memory import keep_freed_memory
from wholepart.runs.record import RECORD, Record, find_run

if TYPE_CHECKING:
    from wholepart.data.scene_set import SceneSet
    from wholepart.viewer.source_panel import Data

RunOrExport = Annotated[
    str, tyro.conf.arg(metavar="RUN", help="A run folder, bundled weights, or a folder that split or export wrote.")
]


def view(
    run: RunOrExport,
    data: Annotated[str | None, tyro.conf.arg(metavar="DATA")] = None,
    /,
    observe: Annotated[str | None, tyro.conf.arg(metavar="0,3,6")] = None,
    iterations: Iterations = None,
    no_depth: NoDepth = False,
    support: Support = None,
    region: Region = None,
    port: int = 8080,
    browser: bool = False,
) -> None:
    """Open a page on this machine to look at scenes, mend them and sample new ones. It follows a run that is training.

    Args:
        data: The scenes to look at. By default a named set that suits the run, if that needs no download.
        observe: The views that the model sees at first. The page can change them.
        port: The first port to try.
        browser: Also open the page in the default browser.
    """
    if not find_spec("viser"):
        raise InputError("the viewer is not installed; run 'pip install \".[view]\"' in the checkout")
    if not 0 <= port < 1 << 16:
        raise InputError(f"a port is a number from 0 to 65535, not {port}")

    from wholepart.viewer.following import CheckpointWatcher
    from wholepart.viewer.page import Page
    from wholepart.viewer.server import HOST, start_server

    keep_freed_memory()
    watcher: CheckpointWatcher | None = None
    scenes: Data | None
    if scenes := _exports(run, data):
        if no_depth or any(flag is not None for flag in (observe, iterations, support, region)):
            raise InputError("an export is shown as it was saved; to infer with these flags, give RUN and the capture")
    else:
        folder = _run_folder(run)
        scenes = _scenes(folder, data)
        _wait_for_weights(folder)
        flags: dict[str, Any] = {"iterations": iterations, "no_depth": no_depth, "support": support, "region": region}
        watcher = CheckpointWatcher(folder, partial(load_model, str(folder), **flags))
        if watcher.model.gives_3d and scenes is not None and "intrinsics" not in scenes.fields:
            raise InputError(f"{scenes.name} has no cameras; 'wholepart split' finds them, and its folder opens here")

    server = start_server(port)
    try:
        page = Page(server, watcher, scenes, observe)
        address = f"http://{HOST}:{server.get_port()}"
        print(f"open {address} in a browser; Ctrl-C stops the viewer", flush=True)
        if browser:
            webbrowser.open(address)
        with suppress(KeyboardInterrupt):
            page.serve(Event())
    finally:
        server.stop()


def _exports(run: str, data: str | None) -> list[Path]:
    """The exported scenes in the folder that was named last. A run may hold exports, and is still a run."""
    from wholepart.exporters.reopening import exports_in

    folder = expanded(data or run)
    return [] if (folder / RECORD).is_file() else exports_in(folder)


def _run_folder(run: str) -> Path:
    """It is easy to name the capture here, or one file of an export."""
    try:
        return find_run(run)
    except InputError as error:
        raise InputError(
            f"{error}. You can also give a folder that 'split' or 'export' wrote, or a capture after its model: "
            "'wholepart view tabletop3d-toys CAPTURE'"
        ) from error


def _scenes(run: Path, data: str | None) -> "SceneSet | None":
    from wholepart.data import bundled
    from wholepart.data.generators import sprites, toy_set
    from wholepart.data.sources import read

    if data is not None:
        return read(data)
    own, _, split = Record.read(run).data["name"].partition(":")
    if own in toy_set.NAMES:
        return read("household")
    return read(own) if split and own in (*bundled.NAMES, *sprites.NAMES) and "mnist" not in own else None


def _wait_for_weights(run: Path) -> None:
    from wholepart.runs.weights import WEIGHTS

    if not Record.read(run).finished and not (run / WEIGHTS).exists():
        print(f"waiting for the first checkpoint of {run}, which training writes after a minute", flush=True)
        while not (run / WEIGHTS).exists():
            time.sleep(0.5)


def main(words: list[str]) -> None:
    parse(view, "view", words)
