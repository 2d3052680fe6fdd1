"""`bench --against` and `bench --samples`. The times themselves are not judged."""

import json
import sys

import pytest
from support.both_engines import on_both_engines, play

SETUP = """
from opshell.tools.bench import timing
timing.Stopwatch.measure.__kwdefaults__["seconds"] = 0.02
from opshell.tools.bench import comparing
comparing._ROW_SECONDS = (0.005, 0.005)
backend toy
fallback toy cpu
define f(Tensor x, float scale=2.0) -> Tensor
impl f CPU lambda x, scale: x * scale
impl f toy lambda x, scale: x * scale + 0.25 * (x.size > 4)
twice = lambda x: x * 2
x = ones(3, 2, device="toy")
"""


@pytest.fixture(autouse=True)
def _keeping_budgets(monkeypatch):
    from opshell.tools.bench import comparing, timing

    monkeypatch.setattr(comparing, "_ROW_SECONDS", comparing._ROW_SECONDS)
    monkeypatch.setitem(timing.Stopwatch.measure.__kwdefaults__, "seconds", 1.0)


def benched(engine, *steps):
    output = play(engine, SETUP, *steps)[-1]
    return json.loads(output) if output.startswith("{") else output


@on_both_engines
@pytest.mark.parametrize("name", ["twice", "cpu"])
def test_a_call_beside_a_reference(engine, name):
    result = benched(engine, f"bench --json --against {name} f(x)")
    assert result["max_error"] == 0.25
    assert result["speedup"] == pytest.approx(result["against_ns"] / result["median_ns"])


@on_both_engines
def test_both_sides_of_an_in_place_call_start_from_the_same_values(engine):
    assert (
        benched(engine, "ref = lambda a, b: a.copy_(a - b)", "bench --json --against ref x.sub_(1)")["max_error"] == 0
    )


@pytest.mark.parametrize(
    ("results", "kernel", "reference", "error"),
    [
        ("()", "np.copyto(out, 3 * x)", "x * 1", 2),
        ("Tensor", "(np.copyto(out, 3 * x), x.copy())[1]", "(out.copy_(x * 2), x)[1]", 1),
        ("Tensor", "(np.copyto(out, 3 * x), x.copy())[1]", "x", 0),
        ("Tensor[]", "[x.copy()]", "[x, x]", sys.float_info.max),
    ],
)
def test_written_arguments_and_the_length_of_a_list_count(results, kernel, reference, error):
    setup = f"define g(Tensor x, Tensor(a!) out) -> {results}\nimpl g CPU lambda x, out: {kernel}"
    bench = "bench --json --against ref g(ones(1), zeros(1))"
    assert benched("embedded", setup, f"ref = lambda x, out: {reference}", bench)["max_error"] == error


@on_both_engines
def test_an_operator_gives_the_reference_its_operands(engine):
    assert benched(engine, "ref = lambda a, b: a - b", "bench --json --against ref x + x")["max_error"] == 2


@on_both_engines
@pytest.mark.parametrize("flags", ["", "--against twice"])
def test_recorded_shapes_get_a_row_each_and_a_weighted_total(engine, flags, tmp_path):
    path = tmp_path / "f.samples"
    record = f"record {path} [f(ones(2)), f(ones(2)), f(ones(2)), f(ones(2, 3).t())]"
    result = benched(engine, record, f"bench --json {flags} --samples {path} f")
    rows = {row["arguments"][0]: (row["calls"], row["max_error"]) for row in result["rows"]}
    assert (result["device"], rows) == ("toy", {"f32[2]": (3, 0), "f32[3,2] transposed": (1, 0.25)})
    for total, each in (("total_ns", "median_ns"), ("against_total_ns", "against_ns")):
        assert result[total] == pytest.approx(sum(row[each] * row["calls"] for row in result["rows"]))


def test_an_op_that_the_file_lacks_is_an_error(tmp_path):
    path = tmp_path / "f.samples"
    assert "holds no call of relu" in benched("embedded", f"record {path} f(x)", f"bench --samples {path} relu")


def test_a_result_of_another_shape_is_no_small_error():
    assert "NaN or shape" in benched("embedded", "ref = lambda x: x[0]", "bench --against ref f(x)")


def test_large_integers_differ_in_their_last_bit():
    setup = "big = tensor([2**62])\nref = lambda a, b: a + b + 1"
    assert benched("embedded", setup, "bench --json --against ref big + 1")["max_error"] == 1


def test_it_waits_for_an_asynchronous_device():
    device = """
import time
queue = []
impl relu toy lambda x: queue.append(1) or x.copy()
torch.toy.synchronize = lambda device=None: (time.sleep(0.002 * len(queue)), queue.clear())
"""
    assert benched("pytorch", device, "bench --json x.relu()")["best_ns"] >= 2e6
