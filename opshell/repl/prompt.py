"""The input line: prompt_toolkit, fed with the session's highlighting, completion, hints and history."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from functools import partial

from prompt_toolkit import PromptSession
from prompt_toolkit.auto_suggest import AutoSuggestFromHistory
from prompt_toolkit.completion import CompleteEvent, Completer, Completion
from prompt_toolkit.document import Document
from prompt_toolkit.filters import Condition, has_completions, is_done, is_searching, to_filter
from prompt_toolkit.formatted_text import StyleAndTextTuples
from prompt_toolkit.history import History, InMemoryHistory
from prompt_toolkit.layout import ConditionalContainer, FormattedTextControl, HSplit, Window
from prompt_toolkit.layout.processors import TabsProcessor
from prompt_toolkit.lexers import Lexer
from prompt_toolkit.output import ColorDepth, create_output
from prompt_toolkit.styles import Style
from prompt_toolkit.utils import is_dumb_terminal

from opshell.render.lines import Line, clip, text_of, wrap
from opshell.render.streams import Streams
from opshell.render.theme import TERMINAL
from opshell.repl.keys import key_bindings
from opshell.shell.session import Session
from opshell.shell.session.completion import Completion as Choice
from opshell.shell.session.completion import complete, describe
from opshell.shell.session.highlighting import highlight
from opshell.shell.session.hints import hint
from opshell.shell.session.input_history import load_inputs, store_input
from opshell.shell.session.unfinished import enter_runs

_MOST_HINT_LINES = 3
_MOST_DESCRIBED = 200  # the menu measures every description, and an op's costs a parse of its schema
_WIDEST_DESCRIPTION = 44

_MENU_STYLES = {
    "prompt": "bold ansiblue",
    "prompt-continuation": "ansibrightblack",
    "auto-suggestion": "ansibrightblack",
    "completion-menu": "bg:ansibrightblack ansiwhite",
    "completion-menu.completion.current": "noreverse bold bg:ansiblue ansiwhite",
    "completion-menu.meta.completion": "bg:ansibrightblack ansigray",
    "completion-menu.meta.completion.current": "bg:ansiblue ansiwhite",
}


class Prompt:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._typed_ahead = ""
        self._answers = InMemoryHistory()
        self._output = create_output(always_prefer_tty=True)
        self._colours = ColorDepth.MONOCHROME if os.environ.get("NO_COLOR") else None
        self._prompt: PromptSession[str] = PromptSession(
            multiline=True,
            lexer=_Highlighter(session),
            completer=_SessionCompleter(session),
            complete_while_typing=False,
            history=_LastingHistory(),
            enable_history_search=True,
            auto_suggest=AutoSuggestFromHistory(),
            key_bindings=key_bindings(session.namespace),
            input_processors=[TabsProcessor(4, " ", " ")],
            enable_suspend=True,
            enable_open_in_editor=True,
            tempfile_suffix=".py",
            style=_style(),
            include_default_pygments_style=False,
            color_depth=self._colours,
            output=self._output,
        )
        self._add_hint_window()

    def read(self, message: str = ">>> ") -> str:
        text, self._typed_ahead = self._typed_ahead, ""
        self._start_on_a_fresh_line()
        return self._prompt.prompt(
            [("class:prompt", message)],
            prompt_continuation="... ".rjust(len(message)),
            default=text,
            accept_default=bool(text) and enter_runs(text, ""),
        )

    def _start_on_a_fresh_line(self) -> None:
        """The prompt would draw over output that did not end its line. A row of blanks wraps only after such output."""
        with contextlib.suppress(AttributeError, OSError, ValueError):  # the user's code may have closed the stream
            sys.stdout.flush()
        if not is_dumb_terminal():
            self._output.write_raw(" " * self._output.get_size().columns + "\r")
            self._output.erase_end_of_line()

    def type_ahead(self, text: str) -> None:
        self._typed_ahead = text

    def ask(self, question: str) -> str:
        """One plain line. The arrow keys bring back earlier answers."""
        self._start_on_a_fresh_line()
        session = PromptSession[str](output=self._output, color_depth=self._colours, history=self._answers)
        return session.prompt(question)

    def _add_hint_window(self) -> None:
        """Show the hint right under the input. A toolbar would be at the foot of the screen, on some terminals only."""
        layout = self._prompt.layout
        layout.current_window.dont_extend_height = to_filter(True)
        window = Window(FormattedTextControl(self._hint), dont_extend_height=True)
        has_text = Condition(lambda: bool(self._prompt.default_buffer.text))
        assert isinstance(layout.container, HSplit)
        shown = has_text & ~is_done & ~has_completions & ~is_searching
        layout.container.children.append(ConditionalContainer(window, shown))

    def _hint(self) -> StyleAndTextTuples:
        line = hint(self._prompt.default_buffer.document.text_before_cursor, self._session)
        lines = list(wrap([("    ", ""), *line], self._output.get_size().columns - 1, 6))[:_MOST_HINT_LINES]
        return [fragment for line in lines for fragment in (("", "\n"), *_fragments(line))][1:]


def _fragments(line: Line) -> StyleAndTextTuples:
    return [(f"class:role-{role}" if role else "", text) for text, role in line]


def _style() -> Style:
    def spelled(word: str) -> str:
        return word if word == "bold" else "ansibrightblack" if word == "dim" else "ansi" + word.replace("_", "")

    roles = {f"role-{role}": " ".join(map(spelled, style.split())) for role, style in TERMINAL.items()}
    return Style.from_dict(roles if os.environ.get("NO_COLOR") else roles | _MENU_STYLES)


class PromptStreams(Streams):
    """The standard streams, with the prompt for input that a running statement asks for."""

    pages = True

    def __init__(self, prompt: Prompt) -> None:
        super().__init__()
        self._prompt = prompt

    def read_line(self, prompt: str, *, plain: bool = False) -> str | None:
        return self._prompt.ask(prompt) if plain else self._prompt.read(prompt)


class _Highlighter(Lexer):
    def __init__(self, session: Session) -> None:
        self._session = session

    def lex_document(self, document: Document) -> Callable[[int], StyleAndTextTuples]:
        lines = highlight(document.text, bound=self._session.namespace)
        return lambda number: _fragments(lines[number]) if number < len(lines) else []


class _SessionCompleter(Completer):
    def __init__(self, session: Session) -> None:
        self._session = session

    def get_completions(self, document: Document, complete_event: CompleteEvent) -> Iterator[Completion]:
        prefix, choices = complete(document.text_before_cursor, self._session)
        for choice in choices:
            about = partial(self._about, choice) if len(choices) <= _MOST_DESCRIBED else ""
            yield Completion(choice.text, -len(prefix), display_meta=about)

    def _about(self, choice: Choice) -> str:
        return text_of(clip([(describe(choice, self._session), "")], _WIDEST_DESCRIPTION))


class _LastingHistory(History):
    def load_history_strings(self) -> Iterable[str]:
        return reversed(load_inputs())

    def store_string(self, string: str) -> None:
        store_input(string)
