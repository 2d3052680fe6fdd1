import json
import random
import sys

import pytest
from support.traces import hop, trace_of

from opshell.core.errors import Place
from opshell.core.records import Source
from opshell.core.views import LastHops, TraceComparison, TraceView
from opshell.render import json_text, plain
from opshell.render.lines import text_width
from opshell.render.times import duration, mask_times
from opshell.tools.trace.chrome import chrome_trace
from opshell.tools.trace.folding import LoopNode, fold

MINE = Source("user", "/somewhere/work.ops", 3, "lambda")


def rows(record, width=None):
    """The drawing without its heading, its last line and its times."""
    return [" ".join(line.replace("<time>", "").split()) for line in mask_times(plain(record, width)).split("\n")[1:-1]]


def layered(name, self_ns=1000, **fields):
    inner = hop(name, source=MINE, self_ns=self_ns)
    return hop(name, inner, key="AutogradCPU", served_from="fallback", **fields)


def chain(depth, names, error=""):
    inner = hop(names[(depth - 1) % len(names)], error=error, raised=bool(error))
    for level in reversed(range(depth - 1)):
        inner = hop(names[level % len(names)], inner, error=error)
    return inner


def test_a_hop_shows_its_op_key_origin_arguments_and_times():
    trace = trace_of(layered("user::f", 3000, caller=Place("/x/work.ops", 7, text="f(x)")))
    assert plain(trace).split("\n") == [
        "  total    self            op         key          kernel             arguments",
        "                           # work.ops:7  f(x)",
        "4.00 µs 1.00 µs ██████████ user::f    AutogradCPU  built-in fallback  f32[2]",
        "3.00 µs 3.00 µs ███████▌   └ user::f  CPU          work.ops:3",
        "2 hops, in all 4.00 µs",
    ]


def test_the_traced_line_is_named_only_beside_other_lines():
    command, other = Place("a.ops", 7, text="trace f(x)"), Place("a.ops", 2, text="return -x")
    assert "a.ops:7" not in plain(TraceView(trace_of(hop("f", caller=command)), call="f(x)"))
    assert "a.ops:7" not in plain(TraceView(trace_of(hop("f", caller=command)), call="f(x)  "))
    both = trace_of(hop("f", caller=command), hop("neg", caller=other))
    assert rows(TraceView(both, call="f(x)"))[::2] == ["# a.ops:7 trace f(x)", "# a.ops:2 return -x"]


@pytest.mark.parametrize("width", [78, 100, 120, None])
def test_columns_stand_under_their_headings(width):
    below = hop("add.Tensor", key="PrivateUse1", source=MINE, arguments=("f32[2,2]@toy",) * 2)
    top = hop("user::dense", below, key="AutogradPrivateUse1", served_from="CompositeImplicitAutograd")
    trace = trace_of(top)
    for record in (trace, TraceComparison(trace, trace)):
        heading, *lines = plain(record, width).split("\n")
        starts = {word: next(line.index(word) for line in lines if word in line) for word in ("built-in", "work.ops")}
        assert set(starts.values()) == {heading.index("kernel")}
    heading, *lines = plain(trace, width).split("\n")
    places = {line.index("f32") for line in lines if "f32" in line and "s " in line[:8]}
    assert places == ({heading.index("arguments")} if "arguments" in heading else set())


def test_an_extensions_kernel_is_not_called_pytorchs():
    sources = [Source("pytorch", "build/aten/src/ATen/RegisterCPU_0.cpp", 18), Source("extension", "kernels.cpp", 18)]
    drawn = rows(trace_of(*(hop("relu", source=source) for source in sources)))
    assert drawn == ["aten::relu CPU PyTorch f32[2]", "aten::relu CPU kernels.cpp:18 f32[2]"]


def test_a_users_kernel_is_named_with_its_function_and_line():
    assert rows(trace_of(hop("relu", source=MINE._replace(label="my_relu")))) == [
        "aten::relu CPU my_relu at work.ops:3 f32[2]"
    ]


def test_the_hops_that_a_signal_ended_are_named():
    root = layered("user::f", caller=Place("a.py", 7, text="f(x)"), module="head", phase="backward")
    assert plain(LastHops("SIGSEGV", [root])).split("\n") == [
        "error: the program was killed by SIGSEGV in these hops, the innermost last",
        "  head, in the backward  a.py:7  f(x)",
        "    user::f(f32[2])  AutogradCPU  built-in",
        "      user::f(f32[2])  CPU  lambda at work.ops:3",
    ]


def test_repeats_fold_and_add_up():
    trace = trace_of(*(hop("add", arguments=(str(number),)) for number in range(500)))
    assert rows(trace) == ["aten::add ×500 CPU built-in 0 (first; they vary)"]
    assert "500 µs  500 µs" in plain(trace)


def test_two_calls_with_other_arguments_stay_apart():
    assert len(rows(trace_of(hop("add", arguments=("1",)), hop("add", arguments=("2",))))) == 2


def test_nested_loops_fold_from_the_start_of_their_bodies():
    step = [*[hop("mm"), hop("relu")] * 6, hop("sum")]
    assert [row.split(" CPU")[0] for row in rows(trace_of(hop("ones"), *step * 10, hop("item")))] == [
        "aten::ones",
        "×10 a loop of 13 calls",
        "├ ×6 a loop of 2 calls",
        "│ ├ aten::mm",
        "│ └ aten::relu",
        "└ aten::sum",
        "aten::item",
    ]


