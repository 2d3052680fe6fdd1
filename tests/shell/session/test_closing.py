"""`Session.close`, and `with Session()`."""

import pytest
from support.shell import Collected
from support.torch_sessions import play

from opshell import OpshellError, Session

REGISTERING = """
define f(Tensor x) -> Tensor
impl f CPU lambda x: x
impl neg CPU lambda self: self
L = Library("mine", "DEF"); _ = L.define("g(Tensor x) -> Tensor"); L.impl("g", lambda x: x + 1, "CPU")
@custom_op("other::h", mutates_args=())
def h(x: Tensor) -> Tensor: return x + 1
"""


def test_closing_takes_back_what_commands_and_libraries_registered():
    with Session(output=Collected()) as session:
        session.run(REGISTERING)
    assert not session.workspace.engine.own_ops() and not session.workspace.engine.own_kernels()


def test_a_closed_session_runs_nothing_and_may_be_closed_again():
    with Session() as session:
        session.close()
    with pytest.raises(OpshellError, match="closed"):
        session.run("1")


def test_pytorch_is_left_as_it_was_so_a_second_session_can_do_the_same(torch):
    twice = f"from opshell import Session\nfor _ in 1, 2:\n    with Session(torch=True) as s: s.run({REGISTERING!r})"
    left = "hasattr(ops.user, 'f'), hasattr(ops.mine, 'g'), hasattr(ops.other, 'h'), ones(1).neg().item()"
    assert play(twice, left) == ["", "(False, False, False, -1.0)"]


def test_what_the_surrounding_program_registered_meanwhile_stays(torch):
    script = "from opshell import Session\nwith Session(torch=True):\n"
    script += "    L = Library('host', 'DEF'); _ = L.define('k() -> ()')"
    assert play(script, "hasattr(ops.host, 'k')") == ["", "True"]
