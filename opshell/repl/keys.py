"""What Enter, Tab, Backspace and a paste do at the prompt."""

from __future__ import annotations

from collections.abc import Container

from prompt_toolkit.application import get_app
from prompt_toolkit.buffer import Buffer
from prompt_toolkit.completion import CompleteEvent, get_common_complete_suffix
from prompt_toolkit.enums import DEFAULT_BUFFER
from prompt_toolkit.filters import Condition, has_completions, has_focus, has_selection
from prompt_toolkit.key_binding import ConditionalKeyBindings, KeyBindings, KeyBindingsBase, KeyPressEvent
from prompt_toolkit.keys import Keys

from opshell.shell.session.unfinished import INDENT, Indenter, enter_runs, excess_indent, pasted


@Condition
def _in_indent() -> bool:
    return get_app().current_buffer.document.current_line_before_cursor.isspace()


@Condition
def _at_start_of_later_line() -> bool:
    document = get_app().current_buffer.document
    return document.cursor_position_row > 0 and document.cursor_position_col == 0


def key_bindings(bound: Container[str]) -> KeyBindingsBase:
    keys = KeyBindings()
    indenter = Indenter()

    def give_up_fresh_indent(buffer: Buffer) -> None:
        buffer.delete_before_cursor(indenter.give_way(buffer.document.text_before_cursor))

    @keys.add("enter")
    def enter(event: KeyPressEvent) -> None:
        buffer = event.current_buffer
        document = buffer.document
        if buffer.complete_state and buffer.complete_state.current_completion:
            buffer.complete_state = None
        elif enter_runs(document.text_before_cursor, document.text_after_cursor, bound):
            run(event)
        else:
            buffer.insert_text(indenter.new_line(document.text_before_cursor))

    @keys.add("escape", "enter")
    def run(event: KeyPressEvent) -> None:
        event.current_buffer.text = event.current_buffer.text.rstrip()
        event.current_buffer.validate_and_handle()

    @keys.add(" ", filter=_in_indent)
    def space(event: KeyPressEvent) -> None:
        give_up_fresh_indent(event.current_buffer)
        event.current_buffer.insert_text(" ")

    @keys.add(":")
    def colon(event: KeyPressEvent) -> None:
        buffer = event.current_buffer
        buffer.insert_text(":")
        if excess := excess_indent(buffer.document.text_before_cursor):
            buffer.insert_text(buffer.delete_before_cursor(buffer.document.cursor_position_col)[excess:])

    @keys.add("tab", filter=~has_completions)
    def complete(event: KeyPressEvent) -> None:
        """Complete at once. prompt_toolkit would do it in the background, after the keys that were typed ahead."""
        buffer = event.current_buffer
        choices = list(buffer.completer.get_completions(buffer.document, CompleteEvent(completion_requested=True)))
        if len(choices) == 1:
            buffer.apply_completion(choices[0])
        elif choices:
            buffer.insert_text(get_common_complete_suffix(buffer.document, choices))
            buffer.start_completion()

    @keys.add("tab", filter=_in_indent | _at_start_of_later_line)
    def indent(event: KeyPressEvent) -> None:
        give_up_fresh_indent(event.current_buffer)
        event.current_buffer.insert_text(INDENT)

    @keys.add("backspace", filter=_in_indent)
    def dedent(event: KeyPressEvent) -> None:
        column = event.current_buffer.document.cursor_position_col
        event.current_buffer.delete_before_cursor(column % len(INDENT) or len(INDENT))

    @keys.add(Keys.BracketedPaste)
    def paste(event: KeyPressEvent) -> None:
        if event.data[:1] in " \t":
            give_up_fresh_indent(event.current_buffer)
        event.current_buffer.insert_text(pasted(event.data))

    return ConditionalKeyBindings(keys, has_focus(DEFAULT_BUFFER) & ~has_selection)
