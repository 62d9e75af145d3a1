"""A viser server that only this machine's own pages can talk to."""

import re
from contextlib import redirect_stdout
from functools import partial
from io import StringIO
from unittest.mock import patch

import websockets.asyncio.server
from viser import ViserServer

HOST = "127.0.0.1"
OWN_PAGES = re.compile(r"http://(localhost|127\.0\.0\.1)(:\d+)?")


def start_server(port: int) -> ViserServer:
    """On the first free port from `port` on.

    A browser lets any site open a WebSocket to loopback, and viser has no setting against that, so the user's images
    would be open to every site they visit. Its call of `serve` is given the origins to accept.
    """
    serve = partial(websockets.asyncio.server.serve, origins=[OWN_PAGES, None])
    with patch.object(websockets.asyncio.server, "serve", serve), redirect_stdout(StringIO()):
        server = ViserServer(HOST, port, "wholepart", verbose=False)
    server.gui.configure_theme(control_width="large", show_logo=False, show_share_button=False)
    server.gui.main_panel.dock_right()
    return server
