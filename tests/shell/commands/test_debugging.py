"""`break` and `debug`, with typed answers and in a real terminal."""

import pytest
from support.both_engines import on_both_engines, play
from support.shell import failure, start
from support.terminal import Terminal
from support.traces import FOUR_BLOCKS

MODEL = """
define scale(Tensor x, float by=2.0) -> Tensor
impl scale CPU lambda x, by: x + by
def model(x):
    return scale(scale(x), 3.0)
"""
# Makes the session answer each prompt of a stop with the next of these lines.
ANSWERING = """
import sys, traceback
callers = [frame.f_locals for frame, _ in traceback.walk_stack(sys._getframe(1))]
session = next(variables["session"] for variables in callers if "session" in variables)
def answer(*lines):
    pending = list(lines)
    session.output.read_line = lambda prompt, plain=False: pending.pop(0)
"""


def stopped(engine, breakpoint_, answers, call="model(ones(1)).tolist()"):
    return play(engine, MODEL + ANSWERING, f"{breakpoint_}\nanswer{(*answers,)!r}", call)[2]


@on_both_engines
def test_without_a_terminal_a_stop_prints_the_call_and_goes_on(engine):
    output = play(engine, MODEL, "break scale if by == 3", "model(ones(1)).tolist()")[2]
    assert output.startswith("break at user::scale(f32[1], 3.0)") and output.count("break at") == 1
    assert "return scale(scale(x), 3.0)" in output and output.endswith("[6.0]")


@on_both_engines
def test_a_condition_sees_defaults_and_the_sessions_names(engine):
    output = play(engine, MODEL + "wanted = 2", "break scale if by == wanted", "model(ones(1))")[2]
    assert output.count("break at") == 1 and "3.0)" not in output.splitlines()[0]


def test_a_condition_picks_one_of_four_like_blocks():
    condition = "break mul.Scalar if module == 'blocks.2' and phase == 'backward'"
    output = play("pytorch", FOUR_BLOCKS, condition, "step()")[2]
    assert output.count("break at") == 1 and "in the backward pass of blocks.2" in output


@on_both_engines
def test_a_condition_that_raises_stops_and_says_so(engine):
    assert "raised NameError" in play(engine, MODEL, "break scale if nosuch", "model(ones(1))")[2]


@on_both_engines
def test_a_kernel_that_is_mended_at_a_stop_serves_that_call_and_lasts(engine):
    answers = ["x.tolist(), by, len(args), kwargs", "impl scale CPU lambda x, by: x * by", "break --clear", "continue"]
    output = stopped(engine, "break scale if by == 3", answers, "model(ones(1)).tolist()\nmodel(ones(1)).tolist()")
    assert output.splitlines()[-3:] == ["([3.0], 3.0, 2, {})", "[9.0]", "[6.0]"]


@on_both_engines
def test_step_goes_a_hop_down_and_finish_shows_the_result(engine):
    output = stopped(
        engine,
        "break relu",
        ["step", "finish", "result.tolist()", "continue"],
        "_ = ones(1, requires_grad=True).relu()",
    )
    keys = [line.split()[1] for line in output.splitlines() if line.startswith("  key")]
    assert keys == ["AutogradCPU,", "CPU,", "CPU,"] and "back from aten::relu(f32[1]) → f32[1]" in output
    assert output.endswith("[1.0]")


@on_both_engines
def test_why_and_check_alone_mean_the_stopped_call(engine):
    output = stopped(
        engine, "break add_.Tensor", ["why", "check --quick --json", "continue"], "ones(1).add_(2).tolist()"
    )
    assert "aten::add_.Tensor takes" in output and '"op": "aten::add_.Tensor"' in output and output.endswith("[3.0]")


@on_both_engines
def test_a_nan_is_mended_and_made_again(engine):
    answers = ["impl log CPU lambda self: np.log(abs(self))", "retry", "continue"]
    output = stopped(engine, "break --nan", answers, "(-ones(1)).log().tolist()")
    assert output.startswith("a NaN from aten::log(f32[1])") and output.endswith("[0.0]")


