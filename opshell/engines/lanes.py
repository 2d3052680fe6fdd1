"""Holding the hops that Python code reports, thread by thread, with the tracer's own cost taken out of their times."""

from __future__ import annotations

import struct
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import accumulate
from operator import itemgetter
from time import perf_counter_ns
from typing import TYPE_CHECKING, Any, Literal, Protocol

from opshell.core.hop_table import Hops, HopTable
from opshell.core.records import Hop, Location, Site, Stats, Total

if TYPE_CHECKING:
    from opshell.engines.recorder import Recorder

_PROGRESS_EVERY = 4096
_NOWHERE = Location()
_UNMATCHED = -1  # the level of a hop that the filters leave out

# A hop in the making is a list, the cheapest thing to build while the traced code waits.
Frame = list[Any]
_PROBE, _SNAPSHOT, _LOCATION, _PARENT, _ENTERED, _SUMS, _LEVEL, _CHILDREN = range(8)
_STARTED, _HIDDEN, _INNER, _TOTAL, _ERROR, _RESULTS, _STATS = range(8, 15)
# The numbers of a frame on their way into a table.
_NUMBERS = ("hops", "depth", "site", "arguments", "results", "location", "thread", "started", "total", "inner")
_pack = struct.Struct(f"{len(_NUMBERS)}q").pack
# What an engine may ask of the running hop, so that a redispatch need not look at the same arguments again.
probe_of: Callable[[Frame], Probe] = itemgetter(_PROBE)
snapshot_of: Callable[[Frame], Any] = itemgetter(_SNAPSHOT)


class Values(Protocol):
    """An engine's way with one op's arguments and results. A snapshot is enough to describe them, and has no tensor."""

    def describe(self, snapshot: Any, /) -> tuple[str, ...]: ...

    def snapshot_results(self, result: Any, /) -> Any: ...

    def describe_results(self, snapshot: Any, /) -> tuple[str, ...]: ...

    def stats(self, result: Any, /) -> tuple[Stats | None, ...]: ...


class Probe:
    """One site's running totals. An engine makes one for each site and recorder, and keeps it.

    `passed` are the layers above the site, nearest first, that run no code for this key set. They take no time, so one
    measurement gives their hops too.
    """

    __slots__ = ("hops", "matches", "passed", "site", "sums", "sums_by_module", "values")

    def __init__(self, site: Site, values: Values, passed: tuple[Site, ...], matches: bool) -> None:
        self.site = site
        self.values = values
        self.passed = passed
        self.matches = matches
        self.hops = 1 + len(passed)
        self.sums = [0, 0, 0]  # calls, total time, self time
        self.sums_by_module: dict[str | None, list[int]] = defaultdict(lambda: [0, 0, 0], {None: self.sums})


