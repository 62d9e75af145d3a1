"""The page's own HTML. All text is escaped, since it may come from a user or a file."""

from collections.abc import Mapping, Sequence
from html import escape

Colour = Sequence[float]
"""Red, green and blue, from 0 to 1."""

SPINNER = (
    "<style>@keyframes spin { to { rotate: 1turn } }</style>"
    '<span style="display: inline-block; width: 0.9em; height: 0.9em; margin-right: 0.5em; vertical-align: -0.1em; '
    "border: 2px solid; border-right-color: transparent; border-radius: 50%; "
    'animation: spin 1s steps(8) infinite"></span>'
)


def line(text: str, colour: str = "inherit") -> str:
    return _block(escape(text), f"color: {colour}") if text else ""


def busy_sign(text: str) -> str:
    """It keeps its room when there is nothing to say, so that no control moves under the pointer."""
    sign = f'<span role="status">{SPINNER}{escape(text)}&hellip;</span>' if text else "&nbsp;"
    return _block(sign, "color: #1971c2; font-weight: 600")


def swatches(colours: Mapping[str, Colour]) -> str:
    square = "display: inline-block; width: 0.9em; height: 0.9em; margin-right: 0.3em; border: 1px solid gray"
    entries = (
        f'<span><span style="{square}; background: {_css(colour)}"></span>{escape(name)}</span>'
        for name, colour in colours.items()
    )
    return _block("".join(entries), "display: flex; flex-wrap: wrap; gap: 0 0.9em")


def colour_bar(colours: Sequence[Colour], left: str, right: str) -> str:
    bar = f'<div style="height: 0.9em; background: linear-gradient(to right, {", ".join(map(_css, colours))})"></div>'
    ends = f"<span>{escape(left)}</span><span>{escape(right)}</span>"
    return _block(f'{bar}<div style="display: flex; justify-content: space-between">{ends}</div>')


def _block(content: str, style: str = "") -> str:
    return f'<div style="padding: 0 0.8em 0.4em; font-size: 0.85em; {style}">{content}</div>'


def _css(colour: Colour) -> str:
    return f"rgb({' '.join(str(round(255 * channel)) for channel in colour[:3])})"
