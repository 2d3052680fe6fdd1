"""One trace in the making: what it is to keep, and the hops that an engine has reported."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal, Protocol

from opshell.core.garbage import no_collections
from opshell.core.records import Hop, Site, Stats, Total, Trace
from opshell.engines.lanes import Lane, Lanes

MAX_HOPS = 1_000_000


class Recording(Protocol):
    """Where hops are held until the trace is over: in Python's lists, or in the native hook's buffers."""

    @property
    def hook(self) -> Literal["native", "python"]: ...

    @property
    def count(self) -> int:
        """How many hops have started."""

    @property
    def over_cap(self) -> int:
        """How many of them only the cap has kept out of the tree."""

    def running(self) -> list[Hop]: ...

    def with_deadline(self, handler: int, seconds: int) -> int:
        """The address of a C signal handler that sets an alarm and then calls this one, or else this one's."""

    def totals(self) -> Iterable[Total]:
        """An op and key may have several rows."""

    def take_hops(self) -> Sequence[Hop]: ...


def _print_notice(line: str) -> None:
    print(line, file=sys.stderr, flush=True)


class Recorder:
    """With `max_hops=0` it keeps only totals, in constant memory.

    The filters apply while it records, and the cap counts only the hops that pass them. `op` keeps each hop of a
    matching op as an outermost one, with what it calls. `module` takes a module's path. `depth` counts levels from the
    outermost hop that is kept; in the totals, the self time of the last level includes what is below it.

    `sync` waits for the device after each backend hop. `stats` gets a hop's op and results, and its own calls are not
    traced. `hook` chooses PyTorch's hook, where the environment variable OPSHELL_HOOK would.
    """

    def __init__(
        self,
        max_hops: int = MAX_HOPS,
        progress: Callable[[int], None] | None = None,
        *,
        op: Callable[[str], bool] | None = None,
        module: Callable[[str], bool] | None = None,
        depth: int | None = None,
        by_module: bool = False,
        sync: bool = False,
        stats: Callable[[str, Sequence[Any]], tuple[Stats | None, ...]] | None = None,
        notice: Callable[[str], None] | None = None,
        hook: Literal["native", "python"] | None = None,
    ) -> None:
        self.max_hops = max_hops
        self.progress = progress
        self.op, self.module, self.depth, self.by_module = op, module, depth, by_module
        self.sync = sync
        self.stats = stats
        self.notice = notice or _print_notice
        self.hook = hook
        self.describes_running = False  # whether hops that are not kept still note their arguments, for `running`
        self._notes: dict[str, None] = {}
        self._home = threading.current_thread()
        self.lanes = Lanes(self)
        self.recording: Recording = self.lanes

    @property
    def count(self) -> int:
        return self.recording.count

    def lane(self) -> Lane:
        return self.lanes.local.lane

    def thread_name(self) -> str:
        """What a trace calls the calling thread."""
        thread = threading.current_thread()
        if thread is self._home:
            return ""
        return "PyTorch worker" if thread.name.startswith("Dummy-") else thread.name  # C++ has started it

    def keeps_op(self, site: Site) -> bool:
        return self.op is None or self.op(site.op)

    def keeps_module(self, path: str | None) -> bool:
        return self.module is None or (path is not None and self.module(path))

    def note(self, line: str) -> None:
        self._notes[line] = None

    def running(self) -> list[Hop]:
        """The hops that have started and not ended: one outermost hop for each thread, with at most one child each."""
        return self.recording.running()

    def finish(self) -> Trace:
        """Hand the hops over. It works once."""
        recording = self.recording
        if self.max_hops and recording.over_cap:
            self.note(f"reached the cap of {self.max_hops:,} hops: the last {recording.over_cap:,} are not shown")
        with no_collections():
            totals, count = _merged(recording.totals()), recording.count
            return Trace(recording.take_hops(), totals, count, tuple(self._notes), recording.hook)


def _merged(totals: Iterable[Total]) -> list[Total]:
    rows: dict[tuple[str | None, ...], Total] = {}
    for total in totals:
        row = (total.op, total.key, total.served_from, total.module)
        if (old := rows.get(row)) is not None:
            total = old._replace(
                calls=old.calls + total.calls,
                total_ns=old.total_ns + total.total_ns,
                self_ns=old.self_ns + total.self_ns,
            )
        rows[row] = total
    return sorted(rows.values(), key=lambda total: -total.self_ns)
