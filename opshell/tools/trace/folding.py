"""A trace as a short tree: like hops and repeated sequences of hops stand once, and so does a cycle.

Two hops are alike when they took the same kernels all the way down, whatever their arguments and times. Nothing here
recurses over hops, and a node's children are worked out only when they are asked for.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

from opshell.core.garbage import no_collections
from opshell.core.records import Hop, Site

_PERIODS_TRIED = 4  # a loop's body is looked for between a hop and each of its next few likes
_FEWEST_IN_A_LOOP = 6  # folding a shorter repeated sequence would hide more than it saves
_FEWEST_TURNS = 3  # of a cycle


class Node:
    """A row of the folded tree. `hops` are all the hops that it stands for."""

    def __init__(self, hops: Sequence[Hop], parent: Node | None, repeats: int = 1) -> None:
        self.hops = hops
        self.parent = parent
        self.repeats = repeats
        self.total_ns = hops[0].total_ns if len(hops) == 1 else sum([hop.total_ns for hop in hops])

    @cached_property
    def children(self) -> Sequence[Node]:
        return ()


class HopNode(Node):
    """One hop, or several that are alike."""

    def __init__(self, hops: Sequence[Hop], parent: Node | None, repeats: int, shape: int, shapes: _Shapes) -> None:
        super().__init__(hops, parent, repeats)
        self.hop = hops[0]
        self._shape = shape
        self._shapes = shapes

    @property
    def self_ns(self) -> int:
        return sum([hop.self_ns for hop in self.hops])

    @property
    def arguments_vary(self) -> bool:
        return any(hop.arguments != self.hop.arguments for hop in self.hops)

    @cached_property
    def children(self) -> Sequence[Node]:
        if not self.hop.children:
            return ()
        nodes = _fold([hop.children for hop in self.hops], self._shapes.children[self._shape], self, self._shapes)
        if self.hop.error and isinstance(last := nodes[-1], HopNode):
            nodes[-1] = last.as_cycle() or last
        return nodes

    def as_cycle(self) -> CycleNode | None:
        """The rest of a runaway recursion, if this hop starts its second turn."""
        if not self.hop.error:
            return None
        turn = _turn_ending_above(self)
        if not turn:
            return None
        hop, shape, skipped = self.hop, self._shape, 1
        while _passes_error_up(hop) and _kernel(hop.children[-1].site) in turn:
            hop, shape, skipped = hop.children[-1], self._shapes.children[shape][-1], skipped + 1
        if skipped < (_FEWEST_TURNS - 1) * len(turn):
            return None
        cycle = CycleNode(self, len(turn), skipped, hop)
        if _passes_error_up(hop):
            cycle.children = [HopNode([hop.children[-1]], cycle, 1, self._shapes.children[shape][-1], self._shapes)]
        return cycle


class LoopNode(Node):
    """A sequence of hops that came `repeats` times in a row. Its children are the sequence."""

    length = 0


class CycleNode(Node):
    """The further turns of a cycle of `length` hops. Its child, if any, is the hop that left the cycle and raised."""

    def __init__(self, start: HopNode, length: int, skipped: int, last: Hop) -> None:
        super().__init__(start.hops, start.parent, skipped // length)
        self.length = length
        self.last = last


def fold(hops: Sequence[Hop], *, repeats: bool = True) -> Sequence[Node]:
    """Without `repeats`, only cycles are folded."""
    with no_collections():
        shapes = _Shapes(hops, repeats)
        return _fold([hops], shapes.roots, None, shapes)


class _Shapes:
    """Numbers every hop so that like hops get the same number, from the deepest level up."""

    def __init__(self, roots: Sequence[Hop], folds_repeats: bool) -> None:
        self.folds_repeats = folds_repeats
        levels = [roots]
        while levels[-1]:
            levels.append([child for hop in levels[-1] for child in hop.children])
        self.children: list[tuple[int, ...]] = []
        numbers: dict[object, int] = {}
        kernels: dict[object, int] = {}
        kernel_of_site: dict[int, int] = {}
        below: tuple[int, ...] = ()
        for level in reversed(levels):
            here, taken = [], 0
            for site, _, _, _, _, hops, error, _, caller, thread, *_ in level:
                kernel = kernel_of_site.get(id(site))
                if kernel is None:
                    kernel = kernel_of_site[id(site)] = kernels.setdefault(_kernel(site), len(kernels))
                children = below[taken : taken + len(hops)]
                taken += len(hops)
                number = numbers.setdefault((kernel, children, error, caller, thread), len(numbers))
                if number == len(self.children):
                    self.children.append(children)
                here.append(number)
            below = tuple(here)
        self.roots = below


def _kernel(site: Site) -> tuple[object, ...]:
    return site.op, site.key, site.served_from, site.inferred, site.source


class _Run(NamedTuple):
    start: int
    period: int = 1
    repeats: int = 1

    @property
    def end(self) -> int:
        return self.start + self.period * self.repeats


def _fold(rows: Sequence[Sequence[Hop]], numbers: Sequence[int], parent: Node | None, shapes: _Shapes) -> list[Node]:
    """Fold lists of sibling hops, all of which have the same shapes, into one list of nodes."""
    nodes: list[Node] = []
    for run in _runs(numbers) if shapes.folds_repeats else map(_Run, range(len(numbers))):
        start, period, repeats = run
        if repeats == 1:
            nodes.append(HopNode([row[start] for row in rows], parent, 1, numbers[start], shapes))
        elif period > 1:
            loop = LoopNode([hop for row in rows for hop in row[start : run.end]], parent, repeats)
            turns = [row[first : first + period] for row in rows for first in range(start, run.end, period)]
            loop.length = period
            loop.children = _fold(turns, numbers[start : start + period], loop, shapes)
            nodes.append(loop)
        elif repeats == 2 and rows[0][start].arguments != rows[0][start + 1].arguments:
            nodes += [HopNode([row[at] for row in rows], parent, 1, numbers[at], shapes) for at in (start, start + 1)]
        else:
            hops = [hop for row in rows for hop in row[start : start + repeats]]
            nodes.append(HopNode(hops, parent, repeats, numbers[start], shapes))
    return nodes


def _runs(numbers: Sequence[int]) -> list[_Run]:
    """Cut a sequence into runs, from the left. A loop that is noticed in its middle takes back earlier runs."""
    if len(numbers) == 1:
        return [_Run(0)]
    following = _next_likes(numbers)
    matched_until: dict[int, int] = {}  # by period, so that no stretch is compared twice
    runs: list[_Run] = []
    position = 0
    while position < len(numbers):
        best, best_length = None, 0
        for period in _periods(numbers, following, position):
            if matched_until.get(period, 0) > position or (best and period % best[1] == 0 and period < best_length):
                continue
            first, last = _matching_stretch(numbers, position, period)
            matched_until[period] = last
            length = last + period - first
            if length >= 2 * period and length > best_length and (period == 1 or length >= _FEWEST_IN_A_LOOP):
                best, best_length = (first, period), length
        runs.append(_claim(runs, *best, best_length, position) if best else _Run(position))
        position = runs[-1].end
    return runs


def _next_likes(numbers: Sequence[int]) -> list[int]:
    following = [0] * len(numbers)
    last_seen: dict[int, int] = {}
    for position, number in enumerate(numbers):
        if number in last_seen:
            following[last_seen[number]] = position
        last_seen[number] = position
    return following


def _periods(numbers: Sequence[int], following: list[int], position: int) -> list[int]:
    """The distances to the next few likes. A loop's body has several hops, so a neighbour must have its like too."""
    periods = []
    like, last = position, len(numbers) - 1
    for _ in range(_PERIODS_TRIED):
        if not (like := following[like]):
            break
        if (
            like == position + 1
            or (like < last and numbers[position + 1] == numbers[like + 1])
            or (position and numbers[position - 1] == numbers[like - 1])
        ):
            periods.append(like - position)
    return periods


