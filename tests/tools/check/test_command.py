"""The command: what it takes, what it prints, and what it leaves as it was."""

import contextlib
import json

import pytest
from support.checking import findings
from support.shell import failure, opshell, snapshot, start
from support.torch_sessions import after

from opshell.tools.check.codes import CODES

BACKEND = """
backend toy
impl add.Tensor toy lambda self, other, alpha: self + alpha * other
impl mm toy lambda self, mat2: self @ mat2
define twice(Tensor x) -> Tensor
impl twice CPU,toy lambda x: x + x
"""
FAULTY_NEG = 'impl neg toy lambda self: -self.ravel("K").reshape(self.shape)\n'

VANDAL = """
impl hardsigmoid CPU:
    print("running")
    np.random.rand(), rand(1)
    self[...] = 0
    return self.copy()
x, w = tensor([1.0, -2.0, 3.0]), ones(3, requires_grad=True)
product = (w * x).sum()
def draw():
    return rand(1).item(), np.random.rand()
manual_seed(1); np.random.seed(1); expected = draw()
manual_seed(1); np.random.seed(1)
"""
CHECKS = [f"check --quick {call}" for call in ("aten.hardsigmoid(x[1:])", "x.add_(w)", "x.unsqueeze_(0)", "w * x")]
UNTOUCHED = "print(x.tolist(), w.grad, draw() == expected); product.backward(); print(w.grad.tolist())"
AS_IT_WAS = "[1.0, -2.0, 3.0] None True\n[1.0, -2.0, 3.0]"


def test_a_sound_backend_passes_with_warnings_of_other_dtypes_and_of_an_op_without_gradient():
    problems, passed = findings(start(BACKEND))
    assert passed
    assert [(each["code"], each["severity"], each["op"]) for each in problems] == [
        ("wrong-dtype", "warning", "aten::add.Tensor"),  # on booleans
        ("wrong-dtype", "warning", "aten::mm"),  # on bfloat16
        ("missing-autograd", "warning", "user::twice"),
    ]


def test_a_faulty_backend_fails_with_its_json_and_the_same_in_every_run():
    first, second = (opshell("-c", f"{BACKEND}{FAULTY_NEG}check --json --quick\nprint('went on')") for _ in range(2))
    assert (first.returncode, first.stdout) == (1, second.stdout)
    error = json.loads(first.stdout)["problems"][0]
    assert (error["code"], error["severity"], error["op"], error["line"]) == ("wrong-result", "error", "aten::neg", 7)


def test_the_progress_counts_ops():
    session, steps = start(BACKEND), []
    session.output.progress = lambda label, total: steps.append(total) or contextlib.nullcontext(steps.append)
    session.run("check --quick")
    assert steps == [3, 1, 2, 3]


def test_the_call_is_shrunk():
    session = start("backend toy\n" + FAULTY_NEG)
    (problem,), _ = findings(session, '-randn(5, 40, 30, dtype=float64, device="toy")')
    sample = session.run(problem["call"].removeprefix("aten.neg"))
    assert (sample.shape, sample.stride(), str(sample.dtype)) == ((2, 2), (1, 2), "float32")


@pytest.mark.parametrize(
    ("backward", "numbers", "words"),
    [
        ("g * 3", "gives 3 for x[0], but finite differences give 2", ".sum().backward()"),
        ("g * 0 + 2", "gives 2 for x[0]", "only if the incoming one is all ones"),
    ],
)
def test_a_wrong_gradient_is_shown_for_the_sum_if_it_can_be(backward, numbers, words):
    session = start(f'{BACKEND}register_autograd("user::twice", lambda ctx, g: {backward})')
    (problem,), _ = findings(session, "twice")
    assert numbers in problem["message"]
    assert words in problem["hint"]


def test_nothing_is_changed_and_kernels_print_once(capsys):
    session = start(VANDAL)
    before, order = snapshot(session), session.workspace.engine.own_kernels()
    assert [session.interact(text) for text in CHECKS] == [False, True, True, True]
    assert capsys.readouterr().out == "running\n"
    session.run(UNTOUCHED)
    assert capsys.readouterr().out.strip() == AS_IT_WAS
    assert (snapshot(session), session.workspace.engine.own_kernels()) == (before, order)


def test_nothing_is_changed_on_pytorch(torch):
    first, *others, untouched = after(VANDAL, *CHECKS, UNTOUCHED)
    assert first.count("running") == 1
    assert "undeclared-mutation" in first
    assert all("no problems" in output for output in others), others
    assert untouched == AS_IT_WAS


@pytest.mark.parametrize("what", ["twice", "user::twice", "ops.user.twice.default", "held", "twice(ones(2)).sum()"])
def test_ways_to_name_an_op(what):
    problems, _ = findings(start(BACKEND + "held = ops.user.twice.default"), f"--quick {what}")
    assert [each["op"] for each in problems] == ["user::twice"]


def test_an_aten_name_means_the_overloads_with_own_kernels():
    assert start(BACKEND).run("check --quick add").subject == "aten::add.Tensor"


def test_an_op_without_a_valid_sample_does_not_pass_in_silence():
    session = start("define picky(Tensor x) -> Tensor\nimpl picky CPU:\n    assert x.shape == (7, 7)\n    return x > 0")
    (problem,), passed = findings(session, "picky")
    assert (problem["code"], problem["severity"], passed) == ("unchecked", "warning", True)
    assert findings(session, "picky(ones(7, 7))") == ([], True)


def test_a_pytorch_kernel_that_trusts_its_arguments_cannot_end_the_session(torch):
    report, alive = after("", "check --quick aten._sobol_engine_initialize_state_.default", "print('alive')")
    assert "error[crash]" not in report and "_sobol_engine_initialize_state_" in report
    assert alive == "alive"


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("check", "no current backend"),
        ("check rellu", "there is no op rellu"),
        ("check 1 + 1", "calls no op"),
        ("check aten.relu(ones(2), nothing)", "nothing"),
        ("check ones(2) + ones(3)", "broadcast"),
    ],
)
def test_bad_input(text, words):
    session = start()
    assert words in failure(session, text).message
    assert not session.output.records


@pytest.mark.parametrize("code", CODES)
def test_help_explains_each_code(code):
    assert start().run(f"help {code}").sections[-1].text == CODES[code]
