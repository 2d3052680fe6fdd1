"""The list of completions under a text area, or of the earlier inputs that match a search."""

from __future__ import annotations

import os

from textual.message import Message

from opshell.render.lines import Line
from opshell.shell.session import Session
from opshell.shell.session.completion import Completion, complete, describe
from opshell.shell.session.highlighting import highlight
from opshell.tui.code_area import CodeArea
from opshell.tui.widgets import Picker

_WIDEST_CHOICE = 40
_STEPS = {"tab": 1, "down": 1, "shift+tab": -1, "up": -1}


class Menu(Picker):
    class Changed(Message):
        pass

    def __init__(self, area: CodeArea, session: Session) -> None:
        super().__init__(self._choice_line, can_focus=False)
        self._area, self._session = area, session
        self._choices: list[Completion] = []
        self._choice_width = 0
        self._prefix = ""
        self.is_searching = self.display = False

    @property
    def is_open(self) -> bool:
        return bool(self._choices) or self.is_searching

    def complete(self) -> None:
        """Type what all completions have in common, and list them if there are several."""
        prefix, choices = complete(self._area.before_cursor, self._session)
        common = os.path.commonprefix([choice.text for choice in choices])  # noqa: RUF071 (words, not paths)
        if len(common) >= len(prefix) and choices:
            self._area.type_text(common, len(prefix))
            prefix = common
        self.offer(choices if len(choices) > 1 else [], prefix)

    def offer(self, choices: list[Completion], prefix: str = "", *, searching: bool = False) -> None:
        self._choices, self._prefix, self.is_searching = choices, prefix, searching
        self._choice_width = min(max((len(choice.text) for choice in choices), default=0), _WIDEST_CHOICE)
        self.display = bool(choices)
        self.fill(len(choices))
        self.post_message(self.Changed())

    def narrow(self) -> None:
        """The menu follows the word while it grows, and goes when the word is whole or another begins."""
        if not self._choices:
            return
        prefix, choices = complete(self._area.before_cursor, self._session)
        if (prefix, choices) != (self._prefix, self._choices):
            is_open = bool(prefix) and [choice.text for choice in choices] != [prefix]
            self.offer(choices if is_open else [], prefix)

    def handle_choice_key(self, key: str) -> bool:
        if key in _STEPS and self._choices:
            self.place_cursor((self.cursor + _STEPS[key]) % len(self._choices))
        elif key == "enter":
            self.action_choose()
        elif key == "escape":
            self.offer([])
        else:
            return False
        return True

    def action_choose(self) -> None:
        if self._choices and self.is_searching:
            self._area.set_text(self._choices[self.cursor].text)
        elif self._choices:
            self._area.type_text(self._choices[self.cursor].text, len(self._prefix))
        self.offer([])

    def _choice_line(self, index: int) -> Line:
        choice = self._choices[index]
        if self.is_searching:
            first, *others = highlight(choice.text)
            return [("    ", ""), *first, (" …" * bool(others), "dim")]
        return [(f"    {choice.text:{self._choice_width}}  ", ""), (describe(choice, self._session), "dim")]
