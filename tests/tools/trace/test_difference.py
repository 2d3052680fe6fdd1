import json

import pytest
from support.traces import hop, stats, trace_of

from opshell.core.records import Source
from opshell.core.views import TraceComparison
from opshell.render import json_text, plain


def run(text):
    """`mm=2` is a call of mm whose result is 2."""
    calls = [word.split("=") for word in text.split()]
    return trace_of(*(hop(op, stats=stats(float(value)) if value else (None,)) for op, value in calls))


@pytest.mark.parametrize(
    ("before", "after", "op"),
    [
        ("mm=1 relu=2 sum=3", "mm=1 relu=2 sum=3", None),
        ("mm=1 relu=2 sum=3", "mm=1 relu=7 sum=8", "relu"),
        ("mm=1 relu=2 sum=3", "mm=1 gelu=7 sum=8", "gelu"),
        ("mm=1 relu=2 sum=3", "mm=1 mul=6 relu=7 sum=8", "mul"),
        ("mm=1 relu=2 sum=3", "mm=1 t=9 detach=1 relu=2 sum=8", "sum"),
        ("mm=1 relu=2 sum=3", "mm=1 _to_copy=1 relu=2 sum=3", None),
        ("addmm=2 relu=2 sum=3", "mm=1 add=2 relu=2 sum=3", None),
        ("mm=1 relu=2 sum=3", "mm=1 relu=2", "sum"),
        ("empty= mm=1", "empty= mm=1", None),
    ],
)
def test_the_first_difference(before, after, op):
    found = json.loads(json_text(TraceComparison(run(before), run(after))))["first_difference"]
    assert found == (op and {"op": f"aten::{op}", "module": None, "phase": "forward"})


def test_without_values_on_one_side_nothing_is_claimed():
    comparison = TraceComparison(run("mm=1"), trace_of(hop("mm")))
    assert "first_difference" not in json.loads(json_text(comparison))
    assert plain(comparison).endswith("values are not compared: after was recorded without --values")


def test_values_that_could_not_be_read_are_not_called_the_same():
    assert plain(TraceComparison(run("mm="), run("mm="))).endswith("no values could be compared")


def test_calls_that_return_no_values_are_counted():
    trace = run("mm=1 _foreach_add_=")
    assert plain(TraceComparison(trace, trace)).endswith("in 1 call; 1 other call returned no values to compare")


@pytest.mark.parametrize(("op", "is_named"), [("_ctc_loss", False), ("sort", True)])
def test_a_workspace_is_no_difference(op, is_named):
    before, after = (trace_of(hop(op, stats=stats(1.0) + stats(second))) for second in (2.0, 3.0))
    assert bool(json.loads(json_text(TraceComparison(before, after)))["first_difference"]) == is_named


def test_pytorchs_own_kernel_is_the_same_in_another_version():
    def change(origin):
        before, after = (trace_of(hop("mm", source=Source(origin, "RegisterCPU.cpp", line))) for line in (10, 20))
        return json.loads(json_text(TraceComparison(before, after)))["hops"][0]["change"]

    assert (change("pytorch"), change("user")) == ("same", "changed")
