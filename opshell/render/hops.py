"""The words for one row of a folded trace, and the tree's guide lines."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from opshell.core.errors import Place
from opshell.core.records import Hop, Site, Stats
from opshell.core.wording import count
from opshell.render.lines import Line, clip, joined, width_of
from opshell.render.sources import brief_origin, short_place
from opshell.render.times import TIME_WIDTH, time_bar, time_cell
from opshell.tools.trace.folding import CallsNode, CycleNode, HopNode, LoopNode, ModuleNode, Node, PartNode

WIDEST_NAME = 56
_WIDEST_LIST = 48
_UNNAMED = ("lambda", "block")  # the labels of kernels that have only a place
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


def op_label(op: str, short: bool) -> str:
    return op.removeprefix("aten::") if short else op


def name_cell(node: Node, short: bool) -> Line:
    mark = nonfinite_mark(node.has("nan"), node.has("inf"))
    if isinstance(node, LoopNode):
        steps = count(node.items.size, "step" if any(map(node.items.groups.get, node.items.bounds[:-1])) else "call")
        return [(f"×{node.repeats:,}", "mark"), (f" a loop of {steps}", "dim"), *mark]
    if isinstance(node, PartNode):
        return [(f"calls {node.first + 1:,} to {node.first + node.items.size:,}", "dim"), *mark]
    if isinstance(node, CycleNode):
        above = "the hop above repeats" if node.turn == 1 else f"the {node.turn} hops above repeat"
        return [("↻ cycle", "warning"), (f": {above} {count(node.repeats, 'more time')}", "")]
    if isinstance(node, CallsNode):
        ops = clip([(", ".join(op_label(op, True) for op in node.ops), "dim")], _WIDEST_LIST)
        name = [(f"{node.items.size:,} calls: ", ""), *ops]
    elif isinstance(node, ModuleNode):
        name = [(node.name, "module") if node.name else (node.phase, "phase")]
    else:
        assert isinstance(node, HopNode)
        name = [(op_label(node.hop.site.op, short), "error" if failure(node) else "" if _redispatcher(node) else "op")]
    repeats = [(f" ×{node.repeats:,}", "mark")] if node.repeats > 1 else []
    return name + repeats + mark


def nonfinite_mark(has_nan: bool, has_inf: bool) -> Line:
    return [(" NaN", "error")] if has_nan else [(" inf", "warning")] if has_inf else []


def origin_cell(site: Site, short: bool) -> Line:
    source = site.source
    origin = brief_origin(site.key, site.served_from, source, short=short)
    is_named = source and source.label not in _UNNAMED and source.label.replace(".", "_").isidentifier()
    if source and is_named and source.file and (source.is_authored or source.origin == "extension"):
        origin = [(source.label, origin[0][1]), (" at ", "dim"), *origin]
    return [*origin, (" inferred", "mark")] if site.inferred else origin


def arguments_cell(node: HopNode, room: int | None = None) -> Line:
    """The arguments and the results, unless the hop only passes those of its parent on."""
    hop, above = node.hop, _redispatcher(node)
    if above and (above.arguments, above.results) == (hop.arguments, hop.results):
        return []
    line = call_cell(hop, room)
    return [*line, (" (first; they vary)", "dim")] if line and node.arguments_vary else line


def call_cell(hop: Hop, room: int | None = None) -> Line:
    """`f32[2], 1 → f32[2]`. Where there is no room for both, the arguments give way first."""
    arguments = [(", ".join(hop.arguments), "argument")] if hop.arguments else []
    results = [("→ ", "dim"), (", ".join(hop.results), "result")] if hop.results else []
    if room is not None and results:
        arguments = clip(arguments, max(room - width_of(results) - 1, room // 5))
    return joined([arguments, results], (" ", ""))


def values_lines(node: HopNode) -> list[Line]:
    """A line for each result with values, unless the hop around this one has shown the same."""
    hop = node.hop
    if isinstance(node.parent, HopNode) and node.parent.hop.stats == hop.stats:
        return []
    first = [(f" (the first of {len(node.starts):,})", "dim")] if len(node.starts) > 1 else []
    label = "result {}: " if len(hop.stats) > 1 else ""
    return [[(label.format(at), "dim"), *stats_cell(stats), *first] for at, stats in enumerate(hop.stats) if stats]


def stats_cell(stats: Stats) -> Line:
    numbers = zip(("min", "max", "mean"), stats, strict=False)
    parts = [[(f"{name} ", "dim"), (f"{value:.4g}", "number")] for name, value in numbers if value is not None]
    parts += [[(f"{stats.nan:,} NaN", "error")]] if stats.nan else []
    parts += [[(f"{stats.inf:,} inf", "warning")]] if stats.inf else []
    return joined([*parts, [(f"hash {stats.hash}", "dim")]])


def _redispatcher(node: HopNode) -> Hop | None:
    above = node.parent
    return above.hop if isinstance(above, HopNode) and above.hop.site.op == node.hop.site.op else None


def failure(node: Node) -> str:
    """The error, on the row where it began, or on the deepest row that is shown of its way."""
    if isinstance(node, CycleNode):
        return "" if node.children else node.error
    if isinstance(node, HopNode) and node.hop.error and (node.hop.raised or not node.has_children):
        return node.hop.error
    return ""


def caller_cell(caller: Place) -> Line:
    return [(short_place(caller.file, caller.line), "dim"), ("  ", ""), (caller.text, "code")]


def where_cell(module: str | None, phase: str) -> Line:
    """`blocks.2.mlp, in the backward`, or nothing for a forward call outside all modules."""
    name = [] if module is None else [(module, "module") if module else ("the outermost module", "")]
    if module and module[0].isdecimal():
        name.insert(0, ("module ", ""))
    return joined([name, [("the backward", "phase")] if phase == "backward" else []], (", in ", ""))


def call_line(op: str, module: str | None, phase: str) -> Line:
    return joined([[(op, "op")], where_cell(module, phase)], (" in ", ""))
