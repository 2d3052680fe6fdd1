import numpy as np
import pytest
from support.traces import every_hop, hop, random_trace, stats, trace_of

from opshell.core.hop_table import table_of
from opshell.render.hops import name_cell, walk
from opshell.render.lines import text_of
from opshell.tools.trace.folding import HopNode, Tree, find


def outline(*hops, **options):
    return [row.guide + text_of(name_cell(row.node, True)) for row in walk(Tree(table_of(hops), **options).roots, 9)]


def block(number, value=1, phase="forward"):
    where = {"phase": phase, "stats": stats(value)}
    return [hop("mm", module=f"blocks.{number}.mlp", **where), hop("add", module=f"blocks.{number}", **where)]


def test_like_modules_stand_once_and_the_backward_has_a_row():
    forward = [each for number in range(4) for each in block(number)]
    backward = [each for number in (3, 2, 1, 0) for each in block(number, phase="backward")]
    assert outline(*forward, hop("sum"), *backward) == [
        "forward",
        "└ blocks",
        "  └ blocks.{0-3} ×4",
        "    ├ blocks.{0-3}.mlp",
        "    │ └ mm",
        "    └ add",
        "sum",
        "backward",
        "└ blocks",
        "  └ blocks.{3-0} ×4",
        "    ├ blocks.{3-0}.mlp",
        "    │ └ mm",
        "    └ add",
    ]


@pytest.mark.parametrize(("value", "mark"), [(np.nan, "NaN"), (np.inf, "inf")])
def test_a_block_that_differs_in_nan_or_infinity_is_not_folded_away(value, mark):
    rows = outline(*(each for number in range(4) for each in block(number, value if number == 2 else 1)))
    assert [row[4:] for row in rows if row.startswith(("  ├", "  └"))] == [
        "blocks.{0,1} ×2",
        f"blocks.2 {mark}",
        "blocks.3",
    ]


def test_the_hop_that_makes_a_nan_is_not_folded_with_those_that_pass_it_on():
    assert outline(*[hop("sqrt", stats=stats(np.nan))] * 4) == ["sqrt NaN", "sqrt ×3 NaN"]


def test_one_more_infinity_than_a_mask_has_is_not_folded_away():
    masked, overflowed = hop("add", stats=stats(-np.inf, 1)), hop("add", stats=stats(-np.inf, np.inf))
    assert outline(masked, masked, overflowed, masked) == ["add ×2 inf", "add inf", "add inf"]


def test_modules_of_other_names_stay_apart():
    assert outline(*(hop("mm", module=name) for name in "qkv"))[1::2] == ["├ q", "├ k", "└ v"]


def test_autograds_own_calls_do_not_cut_a_module_in_two():
    hops = [hop("mm", module="a.x"), hop("detach"), hop("mm", module="a.y")]
    rows = outline(*(each._replace(phase="backward") for each in hops))
    assert rows == ["backward", "└ a", "  ├ a.x", "  │ └ mm", "  ├ detach", "  └ a.y", "    └ mm"]


@pytest.mark.parametrize("options", [{}, {"most": 3}, {"most": 1000}, {"repeats": False}])
def test_every_hop_stands_in_one_node_of_its_likes(options):
    for seed in range(15):
        trace = random_trace(seed)
        hops, tree = every_hop(trace.hops), Tree(table_of(trace.hops), **options)
        nodes = [row.node for row in walk(tree.roots, 0)]
        assert sum(node.total_ns for node in tree.roots) == sum(each.total_ns for each in trace.hops)
        rows = []
        for node in nodes:
            if isinstance(node, HopNode):
                rows += node.starts
                kinds = {(hops[row].site, hops[row].phase, hops[row].stats[0][3:5]) for row in node.starts}
                assert kinds == {(node.hop.site, node.hop.phase, (node.hop.stats[0].nan, node.hop.stats[0].inf))}
            else:
                assert node.total_ns == sum(child.total_ns for child in node.children)
        assert sorted(rows) == list(range(len(hops)))


def test_a_hop_that_is_set_apart_has_a_row_of_its_own():
    table = table_of(trace_of(*[hop("linear", hop("mm"))] * 9).hops)
    roots = Tree(table, apart=7).roots
    assert [node.repeats for node in roots] == [3, 1, 5]
    assert find(roots, 7).starts == [7]
