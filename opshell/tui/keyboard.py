"""Keys in the order in which they were typed, however fast they come.

Textual hands a key to the focused widget at once, but acts on a binding only when the key has bubbled up to the app. So
in a burst, letters would overtake a Backspace, or go to the pane that F2 is about to leave. Before the first screen is
up, they would be lost.
"""

from __future__ import annotations

import asyncio
import contextlib
from collections import deque
from collections.abc import Awaitable, Callable

from textual import events
from textual.app import App
from textual.message_pump import MessagePump
from textual.widgets import Input, TextArea

_PASSES = 3  # the key bubbles up, then its action's message does, and then the pane's answer to that
_PATIENCE_SECONDS = 2.0


class Keyboard:
    def __init__(self, app: App[None], deliver: Callable[[events.Event], Awaitable[None]]) -> None:
        self._app, self._deliver = app, deliver
        self._waiting: deque[events.Event] = deque()
        self._arrived = asyncio.Event()

    @property
    def is_busy(self) -> bool:
        return self._arrived.is_set()

    def put(self, event: events.Key | events.Paste) -> None:
        # A terminal turns Enter into a line feed until the app has taken it over.
        is_line_feed = isinstance(event, events.Key) and event.key == "ctrl+j"
        self._waiting.append(events.Key("enter", "\r") if is_line_feed else event)
        self._arrived.set()

    async def serve(self) -> None:
        screen, after_text = None, False
        while await self._arrived.wait():
            if self._app.screen is not screen:
                screen = self._app.screen
                await _patiently(self._focus())
            event = self._waiting.popleft()
            is_text = self._is_text(event)
            if after_text and not is_text:
                await _patiently(self._settle(passes=1))
            self._app.call_later(self._deliver, event)
            if not is_text:
                await _patiently(self._settle(_PASSES))
            after_text = is_text
            if not self._waiting:
                self._arrived.clear()

    def _is_text(self, event: events.Event) -> bool:
        """Letters stay in one widget's queue, and so in order."""
        is_letter = isinstance(event, events.Key) and event.is_printable
        return is_letter and isinstance(self._app.focused, Input | TextArea)

    async def _focus(self) -> None:
        while self._app.focused is None:
            await asyncio.sleep(0.01)

    async def _settle(self, passes: int) -> None:
        """Follow the messages from the focused widget up to the app."""
        await _caught_up(self._app)
        for _ in range(passes):
            for node in (self._app.focused or self._app.screen).ancestors_with_self:
                await _caught_up(node)


async def _patiently(work: Awaitable[None]) -> None:
    """A widget that is being removed may never answer."""
    with contextlib.suppress(asyncio.TimeoutError):
        await asyncio.wait_for(work, _PATIENCE_SECONDS)


async def _caught_up(node: MessagePump) -> None:
    done = asyncio.Event()
    if node.call_later(done.set):
        await done.wait()
