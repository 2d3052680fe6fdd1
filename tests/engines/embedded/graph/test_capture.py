import inspect
from collections import defaultdict, namedtuple
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
from support.graphs import Shell, compare_three_ways

from opshell import OpshellError
from opshell.engines.embedded.graph.state import graphs_of
from opshell.engines.embedded.tensor.memory import TensorMemory
from opshell.engines.embedded.tensor.tensor import Tensor

OPS = """
define parts(Tensor[] xs, *, float by=2.0) -> (Tensor, Tensor[], int)
impl parts CPU lambda xs, by: (xs[0] * by, [x + 1 for x in xs], int((xs[0] > 0).sum()))
define positives(Tensor x) -> Tensor
impl positives CPU lambda x: x[x > 0]
define rows(Tensor x) -> Tensor[]
impl rows CPU lambda x: [row.copy() for row in x if row > 0]
define sizes(Tensor x) -> int[]
impl sizes CPU lambda x: list(x.shape)
define first_negative(Tensor x) -> int?
impl first_negative CPU lambda x: int(x.argmin()) if x.min() < 0 else None
define average(Tensor x) -> float
impl average CPU lambda x: x.mean()
define scaled(Tensor x, float by) -> Tensor
impl scaled CPU lambda x, by: x * by * (type(by) is float)
"""


@pytest.fixture(scope="module")
def shell():
    return Shell(OPS)


def test_it_prints_with_the_functions_own_names(shell):
    def function(input, others):
        a = input.detach()
        first, rest, count = shell.parts([a, others[0]], by=3)
        first.add_(1)
        return {"sum": first + rest[1], "count": count}

    text = str(shell.capture(function, shell.ones(2), [shell.ones(2)]))
    assert [line.partition("  #")[0].rstrip() for line in text.splitlines()] == [
        "graph(%input : Tensor, %others : Tensor):",
        "  %a : Tensor = aten::detach(%input)",
        "  %first : Tensor, %1 : Tensor, %2 : Tensor, %count : int = user::parts([%a, %others], by=3.0)",
        "  %first.1 : Tensor = aten::add_.Tensor(%first, 1)",
        "  %3 : Tensor = aten::add.Tensor(%first.1, %2)",
        "  return ({'sum': %3, 'count': %count})",
    ]
    assert text.splitlines()[1].endswith("# float32[2]")


def test_lists_several_results_and_numbers(shell):
    Pair = namedtuple("Pair", "left right")

    def function(x, y):
        first, rest, count = shell.parts([x, y * 2])
        return Pair(first + rest[1], {"count": count, "rest": rest, "max": x.max(0), "fixed": (None, "text", 1.5)})

    compare_three_ways(shell, function, *[(shell.randn(n), shell.randn(n)) for n in (4, 4, 9)])


def test_nested_and_keyword_arguments(shell):
    def function(batch, *, scale):
        return batch["x"] * scale + sum(batch["others"])

    one = shell.ones(1)
    graph = shell.capture(function, {"x": one, "others": [one]}, scale=2)
    for callee in (graph, shell.static(graph)):
        assert callee({"x": one * 3, "others": [one]}, scale=2).item() == 7
        assert callee({"x": one, "others": [one, one]}, scale=2).item() == 4
        assert callee({"others": [one], "x": one * 3}, scale=5).item() == 16
        assert callee({"x": one, "others": [one]}, scale=one * 9).item() == 10
        with pytest.raises(TypeError, match="scale"):
            callee({"x": one, "others": []})


def test_capturing_changes_no_tensor_and_draws_no_random_number(shell):
    class State:
        steps = shell.zeros(2)

    def function(x):
        State.steps += 1
        x[0].zero_()
        return x.t_() + shell.rand(2)

    x, steps = shell.ones(2, 3), State.steps
    shell.manual_seed(1)
    shell.capture(function, x)
    drawn = shell.rand(1).item()
    assert x.tolist() == [[1] * 3] * 2 and State.steps is steps and steps.tolist() == [0, 0]
    shell.manual_seed(1)
    assert shell.rand(1).item() == drawn


