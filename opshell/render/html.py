"""A trace as a tree that folds in a notebook. It uses no script, and all text is escaped."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from html import escape

from opshell.core.views import TraceView
from opshell.render import draw, hops
from opshell.render.lines import Line, harmless, joined
from opshell.render.times import duration
from opshell.render.trace import ending
from opshell.tools.trace.folding import HopNode, ModuleNode, Node, fold
from opshell.tools.trace.showing import shown

MOST_ROWS = 5000
_DEEPEST = 64
_STYLE = """<style>
.opshell {font-family: monospace; white-space: pre; line-height: 1.4}
.opshell details > :not(summary) {margin-left: 1.5em}
.opshell summary {cursor: pointer; display: list-item}
.opshell .row {padding-left: 1.1em}
.opshell .op, .opshell .module, .opshell .phase {font-weight: bold}
.opshell .dim, .opshell .guide {opacity: 0.6}
.opshell .key {color: #0097a7} .opshell .user {color: #2e9e44} .opshell .code {color: #ab47bc}
.opshell .mark, .opshell .warning {color: #c77700} .opshell .error {color: #e53935}
</style>"""


def trace_html(view: TraceView) -> str:
    if view.summary or not view.trace.hops:
        body = _rows(draw(view))
    else:
        trace = shown(view)
        nodes = fold(trace.hops)
        body = "".join(_tree(nodes, _levels_that_fit(nodes), is_top=True)) + _rows(ending(view, trace, None))
    return f'{_STYLE}<div class="opshell">{body}</div>'


def _levels_that_fit(nodes: Sequence[Node]) -> int:
    """A browser is slow with many rows, so the deepest levels of a large trace are left out."""
    levels, rows = 1, len(nodes)
    while levels < _DEEPEST:
        nodes = [child for node in nodes for child in node.children]
        rows += len(nodes)
        if not nodes or rows > MOST_ROWS:
            break
        levels += 1
    return levels


def _tree(nodes: Sequence[Node], levels: int, is_top: bool = False) -> Iterator[str]:
    for node in nodes[:MOST_ROWS]:
        values = _rows(hops.values_lines(node)) if isinstance(node, HopNode) else ""
        if not node.has_children:
            yield _rows([_row(node)]) + values
            continue
        is_open = (is_top and isinstance(node, ModuleNode)) or node.has("nan")
        yield f"<details{' open' * is_open}><summary>{_spans(_row(node))}</summary>{values}"
        if levels > 1:
            yield from _tree(node.children, levels - 1)
        else:
            yield _rows([[("the hops below are left out; narrow the trace by op or module, or print it", "dim")]])
        yield "</details>"
    if len(nodes) > MOST_ROWS:
        yield _rows([[(f"and {len(nodes) - MOST_ROWS:,} more rows; print the trace to see them", "dim")]])


def _row(node: Node) -> Line:
    cells = [hops.name_cell(node, False), [(duration(node.total_ns), "time")]]
    if isinstance(node, HopNode):
        hop = node.hop
        cells += [[(hop.site.key, "key")], hops.origin_cell(hop.site, False), hops.arguments_cell(node)]
        cells += [hops.caller_cell(hop.caller)] if hop.caller else []
    return joined([*cells, [(error, "error")] if (error := hops.failure(node)) else []])


def _rows(lines: Iterable[Line]) -> str:
    return "".join(f'<div class="row">{_spans(line)}</div>' for line in lines)


def _spans(line: Line) -> str:
    return "".join(
        f'<span class="{role}">{escape(text)}</span>' if role else escape(text) for text, role in harmless(line)
    )
