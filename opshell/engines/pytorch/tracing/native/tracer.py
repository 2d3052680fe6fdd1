"""A trace on the native hook, as a layer among the handlers and traces that may begin inside it."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import PyDLL
from typing import Any

from opshell.engines.pytorch.tracing import notes
from opshell.engines.pytorch.tracing.installation import python_hook
from opshell.engines.pytorch.tracing.key_sharing import owning_key
from opshell.engines.pytorch.tracing.layers import Layers, Step, current_layers
from opshell.engines.pytorch.tracing.native.recording import NativeRecording
from opshell.engines.pytorch.tracing.routes import Route
from opshell.engines.recorder import Recorder


class NativeTracer:
    """It begins only where the Python hook is not installed, so all the layers that are older are native too."""

    is_native = True

    def __init__(self, library: PyDLL, recorder: Recorder) -> None:
        self._library = library
        self._outer = next((layer._trace for layer in current_layers() if isinstance(layer, NativeTracer)), None)
        recording = recorder.recording = NativeRecording(library, recorder, self._outer)
        self._trace: int = recording.trace
        self._open: tuple[Recorder, NativeRecording] | None = recorder, recording

    def close(self) -> None:
        if self._open is not None:
            (_, recording), self._open = self._open, None
            recording.stop()

    def sees(self, op: str) -> bool:
        return True

    needs_hook = sees  # a fallthrough would hide the op from this trace too

    @contextmanager
    def key_turned_on(self) -> Iterator[None]:
        with owning_key():
            previous = self._library.opshell_enter(self._trace)
            try:
                yield
            finally:
                self._library.opshell_leave(previous)

    def note(self, line: str) -> None:
        if self._open is not None:
            self._open[0].note(line)

    def discount(self, nanoseconds: int) -> None:
        if self._outer is None:  # nested traces share their clock
            self._library.opshell_discount(nanoseconds)

    def link(self, route: Route, below: Step, older: Layers) -> Step:
        """The Python hook has come to stand before this one. C++ goes on through the older traces by itself."""
        fallback = python_hook.shadowed.get(route.site.op)
        if self._open is None or fallback is None or route.hides_next_hop:
            return below
        self.note(notes.PARTLY_INFLATED)
        enter, leave, trace = self._library.opshell_enter, self._library.opshell_leave, self._trace

        def run_natively(*args: Any, **kwargs: Any) -> Any:
            previous = enter(trace)
            try:
                return fallback(*args, **kwargs)
            finally:
                leave(previous)

        return route.run_through(run_natively)