class Lane:
    """The hops of one thread. `top` is the running hop, or None outside all hops."""

    __slots__ = ("lanes", "roots", "thread", "top")

    def __init__(self, lanes: Lanes, thread: str) -> None:
        self.lanes = lanes
        self.thread = thread
        self.roots: list[Frame] = []
        self.top: Frame | None = None

    def begin(self, probe: Probe, entered_ns: int, snapshot: Any, location: Location | None) -> Frame:
        """Start a hop just before its kernel runs. `entered_ns` is when the tracer took over."""
        lanes, parent = self.lanes, self.top
        frame = [probe, snapshot, location, parent, entered_ns, probe.sums, 0, None, 0, 0, 0, 0, None, None, ()]
        self.top = frame
        lanes.count = count = lanes.count + probe.hops
        if lanes.keeps_all or self._passes_filters(frame, parent):
            lanes.room -= probe.hops
            if lanes.room >= 0:
                frame[_CHILDREN] = ()  # it stays None for a hop that is not kept
                if parent is None or parent[_CHILDREN] is None:
                    self.roots.append(frame)
                elif parent[_CHILDREN]:
                    parent[_CHILDREN].append(frame)
                else:
                    parent[_CHILDREN] = [frame]
        if count % _PROGRESS_EVERY < probe.hops and lanes.recorder.progress:
            lanes.recorder.progress(count)
        frame[_STARTED] = perf_counter_ns()
        return frame

    def _passes_filters(self, frame: Frame, parent: Frame | None) -> bool:
        recorder, probe = self.lanes.recorder, frame[_PROBE]
        if parent is not None:
            frame[_LOCATION] = parent[_LOCATION]
        module = (frame[_LOCATION] or _NOWHERE).module
        if parent is not None and parent[_LEVEL] != _UNMATCHED:
            frame[_LEVEL] = level = parent[_LEVEL] + 1
        else:
            frame[_LEVEL] = level = 0 if probe.matches and recorder.keeps_module(module) else _UNMATCHED
        passes = level != _UNMATCHED and (recorder.depth is None or level < recorder.depth)
        frame[_SUMS] = (
            probe.sums_by_module[module if recorder.by_module else None] if passes and probe.matches else None
        )
        return passes

    def discount(self, nanoseconds: int) -> None:
        """Leave out of the running hop time that was not its kernel's."""
        if self.top is not None:
            self.top[_HIDDEN] += nanoseconds

    def end(self, frame: Frame, result: Any, error: BaseException | None = None) -> None:
        """Finish a hop as soon as its kernel returns or raises."""
        elapsed = perf_counter_ns() - frame[_STARTED]
        lanes, inner, sums = self.lanes, frame[_INNER], frame[_SUMS]
        total = elapsed - frame[_HIDDEN] - lanes.cost_inside_ns
        frame[_TOTAL] = total = total if total > inner else inner
        if sums is not None:
            sums[0] += 1
            sums[1] += total
            sums[2] += total if frame[_LEVEL] == lanes.last_level else total - inner
        if error is not None:
            frame[_ERROR] = lanes.failure(error)
        elif frame[_CHILDREN] is not None:
            values = frame[_PROBE].values
            frame[_RESULTS] = values.snapshot_results(result)
            if lanes.reads_values:
                frame[_STATS] = values.stats(result)
        self.top = parent = frame[_PARENT]
        frame[_PARENT] = None
        if parent is not None:
            parent[_INNER] += total
            parent[_HIDDEN] += perf_counter_ns() - frame[_ENTERED] - total + lanes.cost_outside_ns


class _ThreadsLane(threading.local):
    def __init__(self, lanes: Lanes, every_lane: list[Lane]) -> None:
        self.lane = Lane(lanes, lanes.recorder.thread_name())
        every_lane.append(self.lane)


class Lanes:
    """A recording in Python's lists."""

    hook: Literal["native", "python"] = "python"

    def __init__(self, recorder: Recorder) -> None:
        self.recorder = recorder
        self.count = 0
        self.room = recorder.max_hops  # how many more hops the cap allows
        self.keeps_all = not (recorder.op or recorder.module or recorder.depth or recorder.by_module)
        self.last_level = recorder.depth - 1 if recorder.depth else None
        self.reads_values = recorder.stats is not None
        # What a hop costs that the clock readings cannot see, in its own time and in its parent's. Engines measure it.
        self.cost_inside_ns = self.cost_outside_ns = 0
        self._probes: list[Probe] = []
        self._lanes: list[Lane] = []
        self._last_failure: tuple[BaseException | None, str] = (None, "")
        self.local = _ThreadsLane(self, self._lanes)

    @property
    def over_cap(self) -> int:
        return max(-self.room, 0)

    def probe(self, site: Site, values: Values, passed: tuple[Site, ...] = ()) -> Probe:
        self._probes.append(Probe(site, values, passed, self.recorder.keeps_op(site)))
        return self._probes[-1]

    def failure(self, error: BaseException) -> tuple[str, bool]:
        """An exception's summary, and whether this is the first hop that it leaves."""
        last_error, last_summary = self._last_failure
        if error is last_error:
            return last_summary, False
        self._last_failure = (error, error_summary(type(error).__name__, str(error)))
        return self._last_failure[1], True

    def totals(self) -> Iterator[Total]:
        for probe in self._probes:
            for module, (calls, total_ns, self_ns) in probe.sums_by_module.items():
                for site in (probe.site, *probe.passed) if calls else ():
                    own = self_ns if site is probe.site else 0
                    yield Total(site.op, site.key, site.served_from, calls, total_ns, own, module)

    def running(self) -> list[Hop]:
        now, hops = perf_counter_ns(), []
        for lane in self._lanes:
            frame, inner = lane.top, None
            while frame is not None:
                probe, location = frame[_PROBE], frame[_LOCATION] or _NOWHERE
                arguments = probe.values.describe(frame[_SNAPSHOT] or ())
                inner = running_hop(probe.site, arguments, now - frame[_STARTED], location, lane.thread, inner)
                frame = frame[_PARENT]
            hops += [inner] if inner else []
        return hops

    def with_deadline(self, handler: int, seconds: int) -> int:
        return handler

    def take_hops(self) -> Hops:
        self._last_failure = (None, "")
        return _table(self._lanes, self._probes).in_time_order().hops