@pytest.mark.parametrize("seed", range(5))
def test_folding_loses_no_hop_and_keeps_the_order(seed):
    choose = random.Random(seed)

    def sequence(level):
        if not level:
            return [choose.choice("abc")]
        return [name for _ in range(choose.randint(1, 3)) for name in sequence(level - 1) * choose.randint(1, 3)]

    def unfolded(nodes):
        turns = [unfolded(node.children) if isinstance(node, LoopNode) else [node.hop.site.op[-1]] for node in nodes]
        return [name for node, turn in zip(nodes, turns, strict=True) for name in turn * node.repeats]

    for _ in range(100):
        names = sequence(3)
        nodes = fold([hop(name) for name in names])
        assert unfolded(nodes) == names
        assert sum(node.total_ns for node in nodes) == 1000 * len(names)


def test_the_hop_that_raised_is_marked():
    inner = hop("mm", error="ValueError: no", raised=True)
    assert rows(trace_of(hop("linear", hop("t"), inner, error="ValueError: no")))[2:] == [
        "└ aten::mm CPU built-in f32[2]",
        "✗ raised ValueError: no",
    ]


def test_a_cycle_is_drawn_once():
    drawn = rows(trace_of(chain(1000, ["ping", "pong"], "RecursionError: deep")))
    assert drawn[2:] == ["└ ↻ cycle: the 2 hops above repeat 499 more times", "✗ raised RecursionError: deep"]


def test_deep_traces_need_no_recursion():
    trace = trace_of(chain(3000, ["f"]))
    assert max(map(len, plain(trace).split("\n"))) < 140
    assert len(json.loads(chrome_trace(trace))["traceEvents"]) == 3001
    assert plain(TraceComparison(trace, trace)).count("aten::f") == 3000
    text = json_text(TraceView(trace, op="f", depth=1200))
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(5000)
    try:
        level, depth = json.loads(text)["hops"], 0
    finally:
        sys.setrecursionlimit(limit)
    while level:
        level, depth = level[0]["children"], depth + 1
    assert depth == 1200


@pytest.mark.parametrize("width", [40, 80, 120])
def test_no_line_is_wider_than_the_terminal(width):
    caller = Place("a.py", 1, text="漢字 + " * 200)
    trace = trace_of(layered("_scaled_dot_product_flash_attention", arguments=("f32[2,3]@xla",) * 30, caller=caller))
    for view in (TraceView(trace), TraceView(trace, summary=True), TraceComparison(trace, trace)):
        assert max(map(text_width, plain(view, width).split("\n")[1:])) <= width


def test_filters_hold_for_text_and_json():
    trace = trace_of(hop("linear", hop("t"), hop("addmm.out", hop("copy_"))), hop("relu"))
    assert [row.split(" CPU")[0] for row in rows(TraceView(trace, op="addmm"))] == ["aten::addmm.out", "└ aten::copy_"]
    found = json.loads(json_text(TraceView(trace, op="aten::lin*", depth=2)))
    assert [child["op"] for child in found["hops"][0]["children"]] == ["aten::t", "aten::addmm.out"]
    assert found["hops"][0]["children"][1]["children"] == []
    assert [total["op"] for total in found["totals"]] == ["aten::linear"]
    assert plain(TraceView(trace, op="conv*")) == "none of the 5 hops matches conv*"


def test_threads_and_notes_are_named():
    drawn = plain(trace_of(hop("add"), hop("add", thread="worker"), notes=("reached the cap",)))
    assert "thread worker" in drawn
    assert drawn.endswith("note: reached the cap")


def test_masked_text_does_not_depend_on_times():
    def everything(first_ns, second_ns):
        trace = trace_of(layered("add", first_ns), hop("mul", self_ns=second_ns))
        views = [TraceView(trace), TraceView(trace, summary=True), TraceComparison(trace_of(layered("add")), trace)]
        return mask_times("\n".join([*map(plain, views), *map(json_text, views)]))

    assert everything(5, 7_000_000_000) == everything(999_600, 0)


def test_masked_text_still_shows_depth():
    assert mask_times(plain(trace_of(chain(3, "abc")))).split("\n")[3].startswith(" <time> <time>   └ aten::c")


def test_chrome_slices_nest():
    trace = trace_of(hop("linear", hop("t"), hop("mm")), hop("relu"))
    linear, t, mm, relu = [event for event in json.loads(chrome_trace(trace))["traceEvents"] if event["ph"] == "X"]
    ends = {event["name"]: event["ts"] + event["dur"] for event in (linear, t, mm)}
    assert linear["ts"] <= t["ts"] < ends["aten::t CPU"] <= mm["ts"] < ends["aten::mm CPU"] <= ends["aten::linear CPU"]
    assert ends["aten::linear CPU"] <= relu["ts"]


def test_a_comparison_marks_what_changed():
    before = trace_of(hop("relu", hop("_to_copy"), key="XLA", served_from="fallback"), hop("sum"))
    after = trace_of(hop("relu", key="XLA", source=MINE), hop("sum"), hop("mul"))
    assert rows(TraceComparison(before, after)) == [
        "~ aten::relu XLA work.ops:3",
        "was built-in fallback",
        "· - aten::_to_copy CPU built-in",
        "aten::sum CPU built-in",
        "· + aten::mul CPU built-in",
    ]
    assert "2.00 µs 1.00 µs -1.00 µs" in plain(TraceComparison(before, after))


@pytest.mark.parametrize(
    ("ns", "text"), [(0, "0 ns"), (999.6, "1.00 µs"), (9996, "10.0 µs"), (999_400, "999 µs"), (4e12, "4000 s")]
)
def test_durations_keep_three_digits(ns, text):
    assert duration(ns) == text
