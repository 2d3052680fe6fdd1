"""The Python side of the native hook: it answers hook.cpp's questions, and turns its buffers into a trace."""

from __future__ import annotations

import ctypes
import re
import struct
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import Any, Literal, NamedTuple

from opshell.core.hop_table import HopTable
from opshell.core.records import Hop, Location, Site, Total
from opshell.engines.lanes import error_summary, running_hop
from opshell.engines.pytorch import private
from opshell.engines.pytorch.tracing.devices import device_wait
from opshell.engines.pytorch.tracing.factories import hides_next_hop
from opshell.engines.pytorch.tracing.locations import PYTORCH_IMPORT, is_pytorchs_import, locator
from opshell.engines.pytorch.tracing.native.values import Reader, Summaries
from opshell.engines.pytorch.tracing.routes import site_of
from opshell.engines.recorder import Recorder

# lane.h has the same layouts and flags.
_ROW = [
    *((name, "i4") for name in ("depth", "site", "arguments", "results", "location", "error")),
    *((name, "i8") for name in ("start_ns", "total_ns", "self_ns")),
]
_MATCHES, _HIDES_NEXT_HOP, _WAITS = 1, 2, 4
_IN_MODULE, _UNTRACED = 1, 2
_NUMBER_SHIFT, _OP_SHIFT = 3, 32
_ROWS, _SUMS, _WORDS, _WORD_STARTS = range(4)
_QUESTIONS = ("add_thread", "locate", "locate_node", "add_site", "add_error", "wait", "progress", "take", "add_running")

_PYTHON_ERROR = re.compile(r"(?:\w+\.)*(?P<kind>\w+)(?:: ?(?P<message>.*))?", re.DOTALL)
_CPP_ERROR = re.compile(r"(?:c10|torch)::(?P<kind>\w+Error)")


class _Kernel(NamedTuple):
    site: Site
    schema: Any
    schema_text: str
    hides_next_hop: bool


# PyTorch's own C++ kernels for ATen are never freed, so their addresses stand for them from one trace to the next.
_lasting_kernels: dict[tuple[object, ...], _Kernel] = {}


def _describe_kernel(op: str, keys: int, inferred: bool, addresses: tuple[int, ...]) -> _Kernel:
    identity = (op, keys, inferred, *addresses)
    kernel = _lasting_kernels.get(identity)
    if kernel is None:
        site = site_of(op, private.DispatchKeySet.from_raw_repr(keys))._replace(inferred=inferred)
        schema, source = private.schema_of(op), site.source
        kernel = _Kernel(site, schema, str(schema), hides_next_hop(site))
        if op.startswith("aten::") and source and source.origin == "pytorch" and source.file.endswith(".cpp"):
            _lasting_kernels[identity] = kernel
    return kernel


