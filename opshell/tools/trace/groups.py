"""Where an outermost hop stands in the tree of phases and modules."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import takewhile
from typing import TYPE_CHECKING

from opshell.core.hop_table import HopTable, numbered
from opshell.core.records import Location

if TYPE_CHECKING:
    from opshell.core.hop_table import Column

# The phase, and then the parts of the module's path: ("backward", "blocks", "2"). It is empty for a forward call
# outside all modules.
Path = tuple[str, ...]


def path_of(location: Location) -> Path:
    if location.module is None and location.phase == "forward":
        return ()
    return (location.phase, *(location.module.split(".") if location.module else ()))


class Stretches:
    """The outermost hops, cut wherever their path changes. Stretch `i` has the roots `first[i]` to `first[i + 1]`."""

    def __init__(self, table: HopTable) -> None:
        import numpy as np

        locations = table.location[table.roots]
        numbers, paths = numbered(map(path_of, table.locations), locations)
        starts = np.flatnonzero(np.diff(numbers, prepend=-1))
        self.first: list[int] = [*starts.tolist(), len(numbers)]
        self.paths: list[Path] = [paths[number] for number in numbers[starts].tolist()]
        self._lengths = np.diff(self.first)
        # Autograd's own calls, such as those that store a gradient, have no module. Between two calls of one module
        # they stay in its group, which they would otherwise cut into pieces.
        for index, location in enumerate(locations[starts[1:-1]].tolist(), 1):
            if self.paths[index] == ("backward",) and table.locations[location].module is None:
                self.paths[index] = shared(self.paths[index - 1], self.paths[index + 1]) or ("backward",)
                if self.paths[index][0] != "backward":
                    self.paths[index] = ("backward",)

    def numbers(self, keys: Iterable[object]) -> Column:
        """For each outermost hop, a number for its stretch's key."""
        import numpy as np

        return numbered(keys, np.arange(len(self.paths)).repeat(self._lengths))[0]


def shared(first: Path, second: Path) -> Path:
    """The longest path that both lie in."""
    return tuple(part for part, _ in takewhile(lambda pair: pair[0] == pair[1], zip(first, second, strict=False)))


def pattern(path: Path) -> Path:
    """What the like members of a list of modules have in common."""
    return tuple("*" if part.isdecimal() else part for part in path)


def merged_name(paths: Sequence[Path]) -> str:
    """One name for modules of one pattern: `blocks.{0-3}.mlp`."""
    return ".".join(_merged_part(list(dict.fromkeys(parts))) for parts in list(zip(*paths, strict=False))[1:])


def _merged_part(parts: list[str]) -> str:
    if len(parts) == 1:
        return parts[0]
    if len(parts) > 2 and all(part.isdecimal() for part in parts):
        first, last = int(parts[0]), int(parts[-1])
        step = 1 if first < last else -1
        if [int(part) for part in parts] == list(range(first, first + step * len(parts), step)):
            return f"{{{first}-{last}}}"
    return "{" + ",".join(parts if len(parts) <= 4 else [*parts[:2], "…", parts[-1]]) + "}"
