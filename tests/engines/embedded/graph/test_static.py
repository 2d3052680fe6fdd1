import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.graphs import Shell, compare_three_ways, hows, steps_of
from support.shell import as_json, failure

from opshell import OpshellError
from opshell.engines.embedded.graph.static import MOST_PLANS
from opshell.render import plain


@pytest.fixture
def shell():
    return Shell()


def layer(x, w):
    return ((x @ w + 1).relu() @ w.t()).tanh() * 2


def test_only_nodes_without_effects_are_dropped(shell):
    shell.run(
        "calls = []\n"
        "define pure(Tensor x) -> Tensor\nimpl pure CPU lambda x: calls.append('pure') or x + 1\n"
        "define log(Tensor x) -> ()\nimpl log CPU lambda x: calls.append('log')\n"
        "define sneaky(Tensor x) -> Tensor\nimpl sneaky CPU lambda x: np.add(x, 1, out=x) * 2"
    )

    def function(x):
        shell.pure(x.exp()), shell.log(x * 2), shell.rand(3), shell.sneaky(x), x.mul_(2)
        return shell.rand(2)

    graph = shell.capture(function, shell.ones(2))
    shell.calls.clear()
    fast = shell.static(graph)
    fast(shell.ones(2)), fast(shell.ones(3)), fast(shell.ones(3))
    assert shell.calls == ["log"] * 3
    assert "aten::exp" not in [step.node.op.name() for step in steps_of(fast, shell.ones(2))]
    compare_three_ways(shell, function, (shell.ones(2),))


def test_batch_norm_keeps_its_statistics_though_its_result_is_unused(shell):
    def function(x, mean, variance):
        shell.aten.batch_norm(x, None, None, mean, variance, True, 0.1, 1e-5, False)

    compare_three_ways(shell, function, (shell.randn(4, 2), shell.zeros(2), shell.ones(2)))


def test_buffers_are_reused_and_take_less_memory_than_eager_calls(shell):
    def function(x, w):
        for _ in range(4):
            x = (x @ w + 1).relu()
        return x

    def peak(call):
        tracemalloc.start()
        try:
            call()
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    x = shell.rand(256, 256)
    graph = shell.capture(function, x, x)
    shell.static(graph)
    assert peak(lambda: shell.static(graph)(x, x)) < 2.5 * x.nbytes < peak(lambda: function(x, x))


def test_a_kernel_that_keeps_or_returns_its_argument_sees_no_buffer(shell):
    shell.run("kept = []\ndefine keep(Tensor x) -> Tensor\nimpl keep CPU lambda x: kept.append(x) or x[::2]")
    fast = shell.static_of(lambda x: (shell.keep(x + 1), (x * 5).exp() * 0), shell.ones(4))
    shell.kept.clear()
    results = [fast(shell.full([4], float(n)))[0] for n in range(3)]
    assert [array[0] for array in shell.kept] == [result.tolist()[0] for result in results] == [1, 2, 3]


def test_threads_and_shapes_at_once(shell):
    def function(x, w):
        return layer(x, w) * len(x)

    w = shell.randn(4, 4)
    fast, plain_fast = shell.static_of(function, w, w), shell.static_of(layer, w, w)
    inputs = [shell.randn(2 + number % 3, 4) for number in range(6)]
    start = threading.Barrier(len(inputs))

    def work(x):
        start.wait()
        return [(fast(x, w), plain_fast(x, w)) for _ in range(150)]

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(len(inputs)) as pool:
            results = list(pool.map(work, inputs))
    finally:
        sys.setswitchinterval(interval)
    for x, pairs in zip(inputs, results, strict=True):
        expected = [function(x, w).numpy(), layer(x, w).numpy()]
        assert np.allclose([[each.numpy() for each in pair] for pair in pairs], expected, atol=1e-6)


def test_a_kernel_may_call_the_graph_that_is_calling_it(shell):
    shell.run("fast = None\ndefine again(Tensor x) -> Tensor")
    shell.run("impl --tensors again CPU lambda x: fast(x - 1) if fast and x.item() > 0 else x * 0")
    shell.run("fast = static(capture(lambda x: x * 10 + again(x), ones(1)))")
    assert [shell.fast(shell.full([1], 3.0)).item() for _ in range(2)] == [60, 60]


@pytest.mark.parametrize(
    "change",
    [
        "impl relu CPU lambda self: self * 0 + 3",
        "impl mm CPU lambda self, mat2: self * 2",
        "impl t CPU lambda self: self * 7",
        "impl mul.Tensor Autograd lambda self, other: redispatch(self, 5)",
        "impl matmul CompositeImplicitAutograd lambda self, other: self - other",
        "lib = Library('aten', 'IMPL'); lib.impl('tanh', lambda x: x.sin(), 'CPU')",
        "fallback BackendSelect lambda op, *a, **k: aten.neg(*a) if 'relu' in op.name() else redispatch(*a, **k)",
    ],
)
def test_a_users_kernel_is_honoured_from_the_next_call_and_until_undo(shell, change):
    x, w = shell.rand(2, 2) / 4, shell.rand(2, 2) / 4
    fast = shell.static_of(layer, x, w)
    before = [fast(x, w).tolist() for _ in range(2)][-1]
    shell.run(change)
    changed = layer(x, w).tolist()
    assert not np.allclose(changed, before)
    for _ in range(3):
        assert np.allclose(fast(x, w).tolist(), changed)
    shell.run("lib._destroy()" if "Library" in change else "undo")
    for _ in range(3):
        assert fast(x, w).tolist() == before
    assert "boxed" not in hows(fast, x, w)


