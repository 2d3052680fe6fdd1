"""Statements typed in the middle of another, what wraps a statement, and the last error."""

import contextlib
import sys

import pytest
from support.shell import failure, start

from opshell.shell.commands.declarations import Command
from opshell.shell.commands.registry import COMMANDS


@pytest.fixture
def newer_command(monkeypatch):
    monkeypatch.setitem(COMMANDS, "plugins", Command("plugins", "", yields=True))


def test_a_newer_command_yields_to_a_name_that_the_same_script_binds(newer_command):
    assert start().run("plugins = [1, 2]\nplugins [\n1]") == 2


def test_a_newer_command_is_the_command_after_a_percent_sign_or_a_del(newer_command):
    session = start("plugins = 1")
    assert type(session.run("%plugins")) is type(session.run("del plugins\nplugins")) is not int


def test_a_shadowed_command_says_how_to_reach_it(newer_command):
    assert failure(start("plugins = 1"), "plugins all").hint == "write %plugins for the command"


def paused(*typed):
    """A session in which `pause()` types these inputs, as a breakpoint would, and then raises."""
    session = start("define f(Tensor x) -> Tensor\nx = ones(1)")

    def pause():
        with session.workspace.binding_temporarily({"x": 5, "args": ()}):
            assert all(map(session.interact, typed))
        raise ValueError("the outer statement fails")

    session.namespace["pause"] = pause
    failure(session, "trace pause()")
    return session


def test_a_kernel_typed_in_a_pause_outlasts_the_statement_that_fails():
    assert paused("impl f CPU lambda x: x + 1").run("f(x).item()") == 2


def test_a_kernel_typed_in_a_pause_can_be_undone():
    session = paused("impl f CPU lambda x: x + 1")
    session.run("undo")
    assert session.output.notices[-1] == "took back: impl f CPU lambda x: x + 1"


def test_a_pause_is_saved_without_the_lines_that_read_its_own_names(tmp_path):
    paused("x + 1", "def k(x): return x + 2", "impl f CPU k").run(f"save {tmp_path}/s.ops")
    replayed = start(f"load {tmp_path}/s.ops")
    assert replayed.run("f(x).item()") == 3
    assert "# x + 1" in (tmp_path / "s.ops").read_text()


def test_each_top_level_statement_is_wrapped_once(tmp_path):
    (tmp_path / "two.ops").write_text("a = 1\nb = 2")
    session, entered = start(), []
    session.workspace.around_statement.append(lambda command: contextlib.nullcontext(entered.append(command)))
    session.run(f"x = 1\nload {tmp_path}/two.ops")
    assert entered == [None, "load"]


def test_the_last_error_is_kept_for_pdb_and_outlasts_a_mistyped_command():
    session = start()
    failure(session, "1 / 0")
    failure(session, "table")
    failure(session, "x = = 1")
    assert isinstance(session.workspace.last_error, ZeroDivisionError)
    assert sys.last_value is session.workspace.last_error and sys.last_traceback is not None
