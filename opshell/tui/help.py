"""The help screen."""

from __future__ import annotations

from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.screen import ModalScreen

from opshell.render import draw
from opshell.tools.results import Help, HelpSection
from opshell.tui.widgets import Page

KEYS = {
    "Everywhere": {
        "F2 … F6": "go to Ops, Table, Trace, Editor or Backend",
        "Esc": "go to the console; `help` there explains the commands",
        "F7": "let the pane fill the screen, and back",
        "F8": "restore a session that was not saved",
        "Ctrl-P": "the command palette",
        "Ctrl-T": "light or dark",
        "Ctrl-C": "interrupt what is running; otherwise copy the selection or clear the input",
        "Ctrl-Q": "quit; unsaved work is offered back at the next start",
    },
    "Console": {
        "Enter": "run; after a colon, start a block that an empty line ends",
        "Tab": "complete",
        "Up, Down": "earlier inputs that start with what is typed",
        "Ctrl-R": "search the history",
        "Ctrl-D": "end the input of running code, such as pdb",
        "PgUp, PgDn": "scroll; Ctrl-L clears",
    },
    "Ops": {
        "letters": "filter by words, or by a glob",
        "Ctrl-N": "only native ●, composite ◐ or missing ○ ops",
        "Enter": "open the op's table",
    },
    "Table": {"e, Enter": "edit the kernel at this key", "a": "show all keys"},
    "Trace": {
        "/": "list the hops that match as you type; Enter on one shows it in the tree, and Esc goes back",
        "n, p": "the next or the previous match, or without a filter the next or the previous hop",
        "s": "the slowest match, or the hop with the most self time; again for the next slowest",
        "!": "the first NaN; again for the infinity that led to it",
        "b": "the next hop that took a backend's fallback",
        "Space, ←, →": "open and close a row",
        "+, -": "open or close all rows",
        "u": "unfold repeats, and fold them again",
        "t": "the totals: / filters and o sorts them, g groups by op or by module, and Enter lists a row's calls",
        "f": "the flame graph: arrows move, + and - zoom, and Enter goes to a block's slowest call",
        "y": "copy the row",
        "d": "hide or show the details",
        "i": "the trace's notes, and its first NaN in full",
        "[, ]": "an earlier or a later trace",
        "c": "compare with the trace before, or with the one marked with m",
        "e": "edit the hop's kernel",
    },
    "Editor": {
        "Ctrl-S": "register the kernel again, and repeat the last trace",
        "Tab": "complete, or indent at the start of a line",
        "Ctrl-Z": "undo typing",
    },
    "Backend": {
        "←, →": "what to write next, findings, the yaml",
        "Enter": "start a kernel for this op, or open the kernel of this finding",
        "c": "check the backend's kernels",
        "x": "export NAME.yaml",
    },
}


class HelpScreen(ModalScreen[None]):
    BINDINGS: ClassVar[list[BindingType]] = [Binding("escape,f1,q,question_mark", "dismiss", "Close")]

    def __init__(self, first: str) -> None:
        """`first` is the pane whose keys are to stand at the top."""
        super().__init__()
        self._first = first

    def compose(self) -> ComposeResult:
        yield Page(id="help")

    def on_mount(self) -> None:
        sections = [
            HelpSection(title, rows=tuple((f"{key:11}", about) for key, about in keys.items()))
            for title, keys in sorted(KEYS.items(), key=lambda section: section[0] != self._first)
        ]
        page = self.query_one(Page)
        page.border_title, page.border_subtitle = "Keys", "Esc closes"
        page.show(lambda width: draw(Help(tuple(sections)), width))
        page.focus()