def test_a_removed_kernel_is_missed(shell):
    x = shell.ones(2, 2)
    fast = shell.static_of(layer, x, x)
    fast(x, x)
    shell.run("remove mm CPU")
    with pytest.raises(NotImplementedError, match="aten::mm"):
        fast(x, x)


def test_a_layer_that_the_thread_includes_sees_every_node(shell):
    shell.run(
        "seen = []\nfallback TESTING_ONLY_GenericMode:\n"
        "    seen.append(op.name())\n    return redispatch(*args, **kwargs)"
    )
    x = shell.ones(2)
    fast = shell.static_of(lambda x: x.exp().neg(), x)
    for _ in range(3):
        fast(x)
        with shell.include_key(shell.parse_key("TESTING_ONLY_GenericMode")):
            fast(x)
    assert shell.seen == ["aten::exp", "aten::neg"] * 3


def test_other_devices(shell):
    shell.run("backend npu\nfallback npu cpu")
    examples = [(shell.randn(3, 3).to(device), shell.randn(3, 3).to(device)) for device in ("cpu", "npu", "meta")]
    fast = compare_three_ways(shell, layer, *examples[:2])
    assert [fast(*examples[2]).is_meta for _ in range(3)] == [True] * 3
    assert set(hows(fast, *examples[1])) == {"boxed", "native"}
    compare_three_ways(shell, lambda x, w: (x * 2).to("npu").relu().cpu() + w, examples[0])


def test_it_runs_as_under_no_grad(shell):
    shell.run("define twice(Tensor x) -> Tensor\nimpl twice CompositeImplicitAutograd lambda x: x * 2")
    w = shell.randn(2, 2, requires_grad=True)
    fast = shell.static_of(lambda x: (layer(x, w), shell.twice(w), w.t()), w)
    with shell.no_grad():
        view = w.t()
    for x in (w, w, w.detach(), w.detach(), w * 1):
        assert [result.requires_grad for result in fast(x)] == [False, False, view.requires_grad]
        assert [result.grad_fn for result in fast(x)] == [None] * 3
        assert np.allclose(fast(x)[0].numpy(), layer(x, w).detach().numpy())
    assert (w * 2).requires_grad
    with shell.inference_mode():
        assert [fast(w)[0].is_inference() for _ in range(3)] == [True] * 3


def test_writes_to_inputs_and_through_results_count_for_autograd(shell):
    x = shell.ones(2)
    before = x._version
    fast = shell.static_of(lambda x: x[:1].add_(1), x)
    fast(x)
    fast(x).zero_()
    assert x._version == before + 3


def test_detach_gives_an_alias_that_is_not_its_input(shell):
    x = shell.ones(2, requires_grad=True)
    fast = shell.static_of(lambda input: input.detach(), x)
    result = fast(x)
    assert result is not x and result.data_ptr() == x.data_ptr()
    assert not result.requires_grad and result._base is None and hows(fast, x) == ["native"]


def test_plans_are_bounded(shell):
    fast = shell.static_of(lambda x: x + 1, shell.ones(1))
    for size in [*range(3 * MOST_PLANS), 1, 1]:
        assert fast(shell.ones(size)).tolist() == [2] * size
    assert len(fast._plans) == MOST_PLANS


def test_a_failed_call_leaves_it_usable(shell):
    x = shell.ones(2, 2)
    fast = shell.static_of(layer, x, x)
    expected = fast(x, x).tolist()
    with pytest.raises(RuntimeError, match="cannot be multiplied") as failed:
        fast(shell.ones(2, 3), x)
    assert "return ((x @ w + 1)" in failed.value.__notes__[0]
    for wrong in ((x,), (x, x, x)):
        with pytest.raises(TypeError, match="argument"):
            fast(*wrong)
    assert fast(x, x).tolist() == fast(x, w=x).tolist() == expected


SCALE = """
define scale(Tensor x, *, float by=2.0) -> Tensor
impl scale CPU lambda x, by: x * by
x = ones(2)
fast = static(capture(lambda x: scale(x + 1, by=3.0).neg(), x))
"""
SCALE_SCHEMA = "scale(Tensor x, *, float by=2.0) -> Tensor"


