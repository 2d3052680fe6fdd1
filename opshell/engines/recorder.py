"""Collects the hops that an engine reports, and takes the tracer's own cost out of their times."""

from __future__ import annotations

import linecache
import threading
from collections.abc import Callable
from operator import itemgetter
from time import perf_counter_ns
from typing import Any

from opshell.core.errors import Place
from opshell.core.garbage import no_collections
from opshell.core.records import Hop, Site, Total, Trace

MAX_HOPS = 1_000_000
_PROGRESS_EVERY = 4096
_UNKNOWN = ((), None, "forward", ())

# A hop in the making is a list, the cheapest thing to build while the traced code waits.
Frame = list[Any]
_PROBE, _SNAPSHOT, _CALLER, _CHILDREN, _PARENT, _ENTERED, _STARTED, _HIDDEN, _INNER, _TOTAL, _ERROR = range(11)
# What an engine may ask of the running hop, so that a redispatch need not look at the same arguments again.
probe_of: Callable[[Frame], Probe] = itemgetter(_PROBE)
snapshot_of: Callable[[Frame], Any] = itemgetter(_SNAPSHOT)


class Probe:
    """One site's running totals. An engine makes one for each site and recorder, and keeps it."""

    __slots__ = ("calls", "describe", "hops", "passed", "self_ns", "site", "total_ns")

    def __init__(self, site: Site, describe: Callable[[Any], tuple[str, ...]], passed: tuple[Site, ...]) -> None:
        self.site = site
        self.passed = passed
        self.hops = 1 + len(passed)
        self.describe = describe
        self.calls = self.total_ns = self.self_ns = 0


class Lane:
    """The hops of one thread. `top` is the running hop, or None outside all hops."""

    __slots__ = ("recorder", "roots", "thread", "top")

    def __init__(self, recorder: Recorder, thread: str) -> None:
        self.recorder = recorder
        self.thread = thread
        self.roots: list[Frame] = []
        self.top: Frame | None = None

    def begin(self, probe: Probe, entered_ns: int, snapshot: Any, caller: tuple[str, int] | None = None) -> Frame:
        """Start a hop just before its kernel runs. `entered_ns` is when the tracer took over."""
        recorder, parent = self.recorder, self.top
        self.top = frame = [probe, snapshot, caller, None, parent, entered_ns, 0, 0, 0, 0, None]
        recorder.count = count = recorder.count + probe.hops
        if count <= recorder.max_hops:
            if parent is None:
                self.roots.append(frame)
            elif parent[_CHILDREN] is None:
                parent[_CHILDREN] = [frame]
            else:
                parent[_CHILDREN].append(frame)
        if count % _PROGRESS_EVERY < probe.hops and recorder.progress:
            recorder.progress(count)
        frame[_STARTED] = perf_counter_ns()
        return frame

    def discount(self, nanoseconds: int) -> None:
        """Leave out of the running hop time that was not its kernel's."""
        if self.top is not None:
            self.top[_HIDDEN] += nanoseconds

    def end(self, frame: Frame, error: BaseException | None = None) -> None:
        """Finish a hop as soon as its kernel returns or raises."""
        elapsed = perf_counter_ns() - frame[_STARTED]
        inner = frame[_INNER]
        total = elapsed - frame[_HIDDEN] - self.recorder.cost_inside_ns
        frame[_TOTAL] = total = total if total > inner else inner
        probe = frame[_PROBE]
        probe.calls += 1
        probe.total_ns += total
        probe.self_ns += total - inner
        if error is not None:
            frame[_ERROR] = self.recorder.failure(error)
        self.top = parent = frame[_PARENT]
        frame[_PARENT] = None
        if parent is not None:
            parent[_INNER] += total
            parent[_HIDDEN] += perf_counter_ns() - frame[_ENTERED] - total + self.recorder.cost_outside_ns


