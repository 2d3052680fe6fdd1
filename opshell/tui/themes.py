"""The workbench's two themes, and the colour of each role in any theme."""

from __future__ import annotations

from functools import lru_cache

from rich.style import Style
from rich.text import Text
from textual.app import App
from textual.color import Color
from textual.theme import Theme

from opshell.render.lines import Line

DARK = Theme(
    "opshell-dark",
    primary="#7aa2f7",
    secondary="#bb9af7",
    accent="#6fd0e0",
    success="#9ece6a",
    warning="#e0af68",
    error="#f7768e",
    foreground="#d0d6ea",
    background="#16181f",
    surface="#1d202a",
    panel="#262a38",
    dark=True,
)
LIGHT = Theme(
    "opshell-light",
    primary="#2d5fc4",
    secondary="#8246b8",
    accent="#0a7284",
    success="#2f7a24",
    warning="#9a6206",
    error="#c22f45",
    foreground="#252a35",
    background="#fbfbf9",
    surface="#f1f1ee",
    panel="#e4e5e6",
    dark=False,
)


def styled(line: Line, app: App[object]) -> Text:
    """Spans are appended as they are, so nothing in them is read as markup."""
    styles = role_styles(app)
    return Text.assemble(*((text, styles.get(role, "")) for text, role in line), no_wrap=True, end="")


def role_styles(app: App[object]) -> dict[str, Style]:
    names = ("foreground", "background", "primary", "secondary", "accent", "success", "warning", "error")
    return _styles(*(app.theme_variables[name] for name in names))


@lru_cache(maxsize=4)
def _styles(*colours: str) -> dict[str, Style]:
    text, paper, primary, secondary, accent, success, warning, error = map(Color.parse, colours)

    def ink(colour: Color, bold: bool | None = None) -> Style:
        return Style(color=colour.rich_color, bold=bold)

    def fill(colour: Color, strength: float) -> Style:
        return Style(bgcolor=paper.blend(colour, strength).rich_color)

    # The terminal's own colours cannot be mixed.
    plain = paper.ansi is not None
    blocks = {
        "flame backend": fill(primary, 0.42),
        "flame layer": fill(secondary, 0.34),
        "flame own": fill(success, 0.42),
        "flame error": fill(error, 0.5),
        "flame module": fill(accent, 0.26),
    }
    return {
        "title": Style(bold=True),
        "op": Style(bold=True),
        "dim": Style(dim=True) if plain else ink(text.blend(paper, 0.38)),
        "guide": Style(dim=True) if plain else ink(text.blend(paper, 0.65)),
        "key": ink(accent),
        "hint": ink(accent, True),
        "bar": ink(primary),
        "command": ink(primary, True),
        "module": ink(primary, True),
        "phase": ink(secondary, True),
        "mark": ink(warning),
        "number": ink(warning),
        "warning": ink(warning, True),
        "error": ink(error, True),
        "chosen": Style(reverse=True, bold=True),
        "chip": Style(reverse=True) if plain else fill(primary, 0.3) + ink(text, True),
        "cursor": Style(reverse=True) if plain else fill(primary, 0.26),
        "resting cursor": Style(underline=True) if plain else fill(text, 0.09),
        **blocks,
        **{f"{role} edge": style + ink(paper) for role, style in blocks.items()},
        "chosen edge": Style(reverse=True),
        **dict.fromkeys(("user", "good", "string"), ink(success)),
        **dict.fromkeys(("code", "keyword"), ink(secondary)),
    }
