"""Finds the user's frame during a capture, and names a graph's values after the user's variables."""

from __future__ import annotations

import inspect
import linecache
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from types import FrameType
from typing import Any

from opshell.core.errors import Place
from opshell.engines.embedded.graph.program import Value

_NOT_USERS = ("opshell", "numpy", "contextlib", "copy")


def is_users(frame: FrameType) -> bool:
    return str(frame.f_globals.get("__name__")).partition(".")[0] not in _NOT_USERS


def users_frame() -> FrameType:
    frame = sys._getframe(1)
    while frame.f_back is not None and not is_users(frame):
        frame = frame.f_back
    return frame


def place_of(frame: FrameType) -> Place:
    file, line = frame.f_code.co_filename, frame.f_lineno
    return Place(file, line, text=linecache.getline(file, line).rstrip())


def quoted(place: Place) -> str:
    return f"`{place.text.strip()}` ({place})" if place.text else str(place)


def named_arguments(function: Callable[..., Any], args: Sequence[Any], named: Mapping[str, Any]) -> Mapping[str, Any]:
    try:
        return inspect.signature(function).bind(*args, **named).arguments
    except (TypeError, ValueError):
        return {"input": args, **named}


def make_names_unique(values: Iterable[Value]) -> None:
    """A name that is used again becomes `h.1`, `h.2`, and values without one are numbered."""
    uses: Counter[str] = Counter()
    for value in values:
        name = value.name
        if not name:
            value.name = str(uses[name] + 1)
        elif uses[name]:
            value.name = f"{name}.{uses[name]}"
        uses[name] += 1