def test_outer_tensors_are_read_and_written_at_each_call(shell):
    weight, calls = shell.ones(2), shell.zeros(1)

    def function(x):
        calls.add_(1)
        return x * weight

    graph = shell.capture(function, shell.ones(2))
    for callee in (graph, shell.static(graph)):
        weight.data = shell.ones(2)
        assert callee(shell.ones(2)).tolist() == [1, 1]
        weight.mul_(3)
        assert callee(shell.ones(2)).tolist() == [3, 3]
        weight.data = shell.full([2, 2], 5, dtype=shell.float64)
        assert callee(shell.ones(2)).tolist() == [[5, 5]] * 2
    assert calls.item() == 6


def test_one_tensor_in_two_roles_is_two_values(shell):
    x = shell.ones(1)
    assert shell.capture(lambda a, b: a - b + x, x, x)(x * 5, x * 2).item() == 4
    graph = shell.capture(lambda a: (a.float(), a), x)
    assert [tensor.dtype for tensor in graph(x.double())] == [shell.float32, shell.float64]


def test_tensors_made_inside_are_made_anew(shell):
    def function(x):
        total = shell.tensor([1.0, 2.0])
        total += x
        return total, shell.zeros(2).add_(x), shell.randn(2), x.data[[1, 0]] * shell.from_numpy(np.ones(2))

    compare_three_ways(shell, function, (shell.randn(2),), (shell.randn(2),))


@pytest.mark.parametrize(
    "line",
    [
        *("if x.sum() > 0: pass", "while x[0]: break", "x.sum().item()", "int(x[0])", "float(x[0])", "x.tolist()"),
        *("x.numpy()", "np.asarray(x)", "np.from_dlpack(x)", "np.sin(x)", "print(x)", "f'{x[0]:.2f}'", "1 in x"),
        *("[1, 2][x.argmax()]", "x[x.argmax()]", "x.narrow(0, 0, x.argmax())", "aten.equal(x, x)", "x.allclose(x)"),
        *("tensor(x)", "tensor([x[0], x[1]])", "x.data_ptr()", "outer.item()", "outer.tolist()", "max(x[0], x[1])"),
        *("x.nonzero().shape", "len(x[x > 0] * 2)", "x.masked_select(x > 0).numel()", "aten.size(x.nonzero(), 0)"),
        *("if parts([x])[2]: pass", "parts([x])[2] + 1", "x[parts([x])[2]]", "range(parts([x])[2])"),
        *("len(x.tensor_split(tensor([1]))[0])", "zeros(sizes(x))", "aten.view(x, sizes(x))"),
        *("average(x).is_integer()", "x.size(parts([x])[2])", "x.is_set_to(x)", "x.untyped_storage()", "x._base"),
        *("x.grad", "outer.grad = None", "x.grad_fn", "x.is_leaf", "x._version", "x.retain_grad()", "x.detach_()"),
        "__import__('copy').deepcopy(x)",
        *("x.sum().backward()", "x.requires_grad_()", "x.data = x * 2", "from_numpy(np.zeros(2))[0].add_(1)"),
        "aten.neg.default.redispatch(DispatchKeySet(DispatchKey.CPU), x)",
    ],
)
def test_what_depends_on_values_is_refused_with_the_line(shell, line):
    shell.run(f"outer = ones(1)\ndef peek(x):\n    x = x + 0\n    {line}\n    return x")
    with pytest.raises(RuntimeError, match="cannot capture peek") as refusal:
        shell.capture(shell.peek, shell.ones(2))
    assert isinstance(refusal.value, OpshellError)
    assert f"`{line}`" in str(refusal.value) and ":4)" in str(refusal.value)
    assert shell.ones(2).tolist() == [1, 1] and "shape" not in vars(shell.Tensor)


def test_a_refusal_cannot_be_swallowed(shell):
    def function(x):
        try:
            return x + 1 if x else x
        except RuntimeError:
            return x

    with pytest.raises(OpshellError, match="reads a tensor's value"):
        shell.capture(function, shell.ones(1))


