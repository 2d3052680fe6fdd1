"""What goes wrong on a made-up call that is probably invalid is only a warning."""

from support.checking import findings
from support.shell import start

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
