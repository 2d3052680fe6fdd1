"""The `gradient` aspect finds each kind of wrong gradient, and passes the right ones at their awkward points."""

from unittest import mock

import pytest
from support.checked_ops import BINARY, UNARY, op, script_of
from support.checking import labels, on_engine, report_of, with_small_sizes
from support.shell import start

SQUARE, DOUBLE = "lambda x: x * x", "lambda x: x + x"
MATRIX = "NAME(tensor([[0.5, -1.25, 2.0], [1.5, 0.75, -0.25]]))"
SYMMETRIC = "tensor([[2.0, 0.5, 0.25], [0.5, 3.0, 1.0], [0.25, 1.0, 4.0]])"
SAME_SHAPES = "assert x.shape == y.shape; "
ONLY_HALF = "assert x.dtype == np.float16; return x * x"


def checked(case, flags="--quick", run=with_small_sizes):
    """The findings about gradients by code and severity, and the report of the op."""
    script, what = script_of("f", case)
    report, _ = run(start(script), report_of, f"{flags} {what}")
    found = [each for each in report["problems"] if any(word in each["code"] for word in ("grad", "backward"))]
    return {(each["code"], each["severity"]): each["message"] for each in found}, report["ops"][0]


def at_4097(session, work, *args):
    """A sum of ones in float16 stalls at 2,048."""
    with mock.patch("opshell.tools.check.sizes._POWERS", [12]):
        return work(session, *args)


def registered(backward, setup="None"):
    functions = f"lambda ctx, g: {backward}, setup_context=lambda ctx, inputs, output: {setup}"
    return f'register_autograd("user::NAME", {functions})'


def with_ctx(forward, save, backward):
    return op(UNARY, forward, registered(backward, f"setattr(ctx, 'kept', {save})"))


WRONG, WRITES = ("wrong-gradient", "error"), ("backward-mutation", "error")
FAULTY = {
    "strides_of_the_incoming_gradient": (
        op(UNARY, DOUBLE, backward="lambda g, x: g * (2 if g.is_contiguous() else 1)", check=MATRIX),
        WRONG,
        "when the incoming gradient is strided than when it is contiguous",
    ),
    "incoming_gradient_of_a_sum": (
        op(UNARY, DOUBLE, backward="lambda g, x: g * (2 if any(g.stride()) or g.dim() < 2 else 1)", check=MATRIX),
        WRONG,
        "as after .sum()",
    ),
    "writes_its_argument": (
        op(UNARY, DOUBLE, backward="lambda g, x: (x.detach().numpy().fill(0), 2 * g)[1]"),
        WRITES,
        "writes to its argument x",
    ),
    "writes_the_incoming_gradient": (op(UNARY, DOUBLE, backward="lambda g, x: g.mul_(2)"), WRITES, "incoming gradient"),
    "writes_what_was_saved": (
        with_ctx(SQUARE, "2 * inputs[0].detach()", "ctx.kept.mul_(g).clone()"),
        WRITES,
        "what the forward saved",
    ),
    "only_in_16_bits": (
        op(UNARY, SQUARE, backward="lambda g, x: g * x * (3 if x.dtype == float16 else 2)"),
        WRONG,
        "in float16",
    ),
    "of_an_op_that_takes_only_16_bits": (
        op(UNARY, ONLY_HALF, backward="lambda g, x: 4 * g * x", check=MATRIX[:-1] + ".half())"),
        WRONG,
        "finite differences",
    ),
    "one_element_of_many": (
        op(
            UNARY,
            DOUBLE,
            backward="lambda g, x: 2 * g * (arange(g.numel()) != 700).reshape(g.shape)",
            check="NAME(arange(1000).float())",
        ),
        WRONG,
        "x[700]",
    ),
    "second_derivative": (
        op(UNARY, SQUARE, backward="lambda g, x: g * (x + x.detach())"),
        WRONG,
        "has the second derivative",
    ),
    "no_second_derivative": (
        with_ctx(SQUARE, "2 * inputs[0].detach()", "g * ctx.kept"),
        ("missing-double-backward", "warning"),
        "silently 0",
    ),
    "complex_without_the_conjugate": (
        op(UNARY, SQUARE, backward="lambda g, x: 2 * g * x", check="NAME(tensor([1 + 2j, -0.5j]))"),
        WRONG,
        "finite differences",
    ),
    "division_by_a_zero_that_cancels": (
        op(UNARY, SQUARE, backward="lambda g, x: 2 * g * x * x / x", check="NAME(tensor([0.0, 1.0]))"),
        ("wrong-gradient", "warning"),
        "gives nan",
    ),
    "only_when_both_require_one": (
        op(BINARY, SAME_SHAPES + "return x + y", registered("(g, g * (1 + all(ctx.needs_input_grad)))")),
        WRONG,
        "when x and y all require a gradient",
    ),
    "saved_in_a_global": (
        op(UNARY, SQUARE, "kept = {}", registered("2 * g * kept['x']", "kept.update(x=inputs[0])")),
        WRONG,
        "if the op is called again before it",
    ),
    "draws_its_random_numbers_again": (
        op(
            UNARY,
            None,
            "impl --tensors NAME CPU lambda x: x * rand(x.shape)",
            backward="lambda g, x: g * rand(x.shape)",
        ),
        WRONG,
        "finite differences",
    ),
    "long_sum_in_16_bits": (
        op(
            BINARY,
            "assert x.ndim == 1 and y.ndim == 0 and x.dtype == y.dtype; return x + y",
            "in_order = lambda g: tensor(np.add.accumulate(g.detach().numpy())[-1]) if g.dtype == float16 else g.sum()",
            backward="lambda g, x, y: (g, in_order(g))",
            check="NAME(ones(3), tensor(1.0))",
        ),
        ("wrong-gradient", "warning"),
        "for y in float16",
    ),
    "second_derivative_after_a_warning": (
        op(UNARY, SQUARE, backward="lambda g, x: g * (x + x.detach()) * x / x", check="NAME(tensor([0.0, 1.0]))"),
        WRONG,
        "has the second derivative",
    ),
    "flat_at_the_sample": (
        op(UNARY, "lambda x: np.maximum(x, 0)", backward="lambda g, x: g", check="NAME(-tensor([0.5, 0.25, 1, 2]))"),
        WRONG,
        "finite differences",
    ),
    "transposed_at_a_symmetric_sample": (
        op(UNARY, DOUBLE, backward="lambda g, x: 2 * g.t() if g.shape == (2, 2) else 2 * g", check="NAME(ones(2, 2))"),
        WRONG,
        "finite differences",
    ),
}