def test_sizes_that_depend_on_values_may_flow_through(shell):
    def function(x):
        doubled = x * 2
        return (x[x > 0] * 2).sum() + doubled.t(), x.nonzero()[:, 0] + 1, shell.positives(doubled).exp()

    tensor = shell.tensor
    compare_three_ways(shell, function, *[(tensor(row),) for row in ([1.0, -2, 3], [0.0, 0, 1], [-1.0, 0, -1])])


def test_what_was_read_of_a_custom_ops_result_is_checked(shell):
    def by_length(x):
        return x * len(shell.positives(x))

    def by_count(x):
        return sum(shell.rows(x))

    def by_count_alone(x):
        return x * len(shell.rows(x))

    for function, message in (
        (by_length, "len.* was .* is .* now"),
        (by_count, "returned other results"),
        (by_count_alone, "returned other results"),
    ):
        graph = shell.capture(function, shell.tensor([1.0, -1]))
        for callee in (graph, shell.static(graph)):
            assert callee(shell.tensor([-3.0, 2])).tolist() == function(shell.tensor([-3.0, 2])).tolist()
            with pytest.raises(OpshellError, match=message):
                callee(shell.ones(2))


@pytest.mark.parametrize(
    "text",
    [
        *("x * x.shape[0]", "x / x.numel()", "x.view(len(x), -1) if x.is_contiguous() else x", "x * (x + 1).size(-1)"),
        *("x + 1 if x.dtype == float32 else x - 1", "x * x.stride(0)", "x + x.storage_offset()", "sum(x.unbind(0))"),
        *("sum(row for row in x)", "x[..., 0] * x.ndim", "zeros(x.shape) + x", "x * aten.size(x, 0)", "x.shape"),
    ],
)
def test_a_function_that_reads_a_layout_is_captured_again(shell, text):
    randn = shell.randn
    examples = [randn(2, 3), randn(3, 3)[1:], randn(4, 5), randn(3, 2).t(), randn(2, 3).double(), randn(2, 3, 2)]
    compare_three_ways(shell, eval(f"lambda x: {text}", shell.session.namespace), *[(x,) for x in examples])


def test_no_member_of_tensor_reads_its_state_unnoticed(shell):
    """A new member that touches a tensor's fields must be listed in graph/reading.py."""
    classes = Tensor.__mro__[:-1]
    members = {name: member for kind in classes for name, member in vars(kind).items()}
    fields = {name for kind in classes for name in inspect.get_annotations(kind)} | {"output_nr", "_offset"}
    fields -= {"_runtime"}

    def reads_state(name, member):
        code = getattr(getattr(member, "fget", member), "__code__", None)
        return not name.startswith("_") if code is None else not fields.isdisjoint(code.co_names)

    readers = {name for name, member in members.items() if reads_state(name, member)}
    same_for_all = {"is_sparse", "is_quantized", "is_nested", "__dlpack_device__"}
    out_of_reach = {name for name in readers if name.startswith("_") and not name.endswith("__")}
    with graphs_of(shell.runtime).readers.installed():
        watched = set(vars(shell.Tensor))
    assert {"shape", "grad_fn", "numpy"} <= readers
    assert readers - same_for_all - out_of_reach - watched == set()


def test_each_question_about_a_layout_is_guarded(shell):
    same_for_all = {"layout", "is_sparse", "is_quantized", "is_nested"}
    refused = {"data_ptr", "is_set_to", "untyped_storage"}
    names = {name for name in vars(TensorMemory) if not name.startswith("_")} - same_for_all - refused

    def ask(x, name):
        if callable(found := getattr(x, name)):
            found()

    assumptions = {name: shell.capture(ask, shell.ones(2), name).first.program.assumptions for name in names}
    assert [name for name in names if assumptions[name].facts is None] == []


def test_the_function_runs_again_only_when_it_must(shell):
    runs = []
    blind = shell.capture(lambda x: runs.append("blind") or x.contiguous() + 1, shell.ones(2))
    curious = shell.capture(lambda x: runs.append("curious") or x + len(x), shell.ones(2))
    for size in (2, 3, 3, 2):
        blind(shell.ones(size)), curious(shell.ones(size))
    assert runs == ["blind", "curious", "curious"]


