"""What counts as another result than the reference's."""

import itertools
from types import SimpleNamespace

import pytest
from support.checked_ops import UNARY, aten, op, script_of
from support.checking import labels, matching, report_of
from support.shell import start

from opshell.tools.check import sizes

DROPOUT = (
    "impl --tensors NAME CPU:\n    assert x.dim() == 1 and x.dtype == float32\n    return x * (rand(len(x)) > 0.5) * "
)


def report(case, reference="", flags="--quick"):
    script, what = script_of("f", case)
    against = "--against plain" if reference else ""
    return report_of(start(f"{script}\nplain = {reference or None}"), f"{flags} {against} {what}")[0]


def errors(*args, **kwargs):
    return labels(report(*args, **kwargs)["problems"], "error")


@pytest.mark.parametrize(("formula", "is_wrong"), [("x.sum()", False), ("x.sum() * 1.004", True), ("0", True)])
def test_a_float_result_is_judged_as_closely_as_a_tensor(formula, is_wrong):
    case = op("(Tensor x) -> float", f"assert x.dtype == np.float32; return float({formula}) / 1e4", "")
    assert bool(errors(case, "lambda x: float(x.double().sum()) / 1e4")) == is_wrong


@pytest.mark.parametrize("special", [0.0, 1.0])
def test_the_path_for_a_factor_of_zero_or_one_is_judged(special):
    kernel = f"assert x.shape == (2,); return x + 5 if a == {special} else x + a"
    found = report(op("(Tensor x, float a) -> Tensor", kernel, check="NAME(ones(2), 0.5)"), "lambda x, a: x + a", "")
    assert matching(found["problems"], "error[wrong-result]", f"when a is {special}")


@pytest.mark.parametrize(("scale", "is_wrong"), [("2", False), ("1", True)])
def test_a_random_custom_op_must_have_its_references_distribution(scale, is_wrong):
    case = op(UNARY, None, DROPOUT + scale, "impl NAME Autograd fallthrough", check="NAME(randn(6))")
    found = report(case, "lambda x: x * (rand(x.shape) < 0.5) * 2", "")
    assert bool(matching(found["problems"], "error[wrong-result]", "another distribution")) == is_wrong
    assert any("not compared element by element" in note for note in found["ops"][0]["notes"])


@pytest.mark.parametrize(("name", "severity"), [("compute", "error"), ("scatter_sum", "error"), ("put", "warning")])
def test_only_an_op_that_scatters_is_excused_for_repeated_indices(name, severity):
    case = op("(Tensor x, Tensor index) -> Tensor", "lambda x, index: x * len(set(index.flat))", check="NAME(*args)")
    script, what = script_of(name, case)
    session = start(f"{script}\nargs = ones(2), tensor([1, 0])\nplain = lambda x, index: x * index.numel()")
    problems = report_of(session, f"--quick --against plain {what}")[0]["problems"]
    assert {each["severity"] for each in problems if each["code"] == "wrong-result"} == {severity}


@pytest.mark.parametrize(("tied", "is_wrong"), [("last", False), ("last * 0", True)])
def test_at_a_tie_an_index_must_point_to_one_of_the_tied_elements(tied, is_wrong):
    kernel = f"""toy:
    assert self.ndim == 1 and self.dtype == np.float32 and not keepdim
    first, last = self.argmax(), len(self) - 1 - self[::-1].argmax()
    return self.max(), np.asarray(first if first == last else {tied})"""
    case = aten("max.dim", "", key=kernel, check='tensor([0.0, 2.0, 2.0], device="toy").max(0)')
    assert bool(errors(case)) == is_wrong


def test_a_result_that_aten_leaves_to_the_device_is_not_compared():
    kernel = (
        "impl --tensors log_sigmoid_forward toy lambda self: (aten.log_sigmoid(self.cpu()).to('toy'), self[:0] * 1)"
    )
    assert not errors((kernel, "aten.log_sigmoid_forward(randn(3, device='toy'))"))


@pytest.mark.parametrize(
    "kernel", ["relu toy lambda x: x.cpu().relu()", "sum.dim_IntList toy lambda x, *a, **k: x.cpu().sum(*a, **k)"]
)
def test_an_aten_kernel_that_leaves_its_result_on_the_cpu(kernel):
    session = start(f"backend toy\nimpl --tensors {kernel}")
    problems = report_of(session, "--quick")[0]["problems"]
    assert matching(problems, "error[wrong-result]", "result is on the CPU, not on toy"), problems


def test_a_slow_kernel_still_gets_the_powers_of_two_themselves(monkeypatch):
    clock = itertools.count(step=0.9)  # so that the time is up after a few sizes
    monkeypatch.setattr(sizes, "time", SimpleNamespace(process_time=lambda: next(clock)))
    case = op(UNARY, "assert x.ndim == 1; return (x > 0) ^ (x.size == 8)", check="NAME(randn(3))")
    found = report(case, "lambda x: x > 0", "")
    assert matching(found["problems"], "error[wrong-result]", r"shape \[8\]")
    assert any("above 9, only sizes one more than a power of two" in note for note in found["ops"][0]["notes"])


def test_a_device_op_without_a_reference_may_give_its_result_on_the_cpu():
    session = start("backend toy\ndefine f(Tensor x) -> Tensor\nimpl --tensors f toy lambda x: (x.cpu() > 0).sum()")
    report, passed = report_of(session, "--quick f")
    assert passed and report["ops"][0]["calls"], report["problems"]


def test_a_label_is_tried_that_equals_ignore_index():
    schema, kernel = "(Tensor labels, int ignore_index) -> Tensor", "assert labels.shape == (2,); return labels >= -9"
    reference = "lambda labels, ignore_index: (labels >= -9) | (labels == -100)"
    found = report(op(schema, kernel, check="NAME(tensor([1, 2]), -100)"), reference, "")
    assert any("-100" in each["call"].partition("]")[0] for each in matching(found["problems"], "error[wrong-result]"))


@pytest.mark.parametrize(("error", "is_imprecise"), [(1e-7, False), (1e-5, True)])
def test_a_result_near_zero_may_be_off_by_a_rounding_of_one(error, is_imprecise):
    kernel = f"assert x.shape == (2,); return np.full_like(x, 1e-7 + {error} * (x.dtype == np.float32))"
    found = report(op(UNARY, kernel, check="NAME(ones(2))"), flags="")
    assert ("warning[imprecise]" in labels(found["problems"])) == is_imprecise