SOUND = {
    "takes_only_16_bits": op(UNARY, ONLY_HALF, backward="lambda g, x: 2 * g * x", check=MATRIX[:-1] + ".half())"),
    "complex": op(UNARY, "lambda x: x * 3", backward="lambda g, x: 3 * g", check="NAME(tensor([1 + 2j, -0.5j]))"),
    "reads_one_triangle": op(
        UNARY,
        "assert x.ndim == 2 and x.shape[0] == x.shape[1]; return np.tril(x) + np.tril(x, -1).T",
        backward="lambda g, x: (g + g.t()) / 2",
    ),
    "counts_on_a_symmetric_argument": op(
        BINARY,
        "assert x.ndim == 2 and y.ndim == 1; return y @ x @ y",
        backward="lambda g, x, y: (g * y[:, None] * y, 2 * g * (x * y).sum(1))",
        check=f"NAME({SYMMETRIC}, tensor([1.0, -2.0, 0.5]))",
    ),
    "median_of_ties": op(
        UNARY,
        "assert x.shape == (3,); return np.median(x)",
        backward="lambda g, x: g * (arange(3) == int(np.argsort(x.detach().float().numpy())[1]))",
        check="NAME(ones(3))",
    ),
    "the_same_tensor_twice": op(
        BINARY, "lambda x, y: x * y", backward="lambda g, x, y: (g * y, g * x)", check="NAME(*[ones(2)] * 2)"
    ),
}


@pytest.mark.parametrize("name", FAULTY)
def test_finds(name):
    case, finding, words = FAULTY[name]
    found, report = checked(case, "", at_4097) if name == "long_sum_in_16_bits" else checked(case)
    assert words in found.get(finding, ""), found
    assert report["aspects"]["gradient"] == ("passed" if finding[0] == "missing-double-backward" else "failed")


@pytest.mark.parametrize("name", SOUND)
def test_passes(name):
    found, report = checked(SOUND[name], "")
    assert [message for (_, severity), message in found.items() if severity == "error"] == []
    assert report["aspects"]["gradient"] == "passed"


