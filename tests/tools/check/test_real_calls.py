"""A kernel or a reference that fails on a real call does not pass in silence."""

import pytest
from support.checking import labels, matching, on_engine, report_of
from support.shell import start

import opshell

OP = """
define f(Tensor x) -> Tensor
impl f CPU lambda x: x + x
impl f Autograd fallthrough
backend toy
"""


def on_the_cpus_call(failure):
    script = f"{OP}impl f toy:\n    if x.shape == (5, 50): {failure}\n    return x + x"
    return report_of(start(script), "--quick f(randn(5, 50))")[0]["problems"]


def test_another_devices_kernel_that_fails_by_accident_is_an_error():
    assert matching(on_the_cpus_call("x.nothing"), "error[wrong-result]", "toy kernel of user::f fails on a real call")


def test_another_devices_kernel_that_declines_is_a_warning():
    assert labels(on_the_cpus_call("raise ValueError")) == {"warning[refused-call]"}


def test_a_call_that_the_reference_refuses_gets_a_note():
    session = start(f"{OP}plain = lambda x: x + x if x.dtype == float32 else x.nothing")
    (op,) = report_of(session, "--quick --against plain f(randn(3).double())")[0]["ops"]
    assert op["aspects"]["values"] == "passed"
    assert any("a real call was not compared" in note for note in op["notes"])


def test_the_typed_call_is_the_one_that_must_work_although_recorded_ones_are_more_frequent(tmp_path):
    session = start(f"{OP}impl f toy:\n    assert x.shape != (7,)\n    return x + x")
    session.run(f"record {tmp_path}/a.samples [f(ones(2)) for _ in range(3)]")
    problems = report_of(session, f"--quick --samples {tmp_path}/a.samples f(ones(7, device='toy'))")[0]["problems"]
    assert matching(problems, "error[wrong-result]", "fails on this call")


def test_an_op_that_the_samples_do_not_call_gets_a_note(tmp_path):
    session = start(OP)
    session.run(f"record {tmp_path}/a.samples ones(2) + 1")
    (op,) = report_of(session, f"--quick --samples {tmp_path}/a.samples f")[0]["ops"]
    assert op["notes"] == ["the samples have no call of it, so its calls were made up"]


def through_the_api(session, has_reference):
    session.run("define f(Tensor x) -> Tensor\nimpl f CPU:\n    assert x.shape != (5, 50)\n    return x > 0")
    against = (lambda x: x > 0) if has_reference else None
    result = opshell.check("f", (session.run("randn(5, 50)"),), against=against, quick=True, raise_exception=False)
    return result.to_json()["problems"]


@pytest.mark.parametrize(("has_reference", "label"), [(False, "error[unchecked]"), (True, "error[wrong-result]")])
def test_arguments_that_the_op_raises_on_fail_the_check(has_reference, label):
    assert matching(on_engine("pytorch", through_the_api, has_reference), label, "AssertionError")
