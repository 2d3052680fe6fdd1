"""The Console pane: the whole language, with the REPL's completion, hints and history."""

from __future__ import annotations

from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal
from textual.message import Message
from textual.widgets import Static

from opshell.render.lines import harmless, text_of, wrap
from opshell.shell.session import Session
from opshell.shell.session.completion import Completion
from opshell.shell.session.hints import hint
from opshell.shell.session.input_history import load_inputs, store_input
from opshell.shell.session.unfinished import asks_to_leave, enter_runs
from opshell.shell.workspace.debugger import PROMPT
from opshell.tui.code_area import CodeArea
from opshell.tui.menu import Menu
from opshell.tui.output import Question
from opshell.tui.pane import Pane, Run
from opshell.tui.transcript import Transcript
from opshell.tui.widgets import Page

_MOST_HINT_LINES = 2
_PLACEHOLDER = "a command or Python; try `help`"
_ASKED = "the running code waits for this; Ctrl-D ends the input"
_AT_A_BREAK = "step, finish, continue, why, check, impl, or any Python"


class ConsolePane(Pane):
    TITLE = "Console"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("ctrl+r", "search", "Search"),
        Binding("ctrl+l", "clear", "Clear"),
    ]

    class EndOfInput(Message):
        """Ctrl-D, while the running statement asks for input."""

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self.transcript = Transcript()
        self.input = CodeArea(self.handle_input_key, placeholder=_PLACEHOLDER, id="input")
        self.menu = Menu(self.input, session)
        self.hint = Page(id="hint", can_focus=False)
        self._history = load_inputs()
        self._recalled: list[str] = []  # while Up and Down are browsing: what was typed, then its matches, newest first
        self._recalled_at = 0
        self.prompt = Static(">>> ", id="prompt", markup=False)
        self.question: Question | None = None  # what the running statement is asking

    def compose(self) -> ComposeResult:
        yield self.transcript
        yield self.menu
        with Horizontal(id="entry"):
            yield self.prompt
            yield self.input
        yield self.hint

    def on_mount(self) -> None:
        self._show_hint()

    def ask(self, question: Question | None) -> None:
        self.question = question
        self.prompt.update(text_of(harmless([(f"{question.prompt if question else '>>> '}|", "")]))[:-1])
        asking = _AT_A_BREAK if question and question.prompt == PROMPT else _ASKED
        self.input.placeholder = asking if question else _PLACEHOLDER
        if question:
            self.transcript.take_back(question.prompt)

    def on_click(self) -> None:
        self.input.focus()

    def remember(self, text: str) -> None:
        if text and self._history[-1:] != [text]:
            self._history.append(text)
            store_input(text)

    def cancel_input(self) -> None:
        self.menu.offer([])
        self.input.clear()

    def handle_input_key(self, key: str) -> bool:
        if self.menu.is_open:
            return self.menu.handle_choice_key(key)
        before = self.input.before_cursor
        is_one_line = self.question is not None and self.question.plain
        if key == "enter" and (
            is_one_line or enter_runs(before, self.input.text[len(before) :], self.session.namespace)
        ):
            self._submit()
        elif key == "ctrl+d" and self.question and not self.input.text:
            self.post_message(self.EndOfInput())
        elif key == "tab" and not self.input.text:
            self.screen.focus_next()
        elif key == "tab" and before.rpartition("\n")[2].strip():
            self.menu.complete()
        elif key in ("up", "down"):
            return self._recall(1 if key == "up" else -1)
        elif key in ("pageup", "pagedown"):
            (self.transcript.action_page_up if key == "pageup" else self.transcript.action_page_down)()
        else:
            return False
        return True

    def _submit(self) -> None:
        text = self.input.text.rstrip()
        self.input.load_text("")
        if self.question:
            self.post_message(Run(text))
        elif asks_to_leave(text, self.session.namespace):
            self.app.call_later(self.app.run_action, "quit")
        elif text:
            self.post_message(Run(text))

    def _recall(self, step: int) -> bool:
        """Step through the earlier inputs that start with what was typed."""
        browsing = bool(self._recalled) and self._recalled[self._recalled_at] == self.input.text
        at_edge = self.input.cursor_at_first_line if step > 0 else self.input.cursor_at_last_line
        if not at_edge and not (browsing and self.input.cursor_at_end_of_text):
            return False
        if not browsing:
            typed = self.input.text
            matches = (text for text in reversed(self._history) if text.startswith(typed))
            self._recalled, self._recalled_at = list(dict.fromkeys([typed, *matches])), 0
        self._recalled_at = max(min(self._recalled_at + step, len(self._recalled) - 1), 0)
        self.input.set_text(self._recalled[self._recalled_at])
        return True

    def on_text_area_selection_changed(self) -> None:
        if self.menu.is_searching:
            self._offer_matches()
        else:
            self.menu.narrow()
        self._show_hint()

    def on_menu_changed(self) -> None:
        self._show_hint()

    def _show_hint(self) -> None:
        line = [("history: type to search, Enter takes, Esc leaves", "dim")] if self.menu.is_searching else []
        line = line or hint(self.input.before_cursor, self.session)
        self.hint.display = bool(line)
        self.hint.show(lambda width: list(wrap([("    ", ""), *line], width, 6))[:_MOST_HINT_LINES])

    def action_search(self) -> None:
        if self.menu.is_searching:
            self.menu.handle_choice_key("down")
        else:
            self._offer_matches()

    def _offer_matches(self) -> None:
        matches = dict.fromkeys(text for text in reversed(self._history) if self.input.text in text)
        self.menu.offer([Completion(text) for text in matches], searching=True)

    def action_clear(self) -> None:
        self.transcript.clear()