def test_gradients_flow_through_the_interpreter(shell):
    def function(x):
        with shell.no_grad():
            scale = x * 2
        return (x * scale).sum()

    x = shell.tensor([1.0, 3.0], requires_grad=True)
    shell.capture(function, shell.ones(2))(x).backward()
    assert x.grad.tolist() == [2, 6]


def test_autocast_inside_and_around(shell):
    def inside(x):
        with shell.autocast("cpu", shell.float16):
            product = x @ x
        return product, x @ x

    x = shell.ones(2, 2)
    graph = shell.capture(inside, x)
    for callee in (graph, shell.static(graph)):
        for _ in range(3):
            assert [each.dtype for each in callee(x)] == [shell.float16, shell.float32]
    graph = shell.capture(lambda x: (x @ x).relu() + 1, x)
    for callee in (graph, shell.static(graph)):
        for dtype in (shell.float16, shell.bfloat16, shell.float16, shell.bfloat16):
            with shell.autocast("cpu", dtype):
                assert callee(x).dtype is dtype
            assert callee(x).dtype is shell.float32


@pytest.mark.parametrize(
    ("body", "around"),
    [
        ("with enable_grad(): return x * 2", "no_grad()"),
        ("with inference_mode(False): return x * 2", "inference_mode()"),
        ("with exclude_keys(DispatchKeySet(DispatchKey.AutocastCPU)): return x @ x", "autocast('cpu')"),
        ("return x + 1 if (x @ x).dtype == float32 else x - 1", "autocast('cpu')"),
        ("return x + 1 if (x * 1).requires_grad else x - 1", "no_grad()"),
    ],
)
def test_a_function_that_can_notice_the_mode_is_captured_again_in_another(shell, body, around):
    shell.run(f"def f(x):\n    {body}\nx = ones(2, 2, requires_grad=True)\ngraph = capture(f, x)")
    shell.run(f"with {around}:\n    results = f(x), graph(x)")
    eager, replayed = ((y.tolist(), y.dtype, y.requires_grad, y.is_inference()) for y in shell.results)
    assert replayed == eager


def test_a_function_that_reads_a_layout_is_captured_again_when_a_kernel_changes():
    shell = Shell("graph = capture(lambda x: x + 1 if x.relu().dtype == float32 else x - 1, ones(1))")
    shell.run("impl relu CPU lambda self: self.astype('float64')")
    assert shell.graph(shell.ones(1)).item() == 0


@pytest.mark.parametrize("kind", [SimpleNamespace, partial(defaultdict, int)])
def test_an_argument_whose_contents_have_changed_is_captured_again(shell, kind):
    options = kind(by=2, bias=shell.ones(1))
    contents = options if isinstance(options, dict) else vars(options)
    graph = shell.capture(lambda x, _: x * contents["by"] + contents["bias"], shell.ones(1), options)
    contents["by"] = 5
    assert graph(shell.ones(1), options).item() == 6
    contents["bias"] = shell.zeros(1)
    assert graph(shell.ones(1), options).item() == 5


def test_a_memory_format_prints_as_its_name(shell):
    assert "memory_format=contiguous_format)" in str(shell.capture(lambda x: x.contiguous(), shell.ones(1)))


def test_graphs_inside_graphs(shell):
    inner = shell.static_of(lambda x: x * len(x), shell.ones(2))
    outer = shell.capture(lambda x: inner(x) + 1, shell.ones(2))
    assert [node.op.name() for node in outer.nodes] == ["aten::mul.Tensor", "aten::add.Tensor"]
    assert outer(shell.ones(3)).tolist() == [4, 4, 4]


def test_a_functionalized_function_is_captured_without_its_writes(shell):
    def function(x):
        y = x + shell.tensor([1.0, 2.0])
        y[0].mul_(2)
        return y

    pure = shell.functionalize(function)
    assert not any(node.schema.is_mutable for node in shell.capture(pure, shell.ones(2, 2)).nodes)
    compare_three_ways(shell, pure, (shell.randn(2, 2),), (shell.randn(2, 2),), (shell.randn(3, 2),))
    fast = shell.static_of(function, shell.ones(2, 2))
    assert shell.functionalize(fast)(shell.ones(2, 2)).tolist() == [[4, 6], [2, 3]]


