"""The changes of a session, newest last, each with the functions that revert it."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from opshell.engines.protocol import Undo


class Change(NamedTuple):
    title: str  # empty for a step of a change that is still being made
    undos: list[Undo]

    def take_back(self) -> None:
        while self.undos:
            self.undos.pop()()


class UndoLog:
    def __init__(self) -> None:
        # The finished changes, then the steps of each open transaction.
        self._levels: list[list[Change]] = [[]]

    def add(self, undo: Undo) -> None:
        title = "a change made from Python" if len(self._levels) == 1 else ""
        self._levels[-1].append(Change(title, [undo]))

    @contextmanager
    def transaction(self, title: str, *, undoable: bool = True) -> Iterator[None]:
        """All that is added meanwhile becomes one change, or is taken back if the block raises."""
        steps: list[Change] = []
        self._levels.append(steps)
        try:
            yield
        except BaseException:
            for step in reversed(steps):
                step.take_back()
            raise
        finally:
            self._levels.pop()
        if steps and undoable:
            self._levels[-1].append(Change(title, [undo for step in steps for undo in step.undos]))

    @contextmanager
    def outside_transactions(self) -> Iterator[None]:
        """What is added meanwhile is a finished change, which stays even if an open transaction fails."""
        suspended, self._levels = self._levels, self._levels[:1]
        try:
            yield
        finally:
            self._levels = suspended

    def take_back_all(self) -> None:
        changes = self._levels[0]
        while changes:
            changes.pop().take_back()

    def take_back_last(self) -> str | None:
        """Undo the change before the running command, and give its title. A loaded script reaches only its own."""
        changes = self._levels[max(len(self._levels) - 2, 0)]
        if not changes or not changes[-1].title:
            return None
        change = changes.pop()
        change.take_back()
        return change.title