def running_hop(
    site: Site, arguments: tuple[str, ...], total_ns: int, location: Location, thread: str, inner: Hop | None
) -> Hop:
    """A hop that has not ended, around the one that runs inside it."""
    children = () if inner is None else (inner._replace(caller=None),)
    hop = Hop(site, arguments, 0, total_ns, total_ns - (inner.total_ns if inner else 0), children)
    return hop._replace(caller=location.place, thread=thread, module=location.module, phase=location.phase)


def error_summary(kind: str, message: str) -> str:
    first_line = message.partition("\n")[0]
    return f"{kind}: {first_line}" if first_line else kind


def _table(lanes: list[Lane], probes: list[Probe]) -> HopTable:
    """The frames as a table. A frame gives a row for each layer that its call passed, and then one for its kernel."""
    import numpy as np

    sites = [site for probe in probes for site in (*reversed(probe.passed), probe.site)]
    first_site = dict(zip(probes, accumulate((probe.hops for probe in probes), initial=0), strict=False))
    summaries: dict[tuple[str, ...], int] = {(): 0}
    locations: dict[Location, int] = {}
    errors: dict[int, tuple[str, bool]] = {}
    stats: dict[int, tuple[Stats | None, ...]] = {}
    numbers, rows, last_location, where = bytearray(), 0, None, 0
    for thread, lane in enumerate(lanes):
        pending = [(0, lane.roots)]  # no recursion: a runaway kernel's trace is as deep as Python's stack
        lane.roots.reverse()
        while pending:
            depth, frames = pending[-1]
            if not frames:
                pending.pop()
                continue
            # Each frame is freed as it is read, so a trace is never in memory twice.
            probe, snapshot, location, _, _, _, _, inside, started, _, inner, total, failure, made, found = frames.pop()
            if not depth and (location or _NOWHERE) is not last_location:  # inner hops have their outermost hop's
                last_location = location or _NOWHERE
                where = locations.setdefault(last_location, len(locations))
            values, hops = probe.values, probe.hops
            arguments = 0 if snapshot is None else summaries.setdefault(values.describe(snapshot), len(summaries))
            results = 0 if made is None else summaries.setdefault(values.describe_results(made), len(summaries))
            numbers += _pack(hops, depth, first_site[probe], arguments, results, where, thread, started, total, inner)
            rows += hops
            if failure:
                errors |= dict.fromkeys(range(rows - hops, rows), (failure[0], False)) | {rows - 1: failure}
            if found:
                stats.update((row, found) for row in range(rows - hops, rows))
            if inside:
                inside.reverse()
                pending.append((depth + hops, inside))
    by_frame = np.frombuffer(numbers, [(name, np.int64) for name in _NUMBERS])
    counts = by_frame["hops"]
    layer = np.arange(rows) - (counts.cumsum() - counts).repeat(counts)  # of each row within its frame
    column = by_frame.repeat(counts)
    starts, inner_ns = column["started"], column["inner"]
    total_ns = np.maximum(column["total"], inner_ns)  # a hop of another thread may still be running
    return HopTable(
        depth=column["depth"] + layer,
        site=column["site"] + layer,
        arguments=column["arguments"],
        results=column["results"],
        location=column["location"],
        thread=column["thread"],
        start_ns=starts - (starts.min() if rows else 0),
        total_ns=total_ns,
        self_ns=(total_ns - inner_ns) * (layer == column["hops"] - 1),
        sites=sites,
        summaries=list(summaries),
        locations=list(locations),
        threads=[lane.thread for lane in lanes],
        errors=errors,
        stats=stats,
    )