@on_both_engines
def test_check_at_a_stop_inside_a_kernel_still_tests_the_gradient(engine):
    setup = """
@custom_op("user::square", mutates_args=(), schema="(Tensor x) -> Tensor")
def square(x):
    return x * x
square.register_autograd(lambda ctx, gradient: gradient)
w = ones(2, requires_grad=True)
"""
    stepped = "answer('step', 'check --quick', 'continue')\nsquare(w).requires_grad"
    inferring = "answer('check --quick', 'continue')\nwith inference_mode():\n    print(square(w).requires_grad)"
    outputs = play(engine, setup + ANSWERING + "break square", stepped, inferring)[1:]
    assert [("wrong-gradient" in output, output.split()[-1]) for output in outputs] == [(True, "True"), (True, "False")]


@on_both_engines
def test_a_finished_call_names_the_kernel_that_was_mended_meanwhile(engine):
    answers = ["step", "def mended(x, by): return x * by", "impl scale CPU mended", "finish", "continue"]
    output = stopped(engine, "break scale if by == 3", answers)
    assert "mended" in output.partition("back from")[2]


@on_both_engines
def test_check_runs_through_breakpoints(engine):
    assert "break at" not in play(engine, MODEL, "break scale", "check --quick scale(ones(2))")[2]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("break nosuch", "there is no op nosuch"),
        ("break nosuch*", "no op matches"),
        ("break relu self > 0", "only `if CONDITION`"),
        ("break relu if self >", "no Python expression"),
        ("debug", "nothing has raised"),
    ],
)
def test_a_mistake(text, said):
    assert said in failure(start(), text).message


@pytest.fixture(params=["embedded", "pytorch"])
def terminal(request, tmp_path):
    options = ["--torch"] if request.param == "pytorch" and request.getfixturevalue("torch") else []
    (tmp_path / "model.ops").write_text(MODEL)
    with Terminal(*options, "--load", "model.ops", cwd=tmp_path, rows=100) as started:
        started.wait_for("Ctrl-D")
        yield started


def enter(terminal, text, prompt):
    terminal.wait_until(lambda: terminal.cursor_line.endswith(prompt))
    terminal.send(text + "\r")
    terminal.wait_until(
        lambda: any(line.rstrip().endswith(text) for line in terminal.screen.display[: terminal.screen.cursor.y])
    )


def test_in_a_terminal_a_conditional_break_is_mended(terminal):
    enter(terminal, "break scale if by == 3", " ")
    enter(terminal, "print('got', model(ones(1)).item())", " ")
    enter(terminal, "impl scale CPU lambda x, by: x * by", "(break) ")
    enter(terminal, "continue", "(break) ")
    terminal.wait_for("got 9.0")
    assert terminal.text.count("break at user::scale") == 1


@pytest.mark.parametrize("opening", ["debug", "import pdb; pdb.pm()"])
def test_in_a_terminal_the_debugger_opens_the_kernel_that_raised(terminal, opening):
    enter(terminal, "impl scale CPU lambda x, by: [][int(by)]", " ")
    enter(terminal, "model(ones(1))", " ")
    terminal.wait_for("IndexError")
    enter(terminal, opening, " ")
    enter(terminal, "p by * 21", "(Pdb) ")
    terminal.wait_for("42.0")
    assert "<lambda>()" in terminal.text


def test_in_a_terminal_breakpoint_stops_in_a_kernel(terminal):
    enter(terminal, "impl scale CPU lambda x, by: (breakpoint(), x * by)[1]", " ")
    enter(terminal, "print('got', scale(ones(1)).item())", " ")
    enter(terminal, "c", "(Pdb) ")
    terminal.wait_for("got 2.0")
    assert "(Pdb) c" in terminal.text
