"""Pausing the garbage collector around work that makes many objects and no garbage, such as a trace."""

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


@contextmanager
def making_lasting_objects() -> Iterator[None]:
    """For work whose objects live until the process ends. No collection looks at them, not even the one at exit."""
    with no_collections():
        try:
            yield
        finally:
            gc.freeze()
