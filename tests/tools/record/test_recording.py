"""The `record` command, on both engines."""

import numpy as np
import pytest
from support.both_engines import on_both_engines, play

from opshell.tools.record import recorder
from opshell.tools.record.file import read_samples

OP = """
define f(Tensor x, Tensor? y=None, float scale=1.0) -> Tensor
impl f CPU lambda x, y, scale: x * scale
x = arange(6.0).reshape(2, 3)
"""


@pytest.fixture
def recorded(tmp_path):
    def record(engine, flags, call, setup=OP):
        path = tmp_path / "calls.samples"
        outputs = play(engine, setup, f"record {flags} {path} {call}")
        assert path.exists(), outputs
        return read_samples(path)

    return record


@on_both_engines
def test_distinct_calls_are_kept_once_with_their_counts(engine, recorded):
    samples = recorded(engine, "--op f", "[f(x), f(x + 1), f(x.t()), f(x[0]), f(x)]")
    assert [(str(call.arguments["x"]), call.count) for call in samples.calls] == [
        ("float32[2,3]", 3),
        ("float32[3,2] transposed", 1),
        ("float32[3]", 1),
    ]


@on_both_engines
def test_aliasing_between_arguments_makes_a_call_distinct(engine, recorded):
    samples = recorded(engine, "--op user::*", "[f(x, x), f(x, x.clone())]")
    assert [[tensor.storage for tensor in call.tensors] for call in samples.calls] == [[0, 0], [None, None]]


@on_both_engines
def test_only_large_floating_point_tensors_lose_their_values(engine, recorded):
    small, integer, large = recorded(engine, "--op f", "[f(x), f(x, arange(9000)), f(rand(9000) + 5)]").calls
    assert small.arguments["x"].kept.tolist() == [[0, 1, 2], [3, 4, 5]]
    assert (integer.arguments["y"].kept == np.arange(9000)).all()
    made = large.arguments["x"]
    assert made.kept is None and 5 <= made.values.min() < 5.1 < 5.9 < made.values.max() <= 6


def test_an_op_may_be_named_as_in_torch_ops(recorded):
    [call] = recorded("embedded", "--op torch.ops.user.f.default", "f(x + 1)").calls
    assert call.op == "user::f"


@on_both_engines
def test_values_can_be_asked_for(engine, recorded):
    [call] = recorded(engine, "--values --op f", "f(arange(9000.0))").calls
    assert (call.arguments["x"].kept == np.arange(9000)).all()


@on_both_engines
def test_a_written_argument_is_kept_as_it_was_before_the_call(engine, recorded):
    [call] = recorded(engine, "--op mul_", "x.mul_(x)").calls
    assert call.arguments["self"].values.max() == 5


@on_both_engines
def test_a_number_that_changes_at_every_step_does_not_fill_the_file(engine, recorded):
    calls = recorded(engine, "--op f", "[f(x, None, 2.0 + step) for step in range(50)]").calls
    assert (len(calls), sum(call.count for call in calls)) == (recorder.MAX_VARIANTS, 50)


def test_sizes_that_change_at_every_step_do_not_fill_the_file(recorded, monkeypatch):
    monkeypatch.setattr(recorder, "MAX_KINDS", 5)
    samples = recorded("embedded", "--op f", "[f(ones(size)) for size in range(2, 52)]")
    assert [call.count for call in samples.calls] == [1, 1, 1, 1, 1, 45] and "count as one" in samples.notes[0]


@on_both_engines
def test_the_kernels_calls_inside_composites_and_in_backward_are_kept(engine, recorded):
    samples = recorded(engine, "", "(w @ w).tanh().sum().backward()", "w = ones(2, 2, requires_grad=True)")
    counts = {
        op: sum(call.count for call in samples.calls if call.op == f"aten::{op}")
        for op in ("matmul", "mm", "tanh_backward")
    }
    assert counts == {"matmul": 1, "mm": 3, "tanh_backward": 1}


@on_both_engines
def test_a_call_that_raises_is_no_sample_and_the_earlier_ones_are_kept(engine, recorded):
    samples = recorded(engine, "--op mm", "[x.mm(x.t()), x.mm(x)]")
    assert len(samples.calls) == 1 and "the call failed" in samples.notes[0]


def test_a_call_that_cannot_be_stored_runs_and_gets_a_note(recorded):
    setup = "x = zeros(4, dtype=torch.uint8).view(torch.float4_e2m1fn_x2)"
    samples = recorded("pytorch", "--op clone", "[x.clone(), ones(1).clone()]", setup)
    [note] = samples.notes
    assert len(samples.calls) == 1 and "left out" in note and "float4_e2m1fn_x2" in note


def test_another_file_is_replaced_only_by_force(tmp_path):
    path = tmp_path / "notes.txt"
    path.write_text("mine")
    refused, _, again = play(
        "embedded", *(f"record {flag} {path} print('ran', ones(1))" for flag in ("", "--force", ""))
    )
    assert "opshell did not write it" in refused and "ran" not in refused and "distinct call" in again


@pytest.mark.parametrize(("writer", "reader"), [("pytorch", "embedded"), ("embedded", "pytorch")])
def test_a_file_opens_on_the_other_engine(writer, reader, recorded, tmp_path):
    recorded(writer, "", "ones(2, 3, dtype=bfloat16).t().tanh().sum(0, dtype=float32)")
    [output] = play(reader, f"backend toy\ncoverage --shapes --samples {tmp_path / 'calls.samples'}")
    assert "bf16[3,2] transposed" in output and "failed" not in output