class Recorder:
    """One trace in the making. With `max_hops=0` it keeps only totals, in constant memory."""

    def __init__(self, max_hops: int = MAX_HOPS, progress: Callable[[int], None] | None = None) -> None:
        self.max_hops = max_hops
        self.progress = progress
        self.count = 0
        # What a hop costs that the clock readings cannot see, in its own time and in its parent's. Engines measure it.
        self.cost_inside_ns = self.cost_outside_ns = 0
        self._probes: list[Probe] = []
        self._lanes: list[Lane] = []
        self._local = threading.local()
        self._notes: dict[str, None] = {}
        self._home = threading.current_thread()
        self._last_failure: tuple[BaseException | None, str] = (None, "")

    def probe(self, site: Site, describe: Callable[[Any], tuple[str, ...]], passed: tuple[Site, ...] = ()) -> Probe:
        """`describe` turns a hop's snapshot of its arguments into their summaries, once the trace is over.

        `passed` are the layers above the site, nearest first, that run no code for this key set. They take no time, so
        one measurement gives their hops too.
        """
        self._probes.append(Probe(site, describe, passed))
        return self._probes[-1]

    def lane(self) -> Lane:
        """The calling thread's lane."""
        lane: Lane | None = getattr(self._local, "lane", None)
        if lane is None:
            thread = threading.current_thread()
            lane = self._local.lane = Lane(self, "" if thread is self._home else thread.name)
            self._lanes.append(lane)
        return lane

    def note(self, line: str) -> None:
        self._notes[line] = None

    def failure(self, error: BaseException) -> tuple[str, bool]:
        """An exception's summary, and whether this is the first hop that it leaves."""
        last_error, last_summary = self._last_failure
        if error is last_error:
            return last_summary, False
        first_line = str(error).partition("\n")[0]
        summary = f"{type(error).__name__}: {first_line}" if first_line else type(error).__name__
        self._last_failure = (error, summary)
        return summary, True

    def finish(self) -> Trace:
        """Hand the hops over. It works once."""
        if 0 < self.max_hops < self.count:
            self.note(
                f"reached the cap of {self.max_hops:,} hops: the last {self.count - self.max_hops:,} are not shown"
            )
        self._last_failure = (None, "")
        with no_collections():
            return Trace(_build(self._lanes), self._totals(), self.count, tuple(self._notes))

    def _totals(self) -> list[Total]:
        sums: dict[tuple[str, str, str | None], tuple[int, int, int]] = {}
        for probe in self._probes:
            for site in (probe.site, *probe.passed) if probe.calls else ():
                row = (site.op, site.key, site.served_from)
                calls, total_ns, self_ns = sums.get(row, (0, 0, 0))
                sums[row] = (
                    calls + probe.calls,
                    total_ns + probe.total_ns,
                    self_ns + probe.self_ns * (site is probe.site),
                )
        return sorted((Total(*row, *numbers) for row, numbers in sums.items()), key=lambda total: -total.self_ns)


def _build(lanes: list[Lane]) -> list[Hop]:
    """Freeze the frames into hops. No recursion: a runaway kernel's trace is as deep as Python's stack."""
    origin = min((lane.roots[0][_STARTED] for lane in lanes if lane.roots), default=0)
    places: dict[tuple[str, int] | None, Place | None] = {None: None}
    summaries: dict[tuple[str, ...], tuple[str, ...]] = {}
    new: Any = tuple.__new__  # a third of the cost of Hop(...)
    hops: list[Hop] = []
    pending = [(lane.roots, lane.thread, hops) for lane in lanes]
    while pending:
        frames, thread, siblings = pending.pop()
        frames.reverse()
        while frames:  # each frame is freed as its hop is made, so a trace is never in memory twice
            probe, snapshot, caller, inside, _, _, started, _, inner, total, failure = frames.pop()
            if caller not in places:
                places[caller] = Place(caller[0], caller[1], text=linecache.getline(*caller).strip())
            arguments = probe.describe(snapshot)
            arguments = summaries.setdefault(arguments, arguments)
            error, raised = failure or ("", False)
            total = total if total > inner else inner  # a hop of another thread may still be running
            site, start, own = probe.site, started - origin, total - inner
            children: Any = ()
            if inside:
                children = []
                pending.append((inside, thread, children))
            for outer in probe.passed:
                children = (
                    new(Hop, (site, arguments, start, total, own, children, error, raised, None, thread, *_UNKNOWN)),
                )
                site, own, raised = outer, 0, False
            place = places[caller]
            siblings.append(
                new(Hop, (site, arguments, start, total, own, children, error, raised, place, thread, *_UNKNOWN))
            )
    return sorted(hops, key=lambda hop: hop.start_ns) if len(lanes) > 1 else hops
