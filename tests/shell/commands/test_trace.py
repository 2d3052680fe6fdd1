import json

import pytest
from support.both_engines import on_both_engines, play
from support.shell import as_json, failure, start
from support.traces import FOUR_BLOCKS

from opshell.render import plain


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@on_both_engines
def test_values_and_the_first_nan(engine):
    _, text = play(engine, "x = tensor([-1.0, 1.0, 4.0])", "trace --json --values --nan x.sqrt()")
    document = json.loads(text)
    [root] = document["hops"]
    assert (root["module"], root["phase"], root["results"]) == (None, "forward", ["f32[3]"])
    assert root["stats"][0] | {"hash": ""} == {"min": 1, "max": 2, "mean": 1.5, "nan": 1, "inf": 0, "hash": ""}
    assert (document["first_nan"]["op"], document["first_nan"]["line"]) == ("aten::sqrt", 1)


@pytest.mark.parametrize(("scale", "phase"), [(-1.0, "forward"), (0.0, "backward")])
def test_one_command_names_the_block_that_makes_a_nan(scale, phase):
    _, drawn, text = play("pytorch", FOUR_BLOCKS, f"trace --nan step({scale})", "trace --json --nan")
    found = json.loads(text)["first_nan"]
    assert (found["module"], found["phase"]) == ("blocks.2", phase)
    assert f"first NaN: {found['op']} in blocks.2" in drawn
    assert "blocks.2 NaN" in drawn


def test_totals_by_module_are_the_same_recorded_or_drawn_again():
    steps = ("trace --json --by-module step()", "trace step()", "trace --json --by-module")
    _, recorded, _, again = play("pytorch", FOUR_BLOCKS, *steps)
    hops = [{row["module"]: row["hops"] for row in json.loads(text)["modules"]} for text in (recorded, again)]
    assert hops[0] == hops[1]
    assert hops[0]["blocks.1"] > hops[0]["blocks.1.norm"] > 0


def test_flags_without_a_call_draw_the_last_trace_again():
    session = start("x = ones(2)\ntrace (x + x).relu()")
    assert [hop["op"] for hop in as_json(session, "trace --op relu")["hops"]] == ["aten::relu"]
    totals = as_json(session, "trace --summary --depth 1")["totals"]
    assert [(total["key"], total["self_ns"] == total["total_ns"]) for total in totals] == [("AutogradCPU", True)] * 2
    assert len(session.workspace.traces) == 1


def test_drawing_again_says_what_was_not_recorded():
    session = start("x = ones(2)\ntrace --op relu (x + x).relu()")
    assert "it was recorded with --op relu" in plain(session.run("trace --op add"))


@pytest.mark.parametrize(
    ("first", "again", "message"),
    [
        ("", "--summary", "trace needs CALL"),
        ("trace ones(1)", "--nan", "trace 1 was recorded without --nan"),
        ("trace ones(1)", "--values", "trace 1 was recorded without --values"),
        ("trace --summary ones(1)", "--depth 1", "trace 1 kept only its totals"),
    ],
)
def test_what_cannot_be_drawn_again_is_refused(first, again, message):
    assert failure(start(first), f"trace {again}").message == message


@pytest.mark.parametrize("flag", ["--save", "--chrome"])
def test_a_users_file_is_replaced_only_by_force(flag, tmp_path):
    (tmp_path / "mine").write_text('{"my": "results"}')
    session = start()
    assert "opshell did not write it" in failure(session, f"trace {flag} mine print(ones(1))").message
    assert ((tmp_path / "mine").read_text(), session.workspace.traces) == ('{"my": "results"}', [])
    session.run(f"trace --force {flag} mine ones(1)")
    first = (tmp_path / "mine").read_bytes()
    session.run(f"trace {flag} mine ones(1).relu()")
    assert (tmp_path / "mine").read_bytes() != first


def test_the_rank_is_filled_in(tmp_path, monkeypatch):
    monkeypatch.setenv("RANK", "3")
    start("trace --save run{rank}.trace ones(1)")
    assert [path.name for path in tmp_path.iterdir()] == ["run3.trace"]
