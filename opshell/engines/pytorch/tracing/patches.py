"""Changing something for a while, and being sure to change it back."""

from __future__ import annotations

import functools
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from types import FunctionType
from typing import Any

from opshell.engines.pytorch import private

OWN_FOLDER = os.path.dirname(__file__)
_ABSENT = object()
_lock = threading.RLock()


@contextmanager
def replaced(owner: Any, name: str, value: object) -> Iterator[None]:
    """If the traced code puts its own replacement on top, that one stays."""
    previous = vars(owner).get(name, _ABSENT)
    setattr(owner, name, value)
    try:
        yield
    finally:
        if vars(owner).get(name) is value:
            if previous is _ABSENT:
                delattr(owner, name)
            else:
                setattr(owner, name, previous)


@contextmanager
def postponing_ctrl_c() -> Iterator[None]:
    handler = signal.getsignal(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread() or not callable(handler):
        yield
        return
    presses = []
    signal.signal(signal.SIGINT, lambda number, frame: presses.append(number))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if presses:
            handler(signal.SIGINT, None)


def wrapped_by(owner: Any, name: str, wrapper: Callable[..., Any]) -> AbstractContextManager[None]:
    """Send calls of a function or method to `wrapper(original, *args, **kwargs)`."""
    original = getattr(owner, name)

    @functools.wraps(original)
    def replacement(*args: Any, **kwargs: Any) -> Any:
        return wrapper(original, *args, **kwargs)

    private.hide_from_compiler(replacement, wrapper, with_callees=False)
    return replaced(owner, name, staticmethod(replacement) if name == "__new__" else replacement)


def call_from_outside(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Call it as from the nearest line outside this package. A warning from C++ names the innermost Python line."""
    frame = sys._getframe()
    while frame.f_back is not None and frame.f_code.co_filename.startswith(OWN_FOLDER):
        frame = frame.f_back
    call = (lambda function, args, kwargs: function(*args, **kwargs)).__code__
    call = call.replace(co_filename=frame.f_code.co_filename, co_firstlineno=frame.f_lineno)
    return FunctionType(call, frame.f_globals)(function, args, kwargs)


class SharedPatches:
    """Patches that the first user applies and the last one takes back, in whatever order the users come and go."""

    def __init__(self, make: Callable[[], Iterable[AbstractContextManager[object]]]) -> None:
        self._make = make
        self._users = 0
        self._applied = ExitStack()

    @contextmanager
    def applied(self) -> Iterator[None]:
        try:
            with _lock:
                self._users += 1
                for patch in self._make() if self._users == 1 else ():
                    self._applied.enter_context(patch)
            yield
        finally:
            with _lock:
                self._users -= 1
                if not self._users:
                    self._applied.close()
