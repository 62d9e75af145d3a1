"""Listening to viser's controls."""

from collections.abc import Callable, Iterable
from typing import Any

from viser import GuiButtonHandle, GuiDropdownHandle


def in_order(callback: Callable[[], object]) -> Callable[[Any], Any]:
    """As a viser callback that sees each control as it was when the user changed it.

    viser runs plain functions in a pool of threads, where a later event can overtake them, but it awaits coroutines
    one by one. The changes that the page makes itself have no client, and are left out.
    """

    async def on_event(event: Any) -> None:
        if event.client is not None:
            callback()

    return on_event


def on_change(control: Any, callback: Callable[[], object]) -> Any:
    """Gives the control back without its type, by which viser's `value` could not be set."""
    control.on_update(in_order(callback))
    return control


def on_click(button: GuiButtonHandle, callback: Callable[[], object]) -> GuiButtonHandle:
    button.on_click(in_order(callback))
    return button


def offer(dropdown: GuiDropdownHandle[str], options: Iterable[str]) -> None:
    """They are sent only if they are new. If the dropdown's value is not among them, it becomes the first."""
    if (new := tuple(options)) != dropdown.options:
        dropdown.options = new
