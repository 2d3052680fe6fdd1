import pytest
from support.shell import opshell

SCRIPT = """\
define ping(Tensor x) -> Tensor
define pong(Tensor x) -> Tensor
def helper(x): return ping(x)
impl --tensors ping CPU lambda x: pong(x)
lib = Library("user", "FRAGMENT"); lib.impl("pong", lambda x: helper(x), "CPU")
ping(ones(1))
"""


@pytest.mark.parametrize("flags", [(), ("--torch",)])
def test_the_report_of_a_cycle_names_its_ops(flags, request):
    if flags:
        request.getfixturevalue("torch")
    cycle = "user::ping (<stdin>:4) → user::pong (<stdin>:5) → helper (<stdin>:3) → user::ping\n"
    assert cycle in opshell(*flags, input=SCRIPT).stderr
