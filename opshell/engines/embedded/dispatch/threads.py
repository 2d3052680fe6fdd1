"""The keys that a thread adds to every call and takes from it, and guards that change them for a while."""

from __future__ import annotations

import threading
from contextlib import ContextDecorator
from typing import TYPE_CHECKING

from opshell.core.keys import ALL_BACKENDS, ALL_KEYS, DEFAULT_EXCLUDED, DEFAULT_INCLUDED, FLAGS, names_of

if TYPE_CHECKING:
    from typing_extensions import Self


class ThreadKeys(threading.local):
    """A call's key set is `(its tensors' keys | included) & allowed`."""

    def __init__(self) -> None:
        self.included = DEFAULT_INCLUDED
        self.allowed = (ALL_KEYS | FLAGS) & ~DEFAULT_EXCLUDED
        self.hidden: tuple[object, ...] = ()  # the observers that are not to see what a running handler calls
        self.setting_up = False  # inside one-time work, which a trace leaves out of its times

    def names(self) -> tuple[tuple[str, ...], tuple[str, ...]]:
        """The included keys and the excluded ones. To exclude a per-backend key is to exclude it for every backend."""
        return names_of(self.included), names_of(ALL_KEYS & ~self.allowed | ALL_BACKENDS)


class KeyGuard(ContextDecorator):
    """Changes the thread's keys inside a `with` block or a decorated function, and puts back the bits it touched."""

    def __init__(self, local: ThreadKeys, include: int = 0, drop: int = 0, allow: int = 0, exclude: int = 0) -> None:
        self._local = local
        self._changes = (include, drop, allow, exclude & ~ALL_BACKENDS)
        self._saved: list[tuple[int, int]] = []

    def _recreate_cm(self) -> Self:
        # A decorated function may run on several threads at once.
        import copy

        fresh = copy.copy(self)
        fresh._saved = []
        return fresh

    def __enter__(self) -> None:
        local = self._local
        include, drop, allow, exclude = self._changes
        self._saved.append((local.included, local.allowed))
        local.included = (local.included | include) & ~drop
        local.allowed = (local.allowed | allow) & ~exclude

    def __exit__(self, *exception: object) -> None:
        local = self._local
        include, drop, allow, exclude = self._changes
        included, allowed = self._saved.pop()
        local.included ^= (local.included ^ included) & (include | drop)
        local.allowed ^= (local.allowed ^ allowed) & (allow | exclude)
