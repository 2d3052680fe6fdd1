import re

import pytest
from support.terminal import Terminal

TAB, UP, CTRL_C, CTRL_D, CTRL_L, CTRL_R = "\t", "\x1b[A", "\x03", "\x04", "\x0c", "\x12"
AXPY = "define axpy(Tensor x, Tensor y, *, float alpha=1.0) -> Tensor\r"


class Repl(Terminal):
    def run(self, keys, expected):
        """Type, and wait for some output and the prompt after it."""
        self.send(keys)
        self.wait_for(expected)
        self.wait_for_prompt()

    def wait_for_prompt(self):
        self.wait_until(lambda: self.typed == "")

    @property
    def typed(self):
        """What stands after the numbered prompt, on the cursor's line."""
        prompted = re.fullmatch(r"\[\d+\] >>> (.*)", self.cursor_line)
        return prompted and prompted[1]

    def colour_of(self, word):
        row = next(number for number, line in enumerate(self.screen.display) if word in line)
        return self.screen.buffer[row][self.screen.display[row].index(word)].fg


@pytest.fixture
def repl(tmp_path):
    with Repl(cwd=tmp_path) as terminal:
        terminal.wait_for_prompt()
        yield terminal


def test_an_op_is_defined_given_kernels_and_traced(repl):
    repl.run(AXPY, "defined user::axpy")
    repl.send("impl axpy CPU:\r")
    repl.wait_until(lambda: repl.cursor_line == "    ...     ")
    repl.run("if alpha:\rz = alpha * x\relse:\rz = x\r\x7freturn z + y\r\r", "attached")
    repl.send("x = ones(2)\raxpy(x, ")
    repl.wait_for("\n    user::axpy(Tensor x, Tensor y, *, float alpha=1.0) -> Tensor")
    repl.run("x, alpha=2.0)\r", "tensor([3., 3.])")
    repl.run("_ + 1\r", "tensor([4., 4.])")
    repl.run("trace axpy(x, x)\r", "2 hops")
    assert repl.colour_of("AutogradCPU") == "cyan"
    assert repl.colour_of("define ") == "blue"
    repl.send(CTRL_D)
    assert repl.exit_code() == 0


def test_blocks_may_bring_their_own_indent(repl):
    repl.run("def f():\r    a = 20\r    if a:\r        a += 1\r    return a * 2\r\rf()\r", "\n42")
    repl.run("n = 0\nfor i in range(3):\n\tn += 1\n\tn += 1\nn += 100\n\nn\n", "\n106")
    repl.run("print('open' * 2, end='')\r", "\nopenopen\n[")


def test_tab_completes_commands_ops_keys_and_paths(repl, tmp_path):
    (tmp_path / "greeting.ops").write_text("print('hello ' * 2)\n")
    repl.send("tab" + TAB)
    repl.wait_until(lambda: repl.typed == "table")
    repl.send(" native_layer_n" + TAB)
    repl.wait_until(lambda: repl.typed == "table native_layer_norm")
    repl.send(TAB)
    repl.wait_for("native_layer_norm_backward")
    repl.run(CTRL_C, "interrupted")
    repl.run("load gree" + TAB + "\r", "hello hello")


def test_a_paste_waits_for_enter(repl):
    repl.send("\x1b[200~def f():\r\n    a = 6\r\n\r\n    return a * 7\r\nprint(f())\r\n\x1b[201~")
    repl.wait_for("... print(f())")
    assert "42" not in repl.text
    repl.run("\r", "\n42")


def test_errors_and_interrupts_keep_the_session(repl):
    repl.run("def f(): return 1 / 0\r\rkept = 6 * 7\rf()\r", "ZeroDivisionError")
    assert "1 | def f(): return 1 / 0" in repl.text
    assert "opshell/" not in repl.text
    repl.run("tabel add\r", "did you mean table")
    repl.send("import time; print('go' * 2); time.sleep(600)\r")
    repl.wait_for("gogo")
    repl.run(CTRL_C, "interrupted")
    repl.run("kept\r", "\n42")
    repl.send("exit(3)\r")
    assert repl.exit_code() == 3


def test_history_lasts_and_a_crashed_session_is_offered_back(repl, tmp_path):
    repl.run(AXPY, "defined")
    repl.run("answer = 6 * 7; answer\r", "\n42")
    repl.send("import os; os.kill(os.getpid(), 9)\r")
    repl.exit_code()
    with Repl(cwd=tmp_path) as second:
        second.wait_for("Restore it?")
        assert "os.kill(os.getpid(), 9)" in second.text
        second.run("\r", "restored 2 commands")
        second.run("answer + 1\r", "\n43")
        second.send(CTRL_R + "6 *")
        second.wait_for(">>> answer = 6 * 7; answer")
        second.send(CTRL_C)
        second.wait_for_prompt()
        second.send("def" + UP)
        second.wait_for(">>> " + AXPY.strip())
        second.run(CTRL_C, "interrupted")
        second.send(CTRL_D)
        assert second.exit_code() == 0
    with Repl(cwd=tmp_path) as third:
        third.wait_for_prompt()
        assert "Restore" not in third.text


def test_restart_keeps_the_numbers_the_history_and_the_source_of_kernels(repl):
    repl.run(f"{AXPY}1 / 0\rimpl axpy CPU lambda x, y, alpha: x.nope\r", "attached")
    repl.run("restart\r", "replayed 2 commands")
    assert repl.cursor_line == "[5] >>> "
    repl.run("history\r", "[2] 1 / 0  # failed")
    repl.run("axpy(ones(1), ones(1))\r", "<input 3>:1 in <lambda>\n1 | impl axpy CPU")
    repl.send(CTRL_D)
    repl.wait_for("the session had 1 unsaved kernel")


def test_a_file_that_changes_on_disk_is_mentioned(repl, tmp_path):
    (tmp_path / "helpers.py").write_text("N = 1")
    repl.run("import helpers; helpers.N + 100\r", "101")
    repl.run("!echo 'N = 2' > helpers.py\r", "helpers.py changed on disk")
    repl.run("reload\rhelpers.N + 100\r", "102")


def test_it_works_with_no_colour_and_nowhere_to_keep_state(tmp_path):
    (tmp_path / "file").touch()
    with Repl(NO_COLOR="1", XDG_STATE_HOME=str(tmp_path / "file" / "state")) as repl:
        repl.wait_for_prompt()
        repl.run("trace ones(2) + 1\r", "in all")
        assert {cell.fg for row in repl.screen.buffer.values() for cell in row.values()} == {"default"}
        repl.send("exit\r")
        assert repl.exit_code() == 0
