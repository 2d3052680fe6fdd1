"""Streams and events. A kernel of the device has finished when its call returns, so nothing is ever waited for."""

from __future__ import annotations

import contextlib
import functools
import itertools
import threading
import time
from typing import Any

from opshell.core.errors import OpRuntimeError, OpValueError, UnsupportedError
from opshell.engines.pytorch import memory
from opshell.engines.pytorch.device_runtime.classes import check_device
from opshell.engines.pytorch.private import torch

_Stream: Any = torch.Stream
_Event: Any = torch.Event
_stream_ids = itertools.count(1)


class _Current(threading.local):
    def __init__(self) -> None:
        self.streams: list[Any] = [None]  # one more for each open `with`; None is the default stream


_current = _Current()


class Stream(_Stream):  # type: ignore[misc]
    def __new__(cls, device: Any = None, priority: int = 0, *, stream_id: int | None = None) -> Any:
        check_device(device)
        number = next(_stream_ids) if stream_id is None else stream_id
        return super().__new__(cls, number, 0, _Stream(memory.device).device_type)

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        pass

    def __enter__(self) -> Stream:
        _current.streams.append(self)
        return self

    def __exit__(self, *exception: object) -> None:
        _current.streams.pop()

    def record_event(self, event: Any = None) -> Any:
        event = Event() if event is None else event
        event.record(self)
        return event


class Event(_Event):  # type: ignore[misc]
    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        return super().__new__(cls, memory.device)

    def __init__(
        self, device: Any = None, *, enable_timing: bool = False, blocking: bool = False, interprocess: bool = False
    ) -> None:
        check_device(device)
        if interprocess:
            raise UnsupportedError(f"{memory.device} is a device written in Python, and has no interprocess events")
        self._is_timed = enable_timing
        self._recorded_ns: int | None = None

    def record(self, stream: Any = None) -> None:
        self._recorded_ns = time.perf_counter_ns()

    def synchronize(self) -> None:
        pass

    def elapsed_time(self, end_event: Event) -> float:
        """In milliseconds."""
        if not (self._is_timed and end_event._is_timed):
            raise OpValueError("both events must be created with enable_timing=True")
        if self._recorded_ns is None or end_event._recorded_ns is None:
            raise OpValueError("both events must be recorded before the time between them is asked for")
        return (end_event._recorded_ns - self._recorded_ns) / 1e6


@functools.cache
def _default_stream() -> Stream:
    return Stream(stream_id=0)


def default_stream(device: Any = None) -> Stream:
    check_device(device)
    return _default_stream()


def current_stream(device: Any = None) -> Any:
    check_device(device)
    return _current.streams[-1] or _default_stream()


def set_stream(stream: Any) -> None:
    if stream.device != memory.device:
        raise OpRuntimeError(f"a stream of {stream.device} cannot be the current one of {memory.device}")
    _current.streams[-1] = stream


def stream(stream: Any) -> Any:
    return contextlib.nullcontext() if stream is None else stream


def synchronize(device: Any = None) -> None:
    check_device(device)
