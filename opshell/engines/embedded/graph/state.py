"""What a session's graphs share. None of it exists until graphs are used."""

from __future__ import annotations

import threading
from typing import TYPE_CHECKING, Any

from opshell.engines.embedded.dispatch.operator import Operator
from opshell.engines.embedded.graph.mirror import Mirror
from opshell.engines.embedded.graph.reading import Readers
from opshell.engines.embedded.graph.watching import Watch
from opshell.engines.embedded.tensor.runtime import Runtime

if TYPE_CHECKING:
    from opshell.engines.embedded.graph.native import Native

_making = threading.Lock()


class _Thread(threading.local):
    calls: list[Any] | None = None  # see `graph_calls`


class Graphs:
    def __init__(self, runtime: Runtime) -> None:
        self.mirror = Mirror(runtime)
        self.watch = Watch(runtime)
        self.readers = Readers(runtime, self.watch)
        self.natives: tuple[Native, ...] = ()  # the oldest first
        self.thread = _Thread()
        runtime.on_redispatch = self._refuse_while_recording

    @property
    def is_recording(self) -> bool:
        """Whether this thread is running a captured function's own code."""
        return self.watch.thread.recording is not None

    def note_idle_guard(self) -> None:
        """A guard that changes nothing leaves no mark on a captured graph, although it would in another mode."""
        if (recording := self.watch.thread.recording) is not None:
            recording.has_idle_guard = True

    def _refuse_while_recording(self, op: Operator) -> None:
        """Refuse a redispatch during a capture: a node cannot hold a key set, so its result would look constant."""
        if (recording := self.watch.thread.recording) is not None:
            recording.refuse(f"redispatches {op.full_name}", "call the op, or move the redispatch into a kernel")


def graphs_of(runtime: Runtime) -> Graphs:
    if runtime.graphs is None:
        with _making:
            runtime.graphs = runtime.graphs or Graphs(runtime)
    graphs: Graphs = runtime.graphs
    return graphs
