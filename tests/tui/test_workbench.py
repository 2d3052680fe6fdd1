import subprocess
import sys

import pytest
import yaml
from support.terminal import PATIENCE_SECONDS, Terminal
from support.workbench import piloted, workbench

from opshell import Session
from opshell.shell.session.input_history import load_inputs
from opshell.shell.session.recovery import abandoned
from opshell.tui.kernel_text import kernel_script
from opshell.tui.ops import matching

SCRIPT = """\
backend toy
impl relu toy lambda self: np.maximum(self, 0)
fallback toy cpu
x = tensor([-1.0, 2.0], device="toy")
define twice(Tensor x) -> Tensor
impl twice CompositeImplicitAutograd lambda x: (x + x).relu()
trace twice(x)
"""


@pytest.fixture
def script(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "toy.ops").write_text(SCRIPT)
    return "toy.ops"


def lit_row(user):
    return " ".join(next(line for line in user.bench.table.keys.text.split("\n") if line.startswith("▶")).split())


@piloted
async def test_a_whole_piece_of_work(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    async with workbench() as user:
        bench = user.bench
        await user.run("backend toy")
        await user.run("define scale(Tensor x, *, float by=2.0) -> Tensor")
        assert bench.ops.shown[0] == "user::scale"
        await user.paste("impl scale toy:")
        await user.press("enter")
        await user.paste("return x * by")
        await user.press("enter", "enter")
        assert lit_row(user).startswith("▶ PrivateUse1 PrivateUse1 block at")
        assert "return x * by" in bench.table.source.text

        await user.run("impl relu toy lambda self: np.maximum(self, 0)")
        await user.run("trace scale(tensor([-1.0, 2.0], device='toy')).relu()")
        await user.press("f4")
        assert bench.trace.selected_site[:2] == ("aten::relu", "PrivateUse1")
        await user.press("p", "p")
        assert "user::scale(f32[2]@toy" in user.screen_text
        assert "PrivateUse1 wins: a kernel registered to the key itself" in " ".join(bench.trace.details.text.split())
        assert (bench.op, lit_row(user).split()[1]) == ("user::scale", "PrivateUse1")

        await user.press("e")
        assert bench.editor.code.text == "impl scale toy:\n    return x * by"
        await user.paste(" * 10")
        await user.press("ctrl+s")
        assert user.app.session.namespace["_"].cpu().tolist() == [0.0, 40.0]

        await user.press("f4", "c")
        [changed] = [line for line in bench.trace.sheet.text.split("\n") if " ~ " in line]
        assert "user::scale PrivateUse1" in " ".join(changed.split())
        assert "hops: 1 changed" in bench.trace.sheet.text

        await user.press("f6", "left")
        shown = bench.backend.page.text
        await user.press("x")
        assert (tmp_path / "toy.yaml").read_text().strip() == shown
        assert yaml.safe_load(shown)["supported"] == ["relu"]


@piloted
async def test_a_file_shows_its_last_op_and_trace_and_the_table_follows(script):
    async with workbench(script, (200, 60)) as user:
        assert "Table · user::twice" in user.screen_text
        assert "Trace · twice(x)" in user.screen_text
        await user.run("impl twice toy lambda x: x + x")
        assert lit_row(user).startswith("▶ PrivateUse1 PrivateUse1 lambda at")
        assert "shadows CompositeImplicit" in user.bench.table.keys.text
        await user.run("undo")
        assert lit_row(user).startswith("▶ PrivateUse1 CompositeImplicit lambda")
        await user.run("remove twice")
        assert user.bench.table.keys.text == ""
        assert "user::twice" not in user.bench.ops.shown


@piloted
async def test_ops_are_filtered_and_marked(script):
    async with workbench(script) as user:
        ops = user.bench.ops
        assert len(ops.shown) > 3000
        await user.press("f2", *"relu")
        assert ops.list.text.startswith("● relu(Tensor self)")
        await user.press("ctrl+n")
        assert set(ops.shown) == {"aten::relu", "aten::relu_", "aten::relu.out"}
        await user.press("ctrl+n", "ctrl+n")
        assert "aten::leaky_relu" in ops.shown
        assert {line[0] for line in ops.list.text.split("\n")} == {"○"}
        await user.press("down", "enter")
        assert f"Table · {ops.shown[1]}" in user.screen_text


@piloted
async def test_the_backend_pane_says_what_to_write_next(script):
    async with workbench(script) as user:
        await user.press("f6")
        assert user.bench.backend.next.text.startswith("○ add.Tensor  core  needed by 1 call")
        await user.press("enter")
        await user.paste("self + other")
        await user.press("ctrl+s")
        assert "add.Tensor " not in [line[2:13] for line in user.bench.backend.next.text.split("\n")]
        await user.press("f6", "right")
        assert "warning[missing-memory-op]" in user.screen_text
        await user.press("c")
        assert "error[wrong-result]" in user.screen_text
        assert "changed since this check" not in user.screen_text
        await user.press("escape")
        await user.run("impl add.Tensor toy lambda self, other, alpha: self + alpha * other")
        await user.press("f6")
        assert "changed since this check" in user.screen_text
        await user.press("c")
        assert "wrong-result" not in user.bench.backend.findings.text
        assert "changed since this check" not in user.screen_text


@piloted
async def test_the_tree_folds_and_answers_the_mouse(script):
    async with workbench(script, (200, 60)) as user:
        trace = user.bench.trace
        rows = trace.hops.line_count
        await user.pilot.click("#hops", offset=(30, 1))
        await user.settle()
        assert user.bench.op == "aten::add.Tensor"
        await user.press("left")
        assert trace.hops.line_count < rows
        await user.press("n")
        assert (trace.hops.line_count, trace.selected_site.key) == (rows, "PrivateUse1")
        await user.press("f")
        await user.pilot.click("Flame", offset=(0, 0), times=2)
        await user.settle()
        assert user.bench.op == "user::twice"
        await user.pilot.click("#tabs", offset=(42, 0))
        await user.settle()
        assert user.bench.backend.has_focus_within
        await user.press("escape")
        await user.run("trace --summary twice(x)")
        assert "calls" in trace.heading.text
        await user.press("f4", "left_square_bracket")
        assert trace.hops.has_focus
        assert trace.view.number == 1


@pytest.mark.parametrize(
    ("setup", "script_text"),
    [
        ("impl f CPU lambda x: x", "impl f CPU lambda x: x"),
        ("impl --tensors f CPU:\n    return x", "impl --tensors f CPU:\n    return x"),
        ("def g(x):\n    return x\nimpl f Autograd g", "def g(x):\n    return x\n\nimpl f Autograd g"),
        ("impl f CPU np.negative", "impl f CPU np.negative"),
    ],
)
def test_the_editor_starts_from_text_that_registers_the_same_kernel(setup, script_text):
    session = Session()
    session.run(f"define f(Tensor x) -> Tensor\n{setup}")
    entries = session.workspace.engine.table("user::f").entries
    entry = entries["CPU"] if entries["CPU"].source else entries["AutogradCPU"]
    assert kernel_script(session.workspace, "user::f", entry) == script_text


@piloted
async def test_a_failed_edit_stays_in_the_editor_and_reaches_the_history(script):
    async with workbench(script) as user:
        await user.press("f5")
        await user.paste(" + (")
        await user.press("ctrl+s")
        assert "error" in user.transcript
        assert len(user.app.session.workspace.traces) == 1
        await user.paste("1")
        await user.press("f4", "n", "p", "f5")
        assert user.bench.editor.code.text.endswith("relu() + (1")
    user.app.close_journal()
    assert load_inputs()[-1].endswith("relu() + (1")


@piloted
async def test_an_edit_is_on_disk_before_a_statement_can_crash(script):
    async with workbench(script) as user:
        await user.press("f5")
        await user.paste(" + 12345")
        await user.press("escape", "1", "enter")
        assert [text[-8:] for text in load_inputs()[-2:]] == [" + 12345", "1"]


@piloted
async def test_the_console_completes_hints_and_remembers():
    async with workbench() as user:
        entry = user.bench.console.input
        await user.paste("table add.")
        await user.press("tab")
        assert "add.Scalar_out" in user.screen_text
        await user.press("T", "enter")
        assert entry.text == "table add.Tensor"
        await user.press("enter")
        await user.paste("ops.aten.mm(x, ")
        await user.settle()
        assert "mm(Tensor self, Tensor mat2)" in user.screen_text
        await user.press("ctrl+c")
        await user.run("print('[bold]' * 2, end=' '); print('\\x1b[2J')")
        assert user.transcript.endswith("[bold][bold] ␛[2J")
        await user.press("t", "up")
        assert entry.text == "table add.Tensor"
        await user.press("ctrl+c", "ctrl+r", "b", "o", "enter")
        assert entry.text.startswith("print('[bold]'")


@piloted
async def test_a_trace_that_raised_opens_at_the_hop_that_did():
    async with workbench() as user:
        await user.run("define f(Tensor x) -> Tensor\nimpl f CPU lambda x: 1 / 0\ntrace f(ones(2) + 1)")
        assert user.bench.trace.selected_site[:2] == ("user::f", "CPU")
        assert "raised   ZeroDivisionError" in user.bench.trace.details.text


@piloted
async def test_repeats_unfold_and_an_edit_repeats_a_block():
    async with workbench() as user:
        await user.run("define f(Tensor x) -> Tensor\nimpl f CPU lambda x: x")
        await user.run("trace --op f:\n    for _ in range(3):\n        f(ones(1))")
        hops = user.bench.trace.hops
        assert (hops.line_count, "×3" in hops.text) == (2, True)
        await user.press("f4", "u", "n", "e", "ctrl+s")
        assert (user.bench.trace.view.number, hops.line_count) == (2, 6)


@pytest.mark.parametrize("slow", ["while True: pass", "import time; time.sleep(600)"])
@piloted
async def test_the_screen_lives_through_a_slow_kernel_and_ctrl_c_ends_it(slow):
    async with workbench() as user:
        await user.run(f"define f(Tensor x) -> Tensor\nimpl f CPU:\n    print('in' + 'side')\n    {slow}")
        await user.paste("f(ones(2))")
        await user.pilot.press("enter")
        await user.until(lambda: "inside" in user.transcript)
        await user.pilot.press("f2")
        await user.until(lambda: "type to filter" in user.screen_text and "busy" in user.screen_text)
        await user.press("ctrl+c", "escape")
        assert user.transcript.endswith("interrupted")
        await user.run("import threading; threading.current_thread().name")
        assert user.transcript.endswith("'opshell session'")


@piloted
async def test_unsaved_work_is_offered_back(tmp_path):
    async with workbench() as user:
        await user.run("answer = 42")
    assert user.app.close_journal()
    async with workbench() as user:
        assert "F8 restores it" in user.transcript
        await user.press("f8")
        assert user.app.session.namespace["answer"] == 42
        await user.run(f"save {tmp_path}/work.ops")
        await user.run("table relu")
    assert not user.app.close_journal()
    assert abandoned() == []


@piloted
async def test_help_palette_theme_and_sizes(script):
    async with workbench(script) as user:
        await user.press("f1")
        assert "the command palette" in user.screen_text
        await user.press("escape", "ctrl+t")
        assert not user.app.current_theme.dark
        await user.press("ctrl+p", *"go bac")
        await user.until(lambda: "Go to Backend" in user.screen_text and "Go to Ops" not in user.screen_text)
        await user.press("enter")
        await user.until(lambda: "core ATen" in user.screen_text)
        for size, count in (((130, 40), 3), ((200, 60), 5), ((20, 6), 2)):
            await user.pilot.resize_terminal(*size)
            await user.settle()
            assert sum(pane.display for pane in user.bench.panes.values()) == count


def test_close_names_come_first():
    ops = ["aten::_foreach_add.List", "aten::addmm", "aten::add.out", "user::padded", "aten::mul"]
    assert matching(ops, frozenset(["user::padded"]), "ADD") == [ops[3], ops[2], ops[1], ops[0]]
    assert matching(ops, frozenset(), "add*") == ops[1:3]


@pytest.mark.parametrize("flags", [(), ("--torch",)])
def test_in_a_real_terminal(flags, script, request):
    if flags:
        request.getfixturevalue("torch")
    with Terminal(*flags, "tui", script, rows=24) as terminal:
        terminal.wait_for("Trace · twice(x)")
        terminal.send("import os; os.write(1, b'from ' + b'below')\r")
        terminal.wait_for("│ from below")
        terminal.send("import time; print('nap' * 2); time.sleep(600)\r")
        terminal.wait_for("napnap")
        terminal.send("\x03")
        terminal.wait_for("interrupted")
        terminal.send("\x1bOS")
        terminal.wait_for("key set")
        terminal.send("\x11")
        terminal.process.expect_exact("the next start will offer it back", timeout=PATIENCE_SECONDS)
        assert terminal.exit_code() == 0
    assert "os.write" in abandoned()[0].statements[-1]


def test_keys_typed_ahead_arrive_in_order():
    with Terminal("tui", rows=24) as terminal:
        terminal.send("n = 0\nfor i in range(3):\n    n += 1\nn += 10\n\nprint('n is', n)\n")
        terminal.wait_for("n is 13")
        terminal.send("print(14\x7f2 * 111\x1b[D)\x1b[3~\r\x1bOQrelx\x7fu\r")
        terminal.wait_for("Table · aten::relu ")
        terminal.wait_for("│ 132 ")
        terminal.send("\x1b[<0;9;22M\x1b[<0;9;22m")
        terminal.wait_for("^r Search")
        terminal.send("while True: print('spam' * 2)\r\rn = 0\r")
        terminal.wait_for("1 waiting")
        terminal.send("\x03")
        terminal.wait_for("│ interrupted")
        terminal.send("print('still', n)\r")
        terminal.wait_for("still 13")
        terminal.send("exit()\r")
        assert terminal.exit_code() == 0


@piloted
async def test_panes_follow_a_resize_that_came_while_they_were_hidden(script):
    async with workbench(script, (200, 60)) as user:
        assert "arguments" in user.bench.trace.heading.text
        await user.run("impl twice CPU lambda x: np.maximum(x + x, np.zeros_like(x)) + 0 * x")
        await user.pilot.resize_terminal(80, 24)
        await user.press("f4", "f", "f5")
        assert "impl twice CPU lambda x: np.maximum(x + x, np.zeros_like(x)) + 0 * x" in user.screen_text
        await user.press("f4")
        assert "arguments" not in user.bench.trace.heading.text


@piloted
async def test_without_a_backend_ops_are_marked_for_the_cpu():
    async with workbench() as user:
        await user.run("define bare(Tensor x) -> Tensor")
        await user.press("f2")
        assert "Ops · on cpu" in user.screen_text
        assert user.bench.ops.list.text.startswith("○ user::bare(Tensor x) -> Tensor\n")
        assert "\n● add.Tensor(" in user.bench.ops.list.text


def test_without_a_terminal_it_says_so():
    result = subprocess.run([sys.executable, "-m", "opshell", "tui"], capture_output=True, text=True)
    assert (result.returncode, result.stderr.split("\n")[0]) == (2, "error: the workbench needs a terminal")


@piloted
async def test_the_editor_completes(script):
    async with workbench(script) as user:
        await user.press("f5", *" + np.maxim", "tab")
        assert user.bench.editor.code.text.endswith(" + np.maximum")
        await user.press(*" + np.arc", "tab", "down", "enter")
        assert user.bench.editor.code.text.endswith(" + np.arccosh")


@piloted
async def test_the_export_key_keeps_hand_edits(script, tmp_path):
    async with workbench(script) as user:
        await user.press("f6", "x")
        with (tmp_path / "toy.yaml").open("a") as file:
            file.write("# by hand\n")
        await user.press("x")
        assert any("# by hand" in path.read_text() for path in tmp_path.glob("toy.yaml*"))
