"""Which kernel is tested, what it is compared with, and that a backend which only calls the CPU's kernels passes."""

import functools
import random

import pytest
from support.checking import findings, labels, matching, on_engine, report_of
from support.shell import start

import opshell

EARLIER = """
import torch
first = torch.library.Library("aten", "IMPL")
first.impl("bitwise_not", lambda x: x.clone(), "CPU")
ext = torch.library.Library("ext", "DEF")
ext.define("both(Tensor x) -> Tensor")
ext.impl("both", lambda x: x * 2, "CPU")
ext.impl("both", lambda x: x * 3, "PrivateUse1")
ext.impl("both", torch.library.fallthrough_kernel, "Autograd")
"""


def calling_the_cpu(session, setup, count):
    session.run(setup)
    engine = session.workspace.engine
    core = sorted(op for op in engine.op_names() if op in engine.catalogue and "core" in engine.describe(op).tags)
    for op in random.Random(0).sample(core, count):
        session.impl(op, "toy", functools.partial(session.cpu_fallback, engine.handle(op)), tensors=True)
    return report_of(session)[0]


def test_a_backend_that_calls_the_cpus_kernels_gets_no_error():
    report = on_engine("pytorch", calling_the_cpu, "backend toy\nfallback toy cpu", 10)
    assert not labels(report["problems"], "error"), report["problems"]
    assert [op["aspects"]["values"] for op in report["ops"]] == ["passed"] * 10


def registered_earlier(session, setup, what):
    exec(EARLIER, kept := {})
    session.namespace["kept"] = kept
    session.run(setup)
    return findings(session, what)[0]


def test_a_cpu_kernel_that_opshell_did_not_register_is_compared_with_the_one_that_it_hides():
    problems = on_engine("pytorch", registered_earlier, "", "bitwise_not")
    assert matching(problems, "error[wrong-result]", "differs from the kernel that it shadows"), problems


def test_each_device_that_has_a_kernel_is_tested():
    problems = on_engine("pytorch", registered_earlier, "backend toy\nfallback toy cpu", "ext::both")
    assert matching(problems, "error[wrong-result]", "the toy kernel of ext::both differs from the CPU's"), problems


def checked(session, script):
    session.run(f"backend toy\nfallback toy cpu\n{script}")
    return findings(session)


@pytest.mark.parametrize(
    ("kernel", "words"),
    [
        ("sign toy np.sign", "holds NaN"),
        ("threshold_backward toy lambda grad, self, threshold: grad * (self > threshold)", "holds NaN"),
        ("tanh_backward toy lambda grad, y: grad * (1 - y * y)", "complex64"),
        ("sigmoid toy lambda self: 1 / (1 + np.exp(-self))", "uint8"),
        ("sum toy lambda self, dtype: self.sum(dtype=dtype)", "bfloat16"),
    ],
)
def test_where_the_usual_numpy_formula_differs_on_a_made_up_call_it_is_a_warning(kernel, words):
    problems, passed = on_engine("pytorch", checked, f"impl {kernel}")
    assert passed and matching(problems, "warning[wrong-result]", words), problems


def through_the_api(session, setup):
    session.run(setup)
    return [each.op for each in opshell.check("add", quick=True, raise_exception=False).ops]


def test_an_aten_name_in_the_api_means_the_overloads_with_own_kernels():
    setup = (
        "backend toy\nimpl --tensors add.Scalar toy lambda self, other, alpha: (self.cpu() + other * alpha).to('toy')"
    )
    assert on_engine("pytorch", through_the_api, setup) == ["aten::add.Scalar"]


@pytest.mark.parametrize(
    ("values", "expected"), [("self", set()), ("np.resize(self.ravel('K'), self.shape)", {"error[wrong-result]"})]
)
def test_a_devices_copy_kernel_writes_its_destination_and_is_compared_with_copy(values, expected):
    kernel = f"impl _copy_from toy:\n    dst[...] = {values}\n    return dst"
    report = on_engine("pytorch", quickly, f"backend toy\n{kernel}", "_copy_from")
    assert labels(report["problems"], "error") == expected, report["problems"]
    assert report["ops"][0]["aspects"]["values"] == ("failed" if expected else "passed")


def test_a_factory_is_not_asked_for_pinned_memory():
    kernel = "impl ones toy:\n    pin_memory and 1 / 0\n    return np.ones(size, dtype or np.float32)"
    report = quickly(start(), f"backend toy\n{kernel}", "ones")
    assert (report["problems"], report["ops"][0]["aspects"]["values"]) == ([], "passed")


def quickly(session, setup, what):
    session.run(setup)
    return report_of(session, f"--quick {what}")[0]


def with_a_glob_and_arguments(session):
    with pytest.raises(opshell.OpshellError) as raised:
        opshell.check("aten::co[s]*", (session.run("ones(2)"),))
    return raised.value.message


def test_the_api_does_not_pass_a_glob_after_checking_one_of_its_ops():
    assert "args are for one op" in on_engine("pytorch", with_a_glob_and_arguments)