@pytest.mark.parametrize("scale", ["4", "127 / np.abs(x).max()", "15 / np.ptp(x, -1, keepdims=True)"])
def test_a_straight_through_gradient_is_not_judged(scale):
    kernel = f"scale = {scale}; return np.round(x * scale) / scale"
    found, report = checked(op(UNARY, kernel, backward="lambda g, x: g", check=MATRIX))
    assert found == {}
    assert any(words in report["skipped"]["gradient"] for words in ("step functions", "too uncertain"))


@pytest.mark.parametrize("kernel", ["np.sign(x)", "(x > 0).astype(x.dtype)", "np.sign(x - 0.5)"])
def test_the_straight_through_gradient_of_one_step_is_not_judged(kernel):
    found, report = checked(op(UNARY, f"return {kernel}", backward="lambda g, x: g", check=MATRIX))
    assert found == {}
    assert "step functions" in report["skipped"]["gradient"]


@pytest.mark.parametrize("kernel", ["np.clip(8 * x, -1, 1)", "np.where(x > 0, x + 1, 0 * x)", "np.maximum(x, 0)"])
def test_a_flat_part_is_no_excuse_for_a_wrong_gradient(kernel):
    found, _ = checked(op(UNARY, f"return {kernel}", backward="lambda g, x: g", check=MATRIX))
    assert ("wrong-gradient", "error") in found


def test_a_real_op_that_takes_complex_numbers_by_accident_gets_no_finding():
    found, report = checked(op(UNARY, SQUARE, backward="lambda g, x: 2 * g * x"), "")
    assert found == {}
    assert report["aspects"]["gradient"] == "passed"


def test_the_engines_own_derivative_is_not_judged():
    found, report = checked(("", "--device cpu aten.abs(zeros(2))"))
    assert found == {}
    assert report["skipped"]["gradient"] == "its derivative is PyTorch's own"


def test_a_device_gradient_is_held_against_the_cpus():
    script = "impl cos toy lambda self: np.sin(self)\nimpl sin toy lambda self: np.sin(self)"
    found, _ = checked((script, 'aten.sin(ones(2, device="toy", requires_grad=True))'))
    assert "differs from the CPU's" in found[WRONG]


IN_PLACE = """
class Scale(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.mark_dirty(x)
        with torch._C._AutoDispatchBelowAutograd():
            return f_(x)
    @staticmethod
    def backward(ctx, grad):
        return {backward}
define f_(Tensor(a!) x) -> Tensor(a!)
impl --tensors f_ CPU lambda x: x.mul_(3)
impl f_ Autograd Scale.apply
"""


def of_in_place_op(session, backward):
    session.run(IN_PLACE.format(backward=backward))
    return report_of(session, "--quick f_(randn(3))")[0]


@pytest.mark.parametrize(
    ("backward", "status", "errors"),
    [("3 * grad", "passed", set()), ("2 * grad", "failed", {"error[wrong-gradient]"}), ("1 / 0", "skipped", set())],
)
def test_an_in_place_op_with_an_autograd_kernel_of_its_own(backward, status, errors):
    report = on_engine("pytorch", of_in_place_op, backward)
    assert (report["ops"][0]["aspects"]["gradient"], labels(report["problems"], "error")) == (status, errors)


def test_an_op_that_writes_without_an_autograd_kernel_is_skipped_with_that_reason():
    _, report = checked(op("(Tensor(a!) x) -> Tensor(a!)", "x *= 3; return x", ""))
    assert report["skipped"]["gradient"] == "it writes to its arguments, and has no autograd kernel of its own"


def test_a_gradient_that_could_not_be_judged_beside_one_that_passed_gets_a_note():
    kernel = SAME_SHAPES + "return x + np.round(y * 4) / 4"
    _, report = checked(op(BINARY, kernel, backward="lambda g, x, y: (g, g)", check="NAME(randn(4), randn(4))"))
    assert report["aspects"]["gradient"] == "passed"
    assert any("tested in part: its results are step functions of y" in note for note in report["notes"])


@pytest.mark.parametrize(("name", "is_wrong"), [("padding_idx", False), ("row", True)])
def test_only_the_padding_row_of_an_embedding_may_get_no_gradient(name, is_wrong):
    kernel = f"assert x.shape == (2, 3) and {name} == 1; return x * 2"
    backward = registered("(2 * g * tensor([[1.0], [0.0]]).to(g.dtype), None)")
    found, _ = checked(op(f"(Tensor x, int {name}) -> Tensor", kernel, backward, check=MATRIX[:-1] + ", 1)"))
    assert (WRONG in found) == is_wrong
