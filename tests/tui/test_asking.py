"""Running code that stops to ask, or that takes the terminal, or that crashes."""

import signal
import termios

import pytest
from support.terminal import Terminal
from support.workbench import piloted, workbench


@piloted
async def test_input_asks_in_the_console():
    async with workbench() as user:
        await user.run("name = input('who? ')")
        assert "who? the running code waits" in user.screen_text
        await user.run("exit")
        await user.run("name")
        assert user.transcript.endswith("who? exit\n>>> name\n'exit'")


@piloted
async def test_ctrl_d_and_ctrl_c_end_a_question():
    async with workbench() as user:
        await user.run("input()")
        await user.press("ctrl+d")
        assert "EOFError" in user.transcript
        await user.run("input()")
        await user.press("ctrl+c")
        assert user.transcript.endswith("interrupted")


@pytest.fixture(scope="module", params=["embedded", "pytorch"])
def terminal(request, tmp_path_factory):
    """One workbench for each engine. Each test gives `double` the kernel that it needs."""
    options = ["--torch"] if request.param == "pytorch" and request.getfixturevalue("torch") else []
    folder = tmp_path_factory.mktemp("asking")
    (folder / "a.ops").write_text("define double(Tensor x) -> Tensor")
    with Terminal(*options, "tui", "a.ops", cwd=folder, rows=60, XDG_STATE_HOME=str(folder)) as started:
        yield started


def test_a_breakpoint_in_a_kernel_opens_pdb(terminal):
    terminal.send("impl double CPU:\rbreakpoint()\rreturn x + 1\r\rdouble(ones(2))\r")
    terminal.wait_for("(Pdb) the running code waits")
    terminal.send("p x.shape * 2\rc\r")
    terminal.wait_for("tensor([2., 2.])")
    assert "│ (2, 2)" in terminal.text


@pytest.mark.parametrize("opening", ["debug", "import pdb; pdb.pm()"])
def test_the_debugger_opens_the_kernel_that_raised(terminal, opening):
    size = len(opening)
    terminal.send(f"impl double CPU lambda x: [][x.size]\rdouble(ones({size}))\r{opening}\r")
    terminal.wait_for("(Pdb) the running code waits")
    terminal.send("p f'size {x.size}'\rq\r")
    terminal.wait_for(f"'size {size}'")
    terminal.wait_for(">>> a command or Python")


def test_a_kernel_is_mended_at_a_conditional_break(terminal):
    terminal.send("impl double CPU lambda x: x * 3\rbreak double if x.numel() == 2\r")
    terminal.send("[double(ones(n)).sum().item() for n in (1, 2)]\r")
    terminal.wait_for("(break) step, finish")
    for typed, answer in {
        "why": "user::double takes",
        "check --quick": "user::double failed the check",
        "step": "step to user::double(f32[2])",
        "impl double CPU lambda x: x * 2\rfinish": "back from user::double",
        "break --clear\rcontinue": "[3.0, 4.0]",
    }.items():
        terminal.send(f"{typed}\r")
        terminal.wait_for(answer)


def test_a_crash_leaves_a_usable_terminal():
    with Terminal("tui", rows=60, columns=120) as terminal:
        terminal.send("import ctypes; ctypes.string_at(0)\r")
        terminal.wait_for("error: the workbench was killed by SIGSEGV")
        modes = termios.tcgetattr(terminal.process.child_fd)[3]
        assert terminal.exit_code() == 139
    assert modes & termios.ECHO
    assert modes & termios.ICANON
    assert not terminal.screen.cursor.hidden
    assert "in string_at" in terminal.text


def test_it_ends_with_its_terminal_though_its_parent_ignores_hangups():
    handler = signal.signal(signal.SIGHUP, signal.SIG_IGN)
    try:
        terminal = Terminal("tui")
    finally:
        signal.signal(signal.SIGHUP, handler)
    with terminal:
        terminal.wait_for(">>> a command or Python")
        assert terminal.hang_up() == 128 + signal.SIGHUP


def test_a_shell_command_an_editor_and_a_restart(tmp_path):
    (tmp_path / "a.ops").write_text("define f(Tensor x) -> Tensor\nimpl f CPU lambda x: x * 3\n")
    (tmp_path / "editor").write_text(
        '#!/bin/sh\ntest -t 0 && test -t 1 && echo factor? && read n\nfor last; do :; done\nsed -i "s/3/$n/" "$last"\n'
    )
    (tmp_path / "editor").chmod(0o755)
    with Terminal("tui", cwd=tmp_path, EDITOR=str(tmp_path / "editor"), VISUAL="") as terminal:
        terminal.send("!cat; ls\r")
        terminal.wait_for("│ editor")
        terminal.send("load a.ops\redit f CPU\r")
        terminal.wait_for("factor?")
        terminal.send("5\r")
        terminal.wait_for(">>> edit f CPU")
        terminal.send("restart\r")
        terminal.wait_for("restarted on the embedded engine")
        terminal.send("f(ones(1))\r")
        terminal.wait_for("tensor([5.])")
