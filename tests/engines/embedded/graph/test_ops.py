"""Each native and out= op, eagerly, interpreted and static, on several shapes, layouts and dtypes."""

import pytest
from support.graphs import Shell, compare_three_ways, steps_of

from opshell.engines.embedded.graph.out_kernels import RECIPES

UNARY = "exp expm1 log log2 log10 log1p sqrt square reciprocal sin cos tan sinh cosh tanh floor ceil trunc neg abs atan"
UNARY += " round relu sigmoid rsqrt"

# The last op of each is the one under test. x and y are matrices of one shape.
OUT = [
    *(f"aten.{name}(x)" for name in (*UNARY.split(), "silu", "zeros_like", "ones_like", "clone", "sum", "mean")),
    *(f"aten.{name}_(x + y)" for name in (*UNARY.split(), "zero")),
    *(f"aten.{name}.Tensor(x, y)" for name in ("add", "sub", "mul", "div", "rsub", "eq", "ne", "lt", "le", "gt", "ge")),
    *(
        f"aten.{name}.Scalar(x, 0.3)"
        for name in ("add", "sub", "mul", "div", "rsub", "eq", "ne", "lt", "le", "gt", "ge")
    ),
    *(f"aten.{name}_.Tensor(x + 1, y)" for name in ("add", "sub", "mul", "div")),
    *(f"aten.{name}_.Scalar(x + 1, 2)" for name in ("add", "sub", "mul", "div", "pow", "fill")),
    *(f"aten.{name}(x + y, 0.3)" for name in ("clamp_min", "clamp_max", "clamp_min_", "clamp_max_", "full_like")),
    *(f"aten.{name}(x - y, -0.2, 0.4)" for name in ("clamp", "clamp_", "hardtanh", "hardtanh_")),
    *("x.clamp(max=0.1)", "x.maximum(y)", "x.minimum(y)", "x.abs() ** y", "x ** 2", "x ** 0.5", "x ** -3", "x + y[0]"),
    *("x[:, :1] * y[0]", "(x + 1).sub_(y[0])", "(x + 1).mul_(y[:, :1])", "x[:1] > y", "x[:1].add(y[0], alpha=2)"),
    *("x.add(y, alpha=3)", "(x * 2).sub(y * 3, alpha=0.5)", "x.add(2, alpha=3)", "aten.rsub(x, 2, 3)", "x * y.sum()"),
    *("x.mm(y.t())", "x @ y.t()", "x @ y[0]", "x[:, 0] @ y", "x[0] @ y[0]", "x.mv(y[0])", "x[None] @ y.t()"),
    *(
        "x[None].bmm(y.t()[None])",
        "x[0].addmm(x.t(), y)",
        "x[:, 0].addmv(x, y[0])",
        "x[0].baddbmm(x.t()[None], y[None])",
    ),
    *("aten.linear(x, y)", "aten.linear(x, y, y[:, 0])", "aten.linear(x[None], y, y[:, 0])", "aten.linear(x[0], y)"),
    *(
        "x.sum(0)",
        "x.sum(-1, True)",
        "x.mean(1)",
        "x.mean((0, 1), True)",
        "x.softmax(0)",
        "aten._softmax(x, -1, False)",
    ),
    *("aten.cat([x, y * 2, x], 1)", "x.t().contiguous()", "x.t().reshape(-1)", "x.t().flatten()", "x.double()"),
    *("x.to(device='cpu', dtype=int32)", "aten._to_copy(x, dtype=float16)", "tensor([1, 2])", "(x + 1).copy_(y[0])"),
    *("zeros(2, 3)", "ones(3, dtype=int64)", "full([2], 2.5)", "x.new_zeros([2])", "x.new_ones([2])"),
]
VIEWS = [
    *("x.detach()", "aten.alias(x)", "x.t()", "x.T", "x.mT", "x.transpose(0, 1)", "x.permute(1, 0)", "x.view(-1)"),
    *("x.reshape(-1, 1)", "x.flatten()", "x[1]", "x[1:, ::2]", "x[1][1]", "x.narrow(1, 1, 1)", "x.unsqueeze(1)"),
    *("x[:1].squeeze()", "x.expand(2, -1, -1)", "x.diagonal()", "x.unfold(1, 2, 1)", "x.unbind(1)", "x.split(2, 1)"),
    *("x.chunk(2)", "x.movedim(0, 1)", "x.to(float32)", "x[:0]"),
]


@pytest.fixture(scope="module")
def shell():
    return Shell()


@pytest.fixture(scope="module")
def examples(shell):
    randn = shell.randn
    return [
        (randn(3, 4), randn(3, 4)),
        (randn(5, 2), randn(5, 2)),
        (randn(3, 4, dtype=shell.float64), randn(3, 4, dtype=shell.float64)),
        (randn(4, 3).t(), randn(6, 9)[1:4, ::2][:, :4]),
        (shell.rand(65, 66) / 8, shell.rand(65, 66) / 8),
    ]


def function_of(shell, text):
    return eval(f"lambda x, y: {text}", shell.session.namespace)


@pytest.mark.parametrize("text", OUT)
def test_out_kernel(shell, examples, text):
    function = function_of(shell, text)
    fast = compare_three_ways(shell, function, *examples)
    assert steps_of(fast, *examples[0])[-1].how == "out="
    # Inside a graph its result lies in a buffer, and perhaps in its operand's.
    compare_three_ways(shell, lambda x, y: function(x * 1, y * 1).clone(), examples[0], examples[-1])


@pytest.mark.parametrize("text", VIEWS)
def test_native_view(shell, examples, text):
    function = function_of(shell, text)
    viewable = [each for each in examples if each[0].is_contiguous() or "view" not in text]
    fast = compare_three_ways(shell, function, *viewable)
    assert steps_of(fast, *examples[0])[-1].how == "native"

    def computed_from(views):
        return [view + 1 for view in (views if isinstance(views, tuple) else [views])]

    compare_three_ways(shell, lambda x, y: computed_from(function(x, y)), *viewable[:4])
    compare_three_ways(shell, lambda x, y: computed_from(function(x * 2, y)), *viewable[:4])


def test_every_out_kernel_is_tested(shell, examples):
    tested = {shell.capture(function_of(shell, text), *examples[0]).nodes[-1].op.full_name for text in OUT}
    assert set(RECIPES) - tested == set()


@pytest.mark.parametrize(
    "text",
    [
        "x.long() + y.long() * 3",
        "x.half() * 2 + y.half()",
        "x + y.double()",
        "x * y.double().sum()",
        "(x * 4).int() / 2",
        "(x + 1).add_(y, alpha=2)",
        "x.add_(y)",
        "x[0].addmm(x.t(), y, beta=2)",
        "x[:0] + 1",
        "(x * 2).as_strided([2], [1], 1) + 1",
        "(x * 2).view(int32) + 1",
        "x.sort(1)",
        "(x + 1).masked_fill_(y > 0, 0) * 2",
        "aten.add.out(x, y, out=zeros(0)) * 2",
        "(x + 1).unsqueeze_(0) * y",
        "x.t_() + 1",
        "aten.where(x > 0, x, y * 2) + 1",
        "aten.layer_norm(x * 2, [x.shape[1]]) + 1",
        "x / 0",
        "(x + 1)[:, 1].neg_() * 2",
    ],
)
def test_what_out_kernels_do_not_cover(shell, examples, text):
    chosen = [each for each in examples if each[0].is_contiguous() or "view" not in text]
    compare_three_ways(shell, function_of(shell, text), *chosen)