def _matching_stretch(numbers: Sequence[int], position: int, period: int) -> tuple[int, int]:
    """The stretch around a position in which every number equals the one a period later."""
    first, last, limit = position, position + 1, len(numbers) - period
    while last < limit and numbers[last] == numbers[last + period]:
        last += 1
    while first > 0 and numbers[first - 1] == numbers[first - 1 + period]:
        first -= 1
    return first, last


def _claim(runs: list[_Run], first: int, period: int, length: int, position: int) -> _Run:
    """The run for a periodic stretch, in place of the earlier runs that lie inside it."""
    kept = len(runs)
    while kept and runs[kept - 1].start >= first:
        kept -= 1
    start = runs[kept].start if kept < len(runs) else position
    run = _Run(start, period, (first + length - start) // period)
    if run.repeats < 2 or run.end <= position:
        return _Run(position)
    del runs[kept:]
    return run


def _passes_error_up(hop: Hop) -> bool:
    return bool(hop.children) and bool(hop.children[-1].error) and not hop.raised


def _turn_ending_above(node: HopNode) -> list[tuple[object, ...]]:
    """The kernels from a hop's parent up to its nearest ancestor with the same kernel; none if it has no such one."""
    turn = []
    above = node.parent
    while isinstance(above, HopNode):
        turn.append(_kernel(above.hop.site))
        if turn[-1] == _kernel(node.hop.site):
            return turn
        above = above.parent
    return []
