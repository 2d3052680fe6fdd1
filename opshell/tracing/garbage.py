"""Keeping the garbage collector off a trace, which is large and has no cycles."""

from __future__ import annotations

import gc
from collections.abc import Iterator
from contextlib import contextmanager

_COLLECTIONS_BETWEEN_FULL_ONES = 1000


@contextmanager
def rare_full_collections() -> Iterator[None]:
    """A full garbage collection walks the whole trace so far, and its pause would pass for some kernel's time."""
    usual = gc.get_threshold()
    rare = (*usual[:2], max(usual[2], _COLLECTIONS_BETWEEN_FULL_ONES))
    try:
        gc.set_threshold(*rare)
        yield
    finally:
        if gc.get_threshold() == rare:
            gc.set_threshold(*usual)


@contextmanager
def no_collections() -> Iterator[None]:
    """For work of opshell's own that makes many objects and no garbage."""
    was_enabled = gc.isenabled()
    try:
        gc.disable()
        yield
    finally:
        if was_enabled:
            gc.enable()
