"""The Console pane: the whole language, with the REPL's completion, hints and history."""

from __future__ import annotations

import os
from typing import ClassVar

from textual import events
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal
from textual.widgets import Static

from opshell.render.lines import Line, wrap
from opshell.shell.session import Session
from opshell.shell.session.completion import Completion, complete, describe
from opshell.shell.session.highlighting import highlight
from opshell.shell.session.hints import hint
from opshell.shell.session.input_history import load_inputs, store_input
from opshell.shell.session.unfinished import asks_to_leave, enter_runs
from opshell.tui.code_area import CodeArea
from opshell.tui.pane import Pane, Run
from opshell.tui.transcript import Transcript
from opshell.tui.widgets import Page, Picker

_MOST_HINT_LINES = 2
_WIDEST_CHOICE = 40


class ConsoleInput(CodeArea):
    """Offers each key to its pane first."""

    def __init__(self, console: ConsolePane) -> None:
        super().__init__(placeholder="a command or Python; try `help`")
        self._pane = console

    def handle_editing_key(self, event: events.Key) -> bool:
        return self._pane.handle_input_key(event.key) or super().handle_editing_key(event)


class ConsolePane(Pane):
    TITLE = "Console"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("ctrl+r", "search", "Search"),
        Binding("ctrl+l", "clear", "Clear"),
    ]

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self.transcript = Transcript()
        self.input = ConsoleInput(self)
        self.menu = Picker(self._menu_line, id="menu", can_focus=False)
        self.hint = Page(id="hint", can_focus=False)
        self._history = load_inputs()
        self._recalled: list[str] = []  # while Up and Down are browsing: what was typed, then its matches, newest first
        self._recalled_at = 0
        self._choices: list[Completion] = []
        self._choice_width = 0
        self._prefix = ""
        self._searching = False

    def compose(self) -> ComposeResult:
        yield self.transcript
        yield self.menu
        with Horizontal(id="entry"):
            yield Static(">>> ", id="prompt")
            yield self.input
        yield self.hint

    def on_mount(self) -> None:
        self._offer([])

    def on_click(self) -> None:
        self.input.focus()

    def remember(self, text: str) -> None:
        if self._history[-1:] != [text]:
            self._history.append(text)
            store_input(text)

    def cancel_input(self) -> None:
        self._offer([])
        self.input.clear()

    def handle_input_key(self, key: str) -> bool:
        if self._choices or self._searching:
            return self._handle_menu_key(key)
        before = self.input.before_cursor
        if key == "enter" and enter_runs(before, self.input.text[len(before) :]):
            self._submit()
        elif key == "tab" and not self.input.text:
            self.screen.focus_next()
        elif key == "tab" and before.rpartition("\n")[2].strip():
            self._complete()
        elif key in ("up", "down"):
            return self._recall(1 if key == "up" else -1)
        elif key in ("pageup", "pagedown"):
            (self.transcript.action_page_up if key == "pageup" else self.transcript.action_page_down)()
        else:
            return False
        return True

    def _handle_menu_key(self, key: str) -> bool:
        steps = {"tab": 1, "down": 1, "shift+tab": -1, "up": -1}
        if key in steps and self._choices:
            self.menu.place_cursor((self.menu.cursor + steps[key]) % len(self._choices))
        elif key == "enter":
            self.on_picker_chosen()
        elif key == "escape":
            self._offer([])
        else:
            return False
        return True

    def _submit(self) -> None:
        text = self.input.text.rstrip()
        self.input.load_text("")
        if asks_to_leave(text, self.session.namespace):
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

    def _complete(self) -> None:
        prefix, choices = complete(self.input.before_cursor, self.session)
        common = os.path.commonprefix([choice.text for choice in choices])  # noqa: RUF071 (words, not paths)
        if len(common) >= len(prefix) and choices:
            self.input.type_text(common, len(prefix))
            prefix = common
        self._offer(choices if len(choices) > 1 else [], prefix)

    def _offer(self, choices: list[Completion], prefix: str = "", *, searching: bool = False) -> None:
        self._choices, self._prefix, self._searching = choices, prefix, searching
        self._choice_width = min(max((len(choice.text) for choice in choices), default=0), _WIDEST_CHOICE)
        self.menu.display = bool(choices)
        self.menu.fill(len(choices))
        self._show_hint()

    def _menu_line(self, index: int) -> Line:
        choice = self._choices[index]
        if self._searching:
            first, *others = highlight(choice.text)
            return [("    ", ""), *first, (" …" * bool(others), "dim")]
        return [(f"    {choice.text:{self._choice_width}}  ", ""), (describe(choice, self.session), "dim")]

    def on_picker_chosen(self) -> None:
        if self._choices and self._searching:
            self.input.set_text(self._choices[self.menu.cursor].text)
        elif self._choices:
            self.input.type_text(self._choices[self.menu.cursor].text, len(self._prefix))
        self._offer([])

    def on_text_area_selection_changed(self) -> None:
        if self._searching:
            self._offer_matches()
        elif self._choices:
            self._narrow_menu()
        else:
            self._show_hint()

    def _narrow_menu(self) -> None:
        """The menu follows the word while it grows, and goes when the word is whole or another begins."""
        prefix, choices = complete(self.input.before_cursor, self.session)
        if (prefix, choices) != (self._prefix, self._choices):
            is_open = bool(prefix) and [choice.text for choice in choices] != [prefix]
            self._offer(choices if is_open else [], prefix)

    def _show_hint(self) -> None:
        line = [("history: type to search, Enter takes, Esc leaves", "dim")] if self._searching else []
        line = line or hint(self.input.before_cursor, self.session)
        self.hint.display = bool(line)
        self.hint.show(lambda width: list(wrap([("    ", ""), *line], width, 6))[:_MOST_HINT_LINES])

    def action_search(self) -> None:
        if self._searching:
            self._handle_menu_key("down")
        else:
            self._offer_matches()

    def _offer_matches(self) -> None:
        matches = dict.fromkeys(text for text in reversed(self._history) if self.input.text in text)
        self._offer([Completion(text) for text in matches], searching=True)

    def action_clear(self) -> None:
        self.transcript.clear()