class NativeRecording:
    hook: Literal["native", "python"] = "native"

    def __init__(self, library: ctypes.PyDLL, recorder: Recorder, outer: int | None) -> None:
        self.library = library
        self._recorder = recorder
        self._needs_locations = recorder.max_hops or recorder.module or recorder.by_module or recorder.describes_running
        self._lock = threading.RLock()
        self._sites: list[Site] = []
        self._schemas: list[Any] = []
        self._waits: dict[int, Callable[[], None] | None] = {}
        self._device_errors: dict[str, ctypes.Array[ctypes.c_char]] = {}
        self._op_numbers: dict[str, int] = {}  # by schema
        self._site_numbers: dict[Site, int] = {}
        self._locations = [Location()]
        self._location_answers: dict[int, int] = {id(PYTORCH_IMPORT): _UNTRACED}
        self._threads: list[str] = []
        self._errors = {"": 0}
        self._parts: dict[int, dict[int, bytes]] = defaultdict(dict)  # by part and thread
        self._running: dict[int, Hop] = {}
        self._reader = Reader(library, self._schemas)
        # C++ holds this object for good, since another thread may be about to ask it something when the trace ends.
        self._answers = _Answers(self)
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self._answers))
        numbers: tuple[int, ...]
        numbers = (recorder.max_hops, recorder.depth or 0, recorder.by_module, recorder.describes_running)
        numbers += (recorder.lanes.cost_inside_ns, recorder.lanes.cost_outside_ns) if outer is None else (0, 0)
        options = (ctypes.c_int64 * len(numbers))(*numbers)
        self.trace: int = library.opshell_start(options, self._answers, threading.main_thread().ident, outer)

    def stop(self) -> None:
        self.library.opshell_stop(self.trace)
        self._answers.detach()

    # What C++ asks

    def add_thread(self, thread_id: int) -> int:
        locator.name_thread(thread_id)
        with self._lock:
            self._threads.append(self._recorder.thread_name())
            return len(self._threads) - 1

    def locate(self, last_ended_at: int, maker: int) -> int:
        if not self._needs_locations:
            return _UNTRACED if is_pytorchs_import() else _IN_MODULE
        location = locator.locate(last_ended_at, maker)
        return self._location_answers.get(id(location)) or self._add_location(location)

    def locate_node(self, number: int, maker: int) -> int:
        if not self._needs_locations:
            return _IN_MODULE
        location = locator.locate_node(number, maker)
        return self._location_answers.get(id(location)) or self._add_location(location)

    def _add_location(self, location: Location) -> int:
        flags = _IN_MODULE * self._recorder.keeps_module(location.module)
        with self._lock:
            self._locations.append(location)
            answer = self._location_answers[id(location)] = (len(self._locations) - 1) << _NUMBER_SHIFT | flags
        return answer

    def add_site(self, name: int, keys: int, inferred: int, *addresses: int) -> int:
        kernel = _describe_kernel(ctypes.string_at(name).decode(), keys % 2**64, bool(inferred), addresses)
        site, wait = kernel.site, device_wait(kernel.site, self._recorder)
        flags = _MATCHES * self._recorder.keeps_op(site) | _HIDES_NEXT_HOP * kernel.hides_next_hop | _WAITS * bool(wait)
        with self._lock:
            op = self._op_numbers.setdefault(kernel.schema_text, len(self._op_numbers))
            number = self._site_numbers.setdefault(site, len(self._site_numbers))
            self._schemas[op : op + 1], self._sites[number : number + 1] = [kernel.schema], [site]
            self._waits[number] = wait
        if self._recorder.describes_running:
            self._reader.parameters(op)  # reading a schema calls malloc, which may fail after a crash
        return op << _OP_SHIFT | number << _NUMBER_SHIFT | flags

    def add_error(self, kind: int, message: int) -> int:
        summary = _summary(ctypes.string_at(kind).decode(), ctypes.string_at(message).decode(errors="replace"))
        with self._lock:
            return self._errors.setdefault(summary, len(self._errors))

    def wait(self, site: int) -> int:
        """0, or the address of the device's error message, which C++ raises in the hop."""
        try:
            if (wait := self._waits[site]) is not None:
                wait()
        except RuntimeError as error:
            message = self._device_errors.setdefault(str(error), ctypes.create_string_buffer(str(error).encode()))
            return ctypes.addressof(message)
        return 0

    def progress(self, count: int) -> int:
        if self._recorder.progress is not None:
            self._recorder.progress(count)
        return 0

    def take(self, thread: int, part: int, address: int, size: int) -> int:
        self._parts[part][thread] = ctypes.string_at(address, size)
        return 0

    def add_running(self, thread: int, site: int, location: int, total_ns: int, address: int, size: int) -> int:
        arguments, inner = self._reader.describe(ctypes.string_at(address, size)), self._running.get(thread)
        where = self._locations[location], self._threads[thread]
        self._running[thread] = running_hop(self._sites[site], arguments, total_ns, *where, inner)
        return 0

    # What the recorder asks

    @property
    def count(self) -> int:
        return int(self.library.opshell_count(self.trace))

    @property
    def over_cap(self) -> int:
        return max(int(self.library.opshell_passed_filters(self.trace)) - self._recorder.max_hops, 0)

    def running(self) -> list[Hop]:
        self._running = {}
        self.library.opshell_running(self.trace)
        return list(self._running.values())

    def with_deadline(self, handler: int, seconds: int) -> int:
        return int(self.library.opshell_with_deadline(handler, seconds))

    def totals(self) -> Iterator[Total]:
        for data in self._parts[_SUMS].values():
            for number, location, calls, total_ns, self_ns in struct.iter_unpack("5q", data):
                if calls:
                    site, module = self._sites[number], self._locations[location].module
                    yield Total(site.op, site.key, site.served_from, calls, total_ns, self_ns, module)

    def take_hops(self) -> Sequence[Hop]:
        buffers = {thread: data for thread, data in self._parts.pop(_ROWS, {}).items() if data}
        if not buffers:
            return []
        import numpy as np

        encoded: list[bytes] = []
        lanes = [np.frombuffer(data, _ROW) for data in buffers.values()]
        lengths, first_values = list(map(len, lanes)), []
        for thread in buffers:
            first_values.append(len(encoded))
            words, starts = self._parts[_WORDS].pop(thread), memoryview(self._parts[_WORD_STARTS][thread]).cast("q")
            encoded += [words[8 * start : 8 * end] for start, end in pairwise(starts)]
        columns: dict[str, Any] = {name: np.concatenate([rows[name] for rows in lanes]) for name, _ in _ROW}
        for name in ("arguments", "results"):
            columns[name] += np.repeat(first_values, lengths)
        columns["start_ns"] -= columns["start_ns"].min()
        failures, texts = columns.pop("error"), list(self._errors)
        errors = {row: (texts[failures[row] // 2], bool(failures[row] % 2)) for row in failures.nonzero()[0].tolist()}
        table = HopTable(
            **columns,
            thread=np.repeat(list(buffers), lengths),
            sites=self._sites,
            summaries=Summaries(self._reader, encoded),
            locations=self._locations,
            threads=self._threads,
            errors=errors,
        )
        return table.in_time_order().hops


class _Answers:
    """The methods that C++ calls. Once it is detached, each answers that it has no answer."""

    def __init__(self, recording: NativeRecording) -> None:
        for name in _QUESTIONS:
            setattr(self, name, getattr(recording, name))

    def detach(self) -> None:
        vars(self).update(dict.fromkeys(vars(self), _no_answer))


def _no_answer(*numbers: int) -> int:
    return -1


def _summary(cpp_type: str, message: str) -> str:
    """An exception of C++, as Python will see it."""
    is_pythons = cpp_type.endswith(("error_already_set", "python_error"))
    if is_pythons and (match := _PYTHON_ERROR.fullmatch(message)):
        return error_summary(match["kind"], (match["message"] or "").replace("<EMPTY MESSAGE>", ""))
    match = _CPP_ERROR.fullmatch(cpp_type)
    return error_summary(match["kind"].replace("LinAlg", "_LinAlg") if match else "RuntimeError", message)


private.hide_from_compiler(_no_answer, *(getattr(NativeRecording, name) for name in _QUESTIONS))
