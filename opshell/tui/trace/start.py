"""What the Trace pane offers before there is a trace: commands to try, and the saved traces of this folder."""

from __future__ import annotations

import glob
import os
import time
from dataclasses import dataclass

from textual.message import Message

from opshell.render.lines import Line, columns
from opshell.tui.pane import Run
from opshell.tui.trace.view import View

_MOST_FILES = 8
_EXAMPLES = {
    "trace (ones(2) + 1).relu()": "every hop of a call, with its time",
    "trace --nan (ones(2) - 2).log().sum()": "the first op that makes a NaN",
    "break --nan": "stop at the op that makes one",
    "why ones(2) + 1": "why a call takes its kernel",
    "table relu": "who serves an op at each key",
    "backend toy": "start a backend of your own",
    "help": "all commands",
}
_MODEL = {"trace torch.nn.TransformerEncoderLayer(16, 2)(ones(4, 16)).sum().backward()": "a model's training step"}


@dataclass
class Open(Message):
    """Open a saved trace."""

    path: str


class Start(View):
    def __init__(self, has_torch: bool) -> None:
        super().__init__("start")
        self._files = sorted(filter(os.path.isfile, glob.glob("*.trace")), key=os.path.getmtime)[::-1][:_MOST_FILES]
        self._examples = (_MODEL if has_torch else {}) | _EXAMPLES
        rows: list[list[Line]] = [[[(_saved_when(path), "dim")], [(path, "module")]] for path in self._files]
        rows += [[[(about, "dim")], [(text, "code")]] for text, about in self._examples.items()]
        self._lines = list(columns(rows))
        self.heading = [("No trace yet. ", "title"), ("Type in the console, or press F4 and Enter on a row.", "")]

    def lay_out(self) -> None:
        self.fill(len(self._lines), self.cursor)

    def row_line(self, index: int) -> Line:
        return self._lines[index]

    def action_choose(self) -> None:
        chosen = [*self._files, *self._examples][self.cursor]
        self.post_message(Open(chosen) if self.cursor < len(self._files) else Run(chosen))


def _saved_when(path: str) -> str:
    return time.strftime("a trace saved on %d %b at %H:%M", time.localtime(os.path.getmtime(path)))
