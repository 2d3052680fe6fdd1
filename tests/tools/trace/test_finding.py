"""The functions that work on columns, against plain recursion over records."""

from collections import Counter

import numpy as np
import pytest
from support.traces import every_hop, hop, random_trace, stats, trace_of

from opshell.core.hop_table import table_of
from opshell.core.views import Selection
from opshell.tools.trace.filters import module_matcher, select
from opshell.tools.trace.routes import routes_of
from opshell.tools.trace.search import first_with, next_fallback, search
from opshell.tools.trace.totals import by_module, totals_of

TRACES = [random_trace(seed) for seed in range(8)]


def outermost(hops, wanted):
    return [found for each in hops for found in ([each] if wanted(each) else outermost(each.children, wanted))]


def shape(hops, levels):
    return [(each.site.op, each.self_ns, each.stats, shape(each.children, levels - 1)) for each in hops if levels]


@pytest.mark.parametrize(
    "selection", [Selection("g"), Selection(module="a.0"), Selection(depth=2), Selection("f", "a", 1)]
)
def test_filters_keep_matching_hops_with_what_they_call(selection):
    def wanted(each):
        is_inside = not selection.module or f"{each.module}.".startswith(f"{selection.module}.")
        return each.site.op.endswith(selection.op) and is_inside

    for trace in TRACES:
        selected = select(table_of(trace.hops), selection)
        assert shape(selected.hops, 9) == shape(outermost(trace.hops, wanted), selection.depth or 9)


def test_a_module_glob_takes_whole_parts_of_a_path():
    paths = [None, "", "blocks.1", "blocks.1.mlp", "blocks.10", "blocks.10.mlp.fc"]
    assert list(filter(module_matcher("blocks.1"), paths)) == ["blocks.1", "blocks.1.mlp"]
    assert list(filter(module_matcher("*.mlp"), paths)) == ["blocks.1.mlp", "blocks.10.mlp.fc"]


@pytest.mark.parametrize(
    ("query", "wanted"),
    [
        ("::G", lambda each: each.site.op == "aten::g"),
        ("op:f backward", lambda each: (each.site.op, each.phase) == ("aten::f", "backward")),
        ("module:b !op:h", lambda each: each.module == "b" and each.site.op != "aten::h"),
        ("a.*.x", lambda each: each.module in ("a.0.x", "a.1.x")),
        ("is:nan key:cpu", lambda each: each.stats[0].nan),
        ("f32[2", lambda each: True),
        ("f32[3", lambda each: False),
    ],
)
def test_a_search_gives_the_outermost_hops_that_match_every_word(query, wanted):
    for trace in TRACES:
        table = table_of(trace.hops)
        assert list(map(table.hop, search(table, query).tolist())) == [
            table_of([each]).hop(0) for each in outermost(trace.hops, wanted)
        ]


def test_totals_from_columns_are_those_of_the_hops():
    for trace in TRACES:
        assert sorted(totals_of(table_of(trace.hops))) == sorted(trace.totals)


def test_a_modules_total_has_the_modules_inside_it():
    trace = trace_of(hop("f", module="a.x", self_ns=5), hop("f", hop("g", module="a"), module="a"), hop("h", self_ns=1))
    totals = by_module(totals_of(table_of(trace.hops), by_module=True))
    assert sorted(totals, key=str) == [("", 3, 2005, 0), ("a", 3, 2005, 2000), ("a.x", 1, 5, 5), (None, 1, 1, 1)]


def test_routes_add_up_the_hops_that_were_reached_alike():
    def of_hops(hops, way=()):
        return sum(
            (Counter({(*way, h.site.op): h.total_ns}) + of_hops(h.children, (*way, h.site.op)) for h in hops), Counter()
        )

    def of_routes(routes, way=()):
        for route in routes.values():
            yield (*way, route.site.op), route.total_ns
            yield from of_routes(route.children, (*way, route.site.op))

    for trace in TRACES:
        table = table_of(trace.hops)
        assert dict(of_routes(routes_of(table))) == of_hops(trace.hops)
        top = routes_of(table, by_module=True).values()
        assert sum(route.total_ns for route in top) == sum(each.self_ns for each in every_hop(trace.hops))
        assert max(table.total_ns[route.slowest] for route in top) == max(each.total_ns for each in trace.hops)


def test_the_first_nan_is_the_first_to_be_returned():
    bad = stats(np.nan)
    trace = trace_of(
        hop("ok"), hop("outer", hop("log", hop("inner", stats=bad), stats=bad), hop("mul", stats=bad), stats=bad)
    )
    assert first_with(table_of(trace.hops), "nan") == 3


def test_the_next_fallback_is_a_backends():
    layer = hop("f", hop("f", key="XLA", served_from="fallback"), key="AutogradXLA", served_from="fallback")
    table = table_of([layer, hop("g"), layer])
    assert [next_fallback(table, row) for row in (-1, 1, 4)] == [1, 4, 1]
