"""Lines in colour. This is the only module here that imports rich."""

from __future__ import annotations

from collections.abc import Iterable

from rich.color import ColorSystem
from rich.style import Style

from opshell.render.lines import Line
from opshell.render.theme import TERMINAL

_STYLES = {role: Style.parse(style or "none") for role, style in TERMINAL.items()}


def as_ansi(lines: Iterable[Line]) -> str:
    return "".join([_ansi_line(line).rstrip(" ") + "\n" for line in lines])


def _ansi_line(line: Line) -> str:
    return "".join(
        [
            _STYLES[role].render(text, color_system=ColorSystem.STANDARD) if role in _STYLES else text
            for text, role in line
        ]
    )
