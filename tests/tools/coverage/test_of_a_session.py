"""The `coverage` command on the embedded engine."""

import json

import pytest

from opshell import OpshellError, Session

SETUP = """
backend toy
define f(Tensor x) -> Tensor
impl f CPU lambda x: x + 1
define g(Tensor x) -> Tensor
impl g CPU lambda x: x * 2
define both(Tensor x) -> Tensor
impl both CompositeImplicitAutograd lambda x: f(g(g(x)))
x = ones(2, device="toy")
"""


@pytest.fixture
def session():
    session = Session()
    session.run(SETUP)
    return session


@pytest.fixture
def coverage(session, capsys):
    def run(call=""):
        session.run(f"coverage --json {call}")
        return json.loads(capsys.readouterr().out)

    return run


def test_a_call_lists_all_it_needs_in_order_and_leaves_the_fallback_off(session, coverage):
    report = coverage("both(x)")
    assert list(report["missing"].items()) == [("user::g", 2), ("user::f", 1)]
    assert (report["composite"], report["native"]) == ({"user::both": 1}, {})
    with pytest.raises(NotImplementedError):
        session.run("f(x)")


def test_what_a_native_kernel_calls_is_needed_too(session, coverage):
    session.run("impl --tensors f toy lambda x: g(x)")
    report = coverage("f(x)")
    assert (report["native"], report["missing"]) == ({"user::f": 1}, {"user::g": 1})


def test_a_group_goes_by_its_functional_op(session, coverage):
    assert coverage("x.add_(x)")["missing"] == {"aten::add.Tensor": 1}
    session.run("impl add.Tensor toy lambda x, y, alpha: x + alpha * y")
    report = coverage("x.add_(x)")
    assert (report["native"], report["missing"]) == ({"aten::add.Tensor": 1}, {})
    assert {"aten::add.out", "aten::empty_strided"} <= set(coverage()["native"])


def test_cpu_tensors_count_only_when_the_call_has_no_others(coverage):
    assert coverage("f(g(ones(2)).to('toy'))")["missing"] == {"user::f": 1}
    report = coverage("both(ones(2))")
    assert report["missing"] == {"user::g": 2, "user::f": 1} and report["notes"]


def test_a_loaded_yaml_counts(session, coverage, tmp_path):
    (tmp_path / "x.yaml").write_text("backend: XLA\ncpp_namespace: x\nsupported: [mul.Tensor]\n")
    session.run(f"load {tmp_path / 'x.yaml'}\ny = ones(2, device='xla')")
    report = coverage("y * y + y")
    assert (report["native"], report["missing"]) == ({"aten::mul.Tensor": 1}, {"aten::add.Tensor": 1})


def test_a_call_that_fails_shows_what_it_needed_so_far(session, capsys):
    with pytest.raises(ZeroDivisionError):
        session.run("coverage (f(x), 1 / 0)")
    assert "user::f" in capsys.readouterr().out
    with pytest.raises(NotImplementedError):
        session.run("f(x)")


def test_it_needs_a_backend():
    with pytest.raises(OpshellError, match="backend"):
        Session().run("coverage")


def test_each_recorded_program_has_its_needs_and_each_kernel_its_shapes(session, coverage, capsys, tmp_path):
    first, second = tmp_path / "first.samples", tmp_path / "second.samples"
    session.run(f"record {first} both(ones(2))\nrecord {second} g(ones(2, 3, dtype=float16).t())")
    session.run("impl f toy lambda x: x + 1")
    capsys.readouterr()
    report = coverage(f"--shapes --samples {first} --samples {second}")
    needs = [{op: calls for op, calls in each["needs"].items() if "user" in op} for each in report["programs"].values()]
    assert needs == [{"user::g": 2, "user::f": 1}, {"user::g": 1}]
    assert report["shapes"]["user::g"] == [
        {"arguments": ["f32[2]"], "calls": 2},
        {"arguments": ["f16[3,2] transposed"], "calls": 1},
    ]
