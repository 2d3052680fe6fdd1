"""What goes wrong on a made-up call that is probably invalid is only a warning."""

import pytest
from support.checking import findings, matching
from support.shell import start

from opshell.tools.check.subject import Subject

# It takes its argument for contiguous.
OP = """
define f(Tensor x) -> Tensor
impl f CPU lambda x: (x.ravel("K") > 0).reshape(x.shape)
def fake(x):
    assert {test}, "not meant for it"
    return x.new_empty(x.shape, dtype=bool_)
register_fake("user::f", fake) and None
"""


def problems(test, what="f"):
    return {(each["code"], each["severity"]): each for each in findings(start(OP.format(test=test)), what)[0]}


def test_a_fault_on_a_call_that_the_fake_kernel_takes_is_an_error():
    assert ("wrong-result", "error") in problems("True")


def test_a_fault_on_a_call_that_the_fake_kernel_refuses_is_a_warning():
    found = problems("x.is_contiguous()")
    assert {severity for _, severity in found} == {"warning"}
    assert "the fake kernel refuses it" in found["wrong-result", "warning"]["hint"]


def test_a_fault_on_the_users_own_call_is_an_error_whatever_the_fake_kernel_says():
    assert ("wrong-result", "error") in problems("x.is_contiguous()", "f(tensor([[1.0, -1.0], [1.0, 1.0]]).t())")


def test_the_sample_is_one_that_the_fake_kernel_takes():
    assert ("wrong-result", "error") in problems("x.dtype == int32")


PACKED = """
define f(Tensor x, int block) -> Tensor
impl f CompositeExplicitAutograd lambda x, block: x > 0
impl f CPU lambda x, block: x > 0 if x.shape[-1:] == (block,) else x < 0
"""


@pytest.mark.parametrize(("is_library", "severity"), [(True, "warning"), (False, "error")])
def test_a_librarys_kernel_need_not_take_every_size_that_its_composite_does(is_library, severity, monkeypatch):
    monkeypatch.setattr(Subject, "is_in_library", is_library)
    found, _ = findings(start(PACKED), "--quick f(randn(3, 4), 4)")
    assert {each["severity"] for each in found if each["code"] == "wrong-result"} == {severity}


@pytest.mark.parametrize(
    ("name", "kernel", "what"),
    [
        ("dim", "(x > 0) ^ (x.size == 1)", "f(randn(2, 2, 3), 2)"),
        ("block", "(x > 0) ^ (x.dtype == np.float16 and x.size < 99)", "f(randn(256), 4)"),
        ("block", "(x.ravel('K') > 0).reshape(x.shape)", "f"),
    ],
)
def test_a_librarys_fault_is_an_error_where_the_sizes_are_not_in_doubt(name, kernel, what, monkeypatch):
    monkeypatch.setattr(Subject, "is_in_library", True)
    session = start(f"""
define f(Tensor x, int {name}) -> Tensor
impl f CompositeExplicitAutograd lambda x, n: x > 0
impl f CPU lambda x, n: {kernel}
""")
    assert matching(findings(session, f"--quick {what}")[0], "error[wrong-result]")


@pytest.mark.parametrize(
    ("is_library", "change", "severity"),
    [
        (True, "[0] += 1", "warning"),
        (True, "[0] += 2", "error"),
        (True, "[:9] += 1", "error"),
        (False, "[0] += 1", "error"),
    ],
)
def test_a_librarys_quantizer_may_round_a_few_values_to_neighbouring_codes(is_library, change, severity, monkeypatch):
    monkeypatch.setattr(Subject, "is_in_library", is_library)
    codes = "assert x.shape == (200,); codes = (np.tanh(x) * 100).astype(np.int8)"
    session = start(f"""
define f(Tensor x) -> Tensor
impl f CompositeExplicitAutograd:
    assert x.shape == (200,); return (x.tanh() * 100).to(int8)
impl f CPU:
    {codes}; codes{change}; return codes
""")
    found, _ = findings(session, "--quick f(randn(200))")
    assert {each["severity"] for each in found if each["code"] == "wrong-result"} == {severity}


def test_a_code_that_is_off_by_one_does_not_hide_a_wrong_scale(monkeypatch):
    monkeypatch.setattr(Subject, "is_in_library", True)
    session = start("""
define f(Tensor x) -> (Tensor, Tensor)
impl f CompositeExplicitAutograd lambda x: (zeros(200, dtype=int8), x * 2)
impl f CPU lambda x: ((np.arange(200) == 0).astype(np.int8), x * 3)
""")
    assert matching(findings(session, "--quick f(ones(2))")[0], "error[wrong-result]", r"result\[1\]")
