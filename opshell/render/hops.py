"""The words for one row of a folded trace, and the tree's guide lines."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from opshell.core.errors import Place
from opshell.core.records import Site
from opshell.render.lines import Line, count
from opshell.render.sources import brief_origin, short_place
from opshell.render.times import TIME_WIDTH, time_bar, time_cell
from opshell.tools.trace.folding import CycleNode, HopNode, LoopNode, Node

WIDEST_NAME = 56
LEAST_FOR_ORIGIN = len("built-in")


class Row(NamedTuple):
    node: Node
    guide: str  # the lines to the left of the node
    guide_below: str  # and to the left of further text under it


def walk(nodes: Sequence[Node], deepest: int, is_open: Callable[[Node], bool] = lambda node: True) -> Iterator[Row]:
    """Nodes in drawing order. Past `deepest` levels, a row says its depth and is indented no further."""
    pending = [(iter(nodes), nodes[-1], "")] if nodes else []
    while pending:
        siblings, last, stem = pending[-1]
        depth = len(pending) - 1
        for node in siblings:
            children = node.children if is_open(node) else ()
            if depth > deepest:
                guide, below = f"{stem}┊{depth} ", stem
            elif depth:
                guide, below = (stem + "└ ", stem + "  ") if node is last else (stem + "├ ", stem + "│ ")
            else:
                guide = below = ""
            yield Row(node, guide, below + ("│ " if children else "  "))
            if children:
                pending.append((iter(children), children[-1], below))
                break
        else:
            pending.pop()


def times_cell(node: Node, longest_ns: int, bar_cells: int) -> Line:
    own = time_cell(node.self_ns, "dim") if isinstance(node, HopNode) else (" " * TIME_WIDTH, "")
    return [time_cell(node.total_ns), (" ", ""), own, (" ", ""), time_bar(node.total_ns, longest_ns, bar_cells)]


def times_heading(bar_cells: int) -> Line:
    return [(f"{'total':>{TIME_WIDTH}} {'self':>{TIME_WIDTH}} {'':{bar_cells}}", "dim")]


def op_name(op: str, short: bool) -> str:
    return op.removeprefix("aten::") if short else op


def name_cell(node: Node, short: bool) -> Line:
    if isinstance(node, LoopNode):
        return [(f"×{node.repeats:,}", "mark"), (f" a loop of {node.length:,} calls", "dim")]
    if isinstance(node, CycleNode):
        above = "the hop above repeats" if node.length == 1 else f"the {node.length} hops above repeat"
        return [("↻ cycle", "warning"), (f": {above} {count(node.repeats, 'more time')}", "")]
    assert isinstance(node, HopNode)
    role = "error" if failure(node) else "" if _is_redispatch(node) else "op"
    name = [(op_name(node.hop.site.op, short), role)]
    return [*name, (f" ×{node.repeats:,}", "mark")] if node.repeats > 1 else name


def origin_cell(site: Site, short: bool) -> Line:
    origin = brief_origin(site.key, site.served_from, site.source, short=short)
    return [*origin, (" inferred", "mark")] if site.inferred else origin


def arguments_cell(node: HopNode) -> Line:
    """Nothing when a hop only passes on the arguments of its parent."""
    above = node.parent
    if isinstance(above, HopNode) and _is_redispatch(node) and above.hop.arguments == node.hop.arguments:
        return []
    if not node.hop.arguments:
        return []
    return [(", ".join(node.hop.arguments), "argument"), *([(" (first; they vary)", "dim")] * node.arguments_vary)]


def _is_redispatch(node: HopNode) -> bool:
    return isinstance(node.parent, HopNode) and node.parent.hop.site.op == node.hop.site.op


def failure(node: Node) -> str:
    """The error, on the row where it began, or on the deepest row that is shown of its way."""
    if isinstance(node, CycleNode):
        return "" if node.children else node.last.error
    if isinstance(node, HopNode) and node.hop.error and (node.hop.raised or not node.hop.children):
        return node.hop.error
    return ""


def caller_cell(caller: Place) -> Line:
    return [(short_place(caller.file, caller.line), "dim"), ("  ", ""), (caller.text, "code")]