def test_a_native_op_takes_the_nodes_place_until_it_is_removed():
    shell, nodes = Shell(SCALE), []
    assert shell.fast(shell.x).tolist() == [-6, -6]
    handle = shell.register_native(SCALE_SCHEMA, lambda node: nodes.append(node) or (lambda x, *, by: x + by))
    assert [shell.fast(shell.x).tolist() for _ in range(3)] == [[-5, -5]] * 3
    assert [(node.op.name(), node.arguments[1]) for node in nodes] == [("user::scale", 3.0)]
    assert [shell.fast(shell.ones(1)).item() for _ in range(2)] == [-5, -5]
    assert shell.fast.graph(shell.x).tolist() == [-6, -6]
    shell.run("impl scale CPU lambda x, by: x * 10")
    assert shell.fast(shell.x).tolist() == [-20, -20]
    shell.run("undo")
    assert shell.fast(shell.x).tolist() == [-5, -5]
    handle.remove()
    assert shell.fast(shell.x).tolist() == [-6, -6]


def test_a_factory_may_decline():
    shell = Shell(SCALE)
    shell.register_native(SCALE_SCHEMA, lambda node: None)
    assert shell.fast(shell.x).tolist() == [-6, -6]


@pytest.mark.parametrize(
    ("schema", "factory", "message"),
    [
        (SCALE_SCHEMA, lambda node: 3, "returned int"),
        (SCALE_SCHEMA, lambda node: lambda x, by: None, "promises Tensor"),
        (SCALE_SCHEMA, lambda x, by: x, "must take one node"),
        (SCALE_SCHEMA, lambda node: lambda x: x, "cannot take the arguments of user::scale"),
        (SCALE_SCHEMA, None, "takes a function of a node"),
        ("scale(", print, "expected a type"),
        (None, print, "takes a schema's text"),
    ],
)
def test_a_bad_native_op_is_named(schema, factory, message):
    shell = Shell(SCALE)
    with pytest.raises(OpshellError, match=message):
        shell.register_native(schema, factory)
        shell.fast(shell.x)


def test_a_mismatch_is_logged_once_with_both_schemas_and_takes_the_boxed_call():
    shell = Shell(SCALE)
    shell.run("register_native('aten::neg(Tensor self, int n) -> Tensor', lambda node: lambda x, n: x)")
    assert shell.run("fast(x)").tolist() == shell.run("fast(ones(2))").tolist() == [-6, -6]
    [logged] = shell.session.output.warnings
    row = as_json(shell.session, "plan fast(x)")["nodes"][-1]
    for text in (logged, row["why"]):
        assert "aten::neg(Tensor self, int n) -> Tensor" in text and "aten::neg(Tensor self) -> Tensor" in text
    assert row["how"] == "boxed"


def test_plan_shows_each_node_and_changes_the_inputs_once():
    shell = Shell(SCALE + "g = capture(lambda x: (x.exp(), scale(x.add_(1).t() * 2).unsqueeze_(0) + 1)[1], x)")
    for code in ("plan g(x)", "plan static(g)(x[:1])"):
        rows = as_json(shell.session, code)["nodes"]
        assert [row["how"] for row in rows] == ["dropped", "boxed", "native", "out=", "boxed", "boxed", "boxed"]
        assert all(row["why"] and (row["time_ns"] is None) == (row["how"] == "dropped") for row in rows)
        assert all(row["time_ns"] > 0 for row in rows if row["how"] == "boxed")
    assert shell.x.tolist() == [3, 2]
    assert "your kernel serves user::scale at CPU" in plain(shell.run("plan fast(x)"))
    assert "calls no graph" in failure(shell.session, "plan x + 1").message


def test_plan_says_when_a_call_leaves_it():
    shell = Shell("fast = static(capture(lambda x: x[x > 0].exp(), ones(2)))")
    assert as_json(shell.session, "plan fast(ones(2))")["nodes"][-1]["how"] == "out="
    assert "interpreter took over" in as_json(shell.session, "plan fast(tensor([1.0, 0.0]))")["nodes"][-1]["why"]


def test_arguments_that_are_no_tensors_are_checked_at_every_call(shell):
    def function(x, options):
        return x / options["by"] + sum(options["more"])

    x = shell.ones(1)
    fast = shell.static_of(function, x, {"by": 2, "more": [x]})
    for by in (2, 2.0, 4.0, 0.0, -0.0, True, x * 8):
        for more in ([x], [x * 2], [x, x], (), [3]):
            options = {"by": by, "more": more}
            assert [fast(x, options).item() for _ in range(3)] == [function(x, options).item()] * 3


def test_a_foreign_kernel(shell):
    shell.run("load foreign")
    examples = [(shell.randn(2, 3),), (shell.randn(4, 5).t(),)]
    compare_three_ways(shell, lambda x: [t + 1 for t in shell.ops.foreign.layer_norm(x * 2, 1, 1e-5)], *examples)


def test_a_trace_shows_the_boxed_nodes_only():
    shell = Shell(SCALE)
    for _ in range(2):
        assert [hop["op"] for hop in as_json(shell.session, "trace fast(x)")["hops"]] == ["user::scale"]


def test_bench_compares_the_three_ways():
    shell = Shell(SCALE)
    for code, subject in (("fast(x)", "static"), ("fast.graph(x)", "interpreted")):
        report = as_json(shell.session, f"bench {code}")
        assert [timing["label"] for timing in report["timings"]] == ["eager", "interpreted", "static"]
        assert report["label"] == subject
    assert len(as_json(shell.session, "bench fast(x) + 1")["timings"]) == 1
