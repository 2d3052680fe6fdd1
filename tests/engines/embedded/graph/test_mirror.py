import pytest
from support.graphs import Shell
from support.listening import Listener
from support.shell import opshell

from opshell import OpshellError
from opshell.engines.embedded.graph.mirror import NEEDS_HAND_WRITTEN_ENTRY
from opshell.engines.embedded.graph.state import graphs_of


def test_a_listener_hears_of_every_op_and_then_of_each_change():
    shell, listener = Shell("define old(Tensor x) -> Tensor"), Listener()
    handle = shell.add_listener(listener)
    assert sorted(listener.heard) == sorted(("+", name) for name in shell.runtime.op_names())
    assert ("+", "user::old") in listener.heard
    listener.heard.clear()
    shell.run("define new(Tensor x) -> Tensor\ndefine new(Tensor x, int n) -> Tensor\nremove old\nundo")
    assert listener.heard == [
        *(("+", "user::new"), ("-", "user::new"), ("+", "user::new")),
        *(("-", "user::old"), ("+", "user::old")),
    ]
    listener.heard.clear()
    handle.remove()
    handle.remove()
    shell.run("remove new")
    assert listener.heard == []


def test_a_listener_that_raises_corrupts_nothing():
    class Faulty(Listener):
        def on_registered(self, op):
            if op.namespace == "user":
                raise ValueError("no")

        on_deregistered = on_registered

    shell, later = Shell(), Listener()
    shell.add_listener(Faulty())
    shell.add_listener(later)
    shell.run("define f(Tensor x) -> Tensor\nimpl f CPU lambda x: x + 1")
    assert shell.capture(shell.f, shell.ones(1))(shell.ones(1)).item() == 2
    shell.run("remove f")
    assert shell.runtime.find("user::f") is None
    assert later.heard[-2:] == [("+", "user::f"), ("-", "user::f")]
    assert "ValueError: no" in shell.session.output.warnings[-1]


def test_the_mirror_has_a_boxed_call_for_every_op_but_the_listed_ones():
    shell = Shell()
    entries = graphs_of(shell.runtime).mirror.entries
    assert set(shell.runtime.op_names()) - set(entries) == {"aten::_backward"} <= NEEDS_HAND_WRITTEN_ENTRY
    stack = ["below", shell.ones(1), shell.ones(1), 3]
    entries["aten::add.Tensor"].call(stack)
    assert (stack[0], stack[1].item(), len(stack)) == ("below", 4, 2)
    shell.run("define aten::backward(Tensor self) -> ()\ndefine f(Tensor x) -> Tensor")
    assert "user::f" in entries and "aten::backward" not in entries
    shell.run("remove f")
    assert "user::f" not in entries


def test_the_mirror_outlives_a_failed_statement_that_made_it():
    shell = Shell()
    with pytest.raises(OpshellError):
        shell.run("capture(lambda x: x.item(), ones(1))")
    shell.run("define f(Tensor x) -> Tensor\nimpl f CPU lambda x: -x")
    assert shell.capture(shell.f, shell.ones(1))(shell.ones(1)).item() == -1


def test_nothing_of_graphs_is_loaded_until_they_are_used():
    done = opshell(
        "-c", "import sys\nx = ones(2) + 1\n[name for name in sys.modules if 'opshell.engines.embedded.graph' in name]"
    )
    assert done.stdout == "[]\n"
