"""`opshell.trace` and `opshell.load_trace`."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager

from opshell.api.process import process_engine
from opshell.api.results import Result
from opshell.core.errors import OpRuntimeError
from opshell.core.views import TraceView
from opshell.tools.trace import storage
from opshell.tools.trace.running import Files, TraceOptions, Tracer, redrawn


class TraceResult(Result):
    """A trace. It prints as the `trace` command draws it."""

    @property
    def _record(self) -> TraceView:
        if not isinstance(self._kept, TraceView):
            raise OpRuntimeError("the trace is still being recorded", hint="use it after its `with` block")
        return self._kept

    def __repr__(self) -> str:
        return "<a trace that is being recorded>" if self._kept is None else super().__repr__()

    def save(self, path: str | os.PathLike[str], *, force: bool = False) -> None:
        """Write a file for `load_trace` and `opshell trace`. Only with `force` does it replace another kind of file."""
        Files(TraceOptions(save=os.fspath(path), force=force)).write(self._record, lambda text: None)

    def view(
        self,
        *,
        summary: bool = False,
        by_module: bool = False,
        op: str = "",
        module: str = "",
        depth: int | None = None,
    ) -> TraceResult:
        """The same trace, as the command's flags of these names would show it."""
        return TraceResult(redrawn(self._record, TraceOptions(summary, by_module, op, module, depth), "this trace"))


@contextmanager
def trace(
    values: bool = False,
    *,
    nan: bool = False,
    summary: bool = False,
    by_module: bool = False,
    op: str = "",
    module: str = "",
    depth: int | None = None,
    sync: bool = False,
) -> Iterator[TraceResult]:
    """Record every hop that PyTorch makes in a `with` block. The arguments are the flags of the `trace` command.

    If the block raises, the trace has the hops up to the exception.
    """
    tracer, result = Tracer(TraceOptions(summary, by_module, op, module, depth, values, nan, sync)), TraceResult(None)
    try:
        with process_engine() as engine, tracer.watching(engine):
            yield result
    finally:
        result._kept = tracer.finish()


def load_trace(path: str | os.PathLike[str]) -> TraceResult:
    """Read a trace that was saved. It needs no PyTorch."""
    return TraceResult(storage.load(os.path.expanduser(path)))