def test_a_removed_or_redefined_op_is_named_before_anything_runs():
    shell = Shell("define f(Tensor x) -> Tensor\nimpl f CPU lambda x: x * 2")
    x, op = shell.ones(1), shell.f
    graph = shell.capture(lambda x: op(x.add_(1)), x)
    fast = shell.static(graph)
    fast(shell.ones(1))
    for change, fate in (("remove f", "removed"), ("define f(Tensor x, int n) -> Tensor", "redefined, as .*int n")):
        shell.run(change)
        for callee in (graph, fast, lambda x: shell.static(graph)):
            with pytest.raises(OpshellError, match=f"user::f .* was {fate}"):
                callee(x)
        shell.run("undo")
        assert (x.item(), graph(shell.ones(1)).item(), fast(shell.ones(1)).item()) == (1, 4, 4)


@pytest.mark.parametrize(
    ("call", "kind", "message"),
    [
        ("capture(ones(1))", TypeError, "takes a function first"),
        ("static(lambda x: x)", TypeError, "static takes a graph"),
        ("capture(lambda x: np.ones(1), ones(1))", RuntimeError, "returns a ndarray"),
        ("capture(lambda: manual_seed(1))", RuntimeError, "it calls manual_seed"),
    ],
)
def test_a_bad_call_is_named(shell, call, kind, message):
    with pytest.raises(kind, match=message):
        shell.run(call)


@pytest.mark.parametrize(
    "use",
    [
        *("x * n", "n * x", "n - x", "x.add(x, alpha=n)", "x.clamp(max=n)", "x / mean", "x > mean", "scaled(x, n)"),
        *("x[:n] * 2", "x.narrow(0, 0, n).sum() + x", "zeros([n, 2]) + 1", "x.roll(n).relu()", "(x * 2)[n:].exp()"),
        *("parts([x], by=mean)[0]", "x.clone().mul_(n) + 1", "(x * n).shape[0] + x", "(x * n, n)", "x[x > 0] * n"),
    ],
)
def test_a_number_from_a_custom_op_is_carried_to_the_next(shell, use):
    shell.run(f"def carry(x):\n    n, mean = parts([x])[2], average(x)\n    return {use}")
    rows = ([1.0, -2, 3], [4.0, 5, 6], [-1.0, 0, 7], [2.0, 1, -3, 4])
    compare_three_ways(shell, shell.carry, *[(shell.tensor(row),) for row in rows])


def test_a_size_that_follows_from_such_a_number_is_checked(shell):
    graph = shell.capture(lambda x: x * len(x[: shell.parts([x])[2]]), shell.tensor([1.0, -1]))
    for callee in (graph, shell.static(graph)):
        assert callee(shell.tensor([-3.0, 2])).tolist() == [-3, 2]
        with pytest.raises(OpshellError, match=r"was .*1.* when it was captured and is .*2.* now"):
            callee(shell.ones(2))


def test_an_optional_number_that_turns_into_none_is_noticed(shell):
    graph = shell.capture(lambda x: x if shell.first_negative(x) is None else -x, shell.tensor([-1.0]))
    for callee in (graph, shell.static(graph)):
        assert callee(shell.tensor([-2.0])).tolist() == [2]
        with pytest.raises(OpshellError, match="first_negative returned other results"):
            callee(shell.ones(1))


def test_a_tensor_of_another_session_is_refused(shell):
    fast = shell.static_of(lambda x: x + 1, shell.ones(1))
    with pytest.raises(OpshellError, match="another session"):
        fast(Shell().ones(1))


def test_a_function_that_reads_the_keys_is_captured_anew_for_others(shell):
    graph = shell.capture(lambda x: shell.dispatch_keys(x).has(shell.DispatchKey.CPU), shell.ones(1))
    assert graph(shell.ones(1)) is True and graph(shell.ones(1, device="meta")) is False
