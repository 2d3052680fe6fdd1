import json
from pathlib import Path

import pytest
from support.shell import as_json, failure, start

from opshell.render import plain
from opshell.shell.commands.help import topics
from opshell.shell.commands.invocation import expected_at

DOCS = Path(__file__).parents[3] / "docs"
F = """
define f(Tensor x) -> Tensor
impl f CPU lambda x: x * 2
impl f Autograd:
    return redispatch(x)
x = ones(2)
"""


def hops(hop):
    return [(hop["op"], hop["key"]), *(found for child in hop["children"] for found in hops(child))]


def test_find():
    session = start("define my_relu(Tensor x) -> Tensor")
    assert [found.op for found in session.run("find RELU").ops[:2]] == ["user::my_relu", "aten::relu"]
    assert [found.op for found in session.run("find conv_tb?").ops] == ["aten::conv_tbc", "aten::conv_tbc.out"]
    assert [found.op for found in session.run("find").ops] == ["user::my_relu"]
    assert len(session.run("find aten::*").ops) > 3000


def test_show_says_what_pytorch_registers():
    session = start()
    [sheet] = session.run("show add.Tensor").sheets
    assert {"SparseCUDA", "Autograd"} <= set(sheet.pytorch_keys)
    assert sheet.group == ("aten::add_.Tensor", "aten::add.out")
    assert len(session.run("show add").sheets) == 4


def test_keys():
    session = start()
    keys = as_json(session, "keys ones(1, device='xla')")
    assert keys["keys"] == ["AutocastXLA", "AutogradXLA", "ADInplaceOrView", "XLA"]
    assert keys["excluded"] == ["AutocastXLA"]
    assert "AutogradOther" in as_json(session, "keys autograd")["keys"]
    assert "AutogradXLA" not in as_json(session, "keys")["keys"]
    assert "AutogradXLA" in as_json(session, "keys --all")["keys"]


def test_table_spells_an_alias_out():
    entries = as_json(start(F), "table f Autograd")["entries"]
    assert {entry["from"] for entry in entries.values()} == {"Autograd"} and "AutogradXLA" in entries


def test_why_explains_the_last_call_of_the_code_itself():
    answer = as_json(start(F), "why:\n    y = x + x\n    f(y)")
    assert (answer["op"], answer["key"], answer["from"]) == ("user::f", "AutogradCPU", "Autograd")


def test_why_succeeds_when_no_kernel_is_found():
    explanation = start(F).run("why f(ones(1, device='xla'))")
    assert (explanation.key, explanation.served_from, explanation.fix) == ("XLA", None, "impl f XLA CALLABLE")


def test_why_needs_a_call():
    assert "calls no op" in failure(start(), "why 1 + 1").message


def test_trace_and_its_flags(tmp_path):
    session = start(F)
    assert hops(as_json(session, "trace f(x)")["hops"][0]) == [("user::f", "AutogradCPU"), ("user::f", "CPU")]
    assert session.run("_.tolist()") == [2.0, 2.0]
    assert hops(as_json(session, "trace --depth=1 f(x)")["hops"][0]) == [("user::f", "AutogradCPU")]
    assert [hop["op"] for hop in as_json(session, "trace --op 'user::*' f(x + x)")["hops"]] == ["user::f"]
    summary = session.run("trace --summary:\n    for i in range(5):\n        y = f(x)")
    assert [total.calls for total in summary.trace.totals] == [5, 5] and session.namespace["i"] == 4
    session.run(f"trace --chrome {tmp_path}/t.json f(x)")
    assert sum(event["ph"] == "X" for event in json.loads((tmp_path / "t.json").read_text())["traceEvents"]) == 2


def test_a_trace_that_raises_is_shown_and_fails():
    session = start(F + "impl f CPU lambda x: 1 / 0")
    assert failure(session, "trace f(x)").kind == "ZeroDivisionError"
    [outer] = session.output.records[-1].trace.hops
    assert not outer.raised and outer.children[0].raised


def test_compare():
    session = start(F + "trace f(x)")
    assert "two traces" in failure(session, "compare").message
    session.run("impl f Autograd fallthrough\ntrace f(x)\ntrace f(f(x))")
    assert [trace.count for trace in session.run("compare")[:2]] == [1, 2]
    assert session.run("compare 1 2").names == ("trace 1", "trace 2")
    assert "no trace 9" in failure(session, "compare 9").message


def test_bench_splits_a_call_and_prints_its_output_once(capsys):
    session = start(F + "impl f CPU:\n    print('ran')\n    return x")
    [timing] = session.run("bench f(x)").timings
    assert timing.hops == 2 and timing.batches >= 3
    assert timing.dispatch_ns + timing.kernel_ns == pytest.approx(timing.median_ns)
    assert capsys.readouterr().out == "ran\n"


def test_every_topic_has_help():
    session = start()
    for topic in topics():
        assert topic.lower().rstrip("s") in plain(session.run(f"help {topic}")).lower()
    assert "unknown-op" in topics()
    assert "trace" in failure(session, "help trcae").hint


@pytest.mark.parametrize(
    ("text", "kind", "prefix"),
    [
        ("impl ad", "op", "ad"),
        ("impl --tensors add ", "keys", ""),
        ("impl add CPU,XL", "keys", "XL"),
        ("impl add CPU, XLA lambda x: np.", "python", "lambda x: np."),
        ("trace --", "flag", "--"),
        ("trace --chrome ou", "path", "ou"),
        ("trace --op a* ", "python", ""),
        ("%table add CPU XLA M", "keys", "M"),
        ("undo ", None, ""),
    ],
)
def test_what_is_expected_while_typing(text, kind, prefix):
    assert expected_at(text)[1:3] == (kind, prefix)


@pytest.mark.parametrize(("device", "key", "served_from"), [("meta", "Meta", "fallback"), ("xla", "XLA", None)])
def test_why_names_the_key_without_a_kernel(device, key, served_from):
    session = start("define f(Tensor x) -> Tensor\nimpl f Autograd lambda x: redispatch(x)")
    why = as_json(session, f"why f(ones(1, device='{device}'))")
    assert (why["key"], why["from"], why["fix"]) == (key, served_from, f"impl f {key} CALLABLE")
    assert why["source"] is None or why["source"]["origin"] == "builtin"


def test_bench_refuses_to_time_a_functions_name():
    assert failure(start("def f(): pass"), "bench f").hint.startswith("write `bench f(…)`")
