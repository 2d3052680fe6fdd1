"""Running code that stops to ask, or that takes the terminal, or that crashes."""

import termios

from support.terminal import Terminal
from support.workbench import piloted, workbench

WRONG_KERNEL = "define double(Tensor x) -> Tensor\nimpl double CPU lambda x: x * 3"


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


def test_a_breakpoint_in_a_kernel_opens_pdb():
    with Terminal("tui") as terminal:
        terminal.send("define f(Tensor x) -> Tensor\rimpl f CPU:\rbreakpoint()\rreturn x + 1\r\rf(ones(2))\r")
        terminal.wait_for("(Pdb) the running code waits")
        terminal.send("p x.shape * 2\rc\r")
        terminal.wait_for("tensor([2., 2.])")
        assert "│ (2, 2)" in terminal.text


def test_a_kernel_is_mended_at_a_conditional_break(tmp_path):
    (tmp_path / "a.ops").write_text(WRONG_KERNEL)
    with Terminal("tui", "a.ops", cwd=tmp_path, rows=40) as terminal:
        terminal.send("break double if x.numel() == 2\r[double(ones(n)).sum().item() for n in (1, 2)]\r")
        terminal.wait_for("stopped")
        terminal.send("impl double CPU lambda x: x * 2\rcontinue\r")
        terminal.wait_for("[3.0, 4.0]")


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
