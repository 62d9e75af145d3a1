"""``wholepart view``."""

import time
import webbrowser
from contextlib import suppress
from importlib.util import find_spec
from threading import Event
from typing import Annotated

import tyro

from wholepart.cli.common import Run, parse
from wholepart.errors import InputError
from wholepart.memory import keep_freed_memory
from wholepart.runs.record import Record, find_run


def view(
    run: Run,
    data: Annotated[str | None, tyro.conf.arg(metavar="DATA")] = None,
    /,
    port: int = 8080,
    browser: bool = False,
) -> None:
    """Open a page on this machine to look at scenes, edit them and invent new ones. It follows a run that is training.

    Args:
        data: The scenes to look at. By default the test split of the run's own set, if that needs no download.
        port: The first port to try.
        browser: Also open the page in the default browser.
    """
    if not find_spec("viser"):
        raise InputError("the viewer is not installed; run 'pip install \".[view]\"' in the checkout")
    if not 0 <= port < 1 << 16:
        raise InputError(f"a port is a number from 0 to 65535, not {port}")
    folder = find_run(run)

    from wholepart.data import bundled
    from wholepart.data.generators import sprites
    from wholepart.data.sources import read
    from wholepart.runs.weights import WEIGHTS
    from wholepart.viewer.following import Follower
    from wholepart.viewer.page import Page
    from wholepart.viewer.server import HOST, start_server

    keep_freed_memory()
    record = Record.read(folder)
    own, _, split = record.data["name"].partition(":")
    if data is None and split and own in (*bundled.NAMES, *sprites.NAMES) and "mnist" not in own:
        data = own
    scenes = None if data is None else read(data)
    if not record.finished and not (folder / WEIGHTS).exists():
        print(f"waiting for the first checkpoint of {folder}, which training writes after a minute", flush=True)
        while not (folder / WEIGHTS).exists():
            time.sleep(0.5)
    follower = Follower(folder)
    server = start_server(port)
    try:
        page, address = Page(server, follower, scenes), f"http://{HOST}:{server.get_port()}"
        print(f"open {address} in a browser; Ctrl-C stops the viewer", flush=True)
        if browser:
            webbrowser.open(address)
        with suppress(KeyboardInterrupt):
            page.serve(Event())
    finally:
        server.stop()


def main(words: list[str]) -> None:
    parse(view, "view", words)
