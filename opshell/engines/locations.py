"""Remembering where forward calls were made, so that a backward call can have its forward call's location."""

from __future__ import annotations

import linecache
from bisect import bisect_right
from typing import Literal

from opshell.core.errors import Place
from opshell.core.records import Location

Line = tuple[str, int]  # a file, and a line in it
_CALLS_REMEMBERED = 200_000


class Locations(dict[tuple[str | None, Literal["forward", "backward"], Line | None], Location]):
    """One record for each module, phase and line, which all the hops from there share."""

    def __init__(self) -> None:
        self._backward: dict[int, Location] = {}  # by the forward record's id

    def __missing__(self, key: tuple[str | None, Literal["forward", "backward"], Line | None]) -> Location:
        module, phase, line = key
        place = Place(*line, text=linecache.getline(*line).strip()) if line else None
        location = self[key] = Location(module, phase, place)
        return location

    def as_backward(self, forward: Location) -> Location:
        """`forward` must be one of these records."""
        location = self._backward.get(id(forward))
        if location is None:
            line = forward.place[:2] if forward.place else None
            location = self._backward[id(forward)] = self[forward.module, "backward", line]
        return location


class ForwardCalls:
    """Autograd numbers its nodes in the order in which they are made, so a node's number tells which call made it."""

    def __init__(self) -> None:
        self._numbers: list[int] = []
        self._locations: list[Location | None] = []

    def mark(self, number: int, location: Location | None) -> None:
        """The nodes from this number on are made at this location, or with None at one that is unknown."""
        numbers = self._numbers
        if numbers and numbers[-1] >= number:
            if numbers[-1] == number:
                self._locations[-1] = location
            return
        if len(numbers) >= 2 * _CALLS_REMEMBERED:
            del numbers[:_CALLS_REMEMBERED], self._locations[:_CALLS_REMEMBERED]
        self._locations.append(location)
        numbers.append(number)

    def spans(self, number: int) -> bool:
        """Whether this number lies among those of the calls so far."""
        return bool(self._numbers) and self._numbers[0] <= number < self._numbers[-1]

    def find(self, number: int) -> Location | None:
        index = bisect_right(self._numbers, number)
        return self._locations[index - 1] if index else None
