"""The hops that a trace shows."""

import gc
import sys
import weakref

import pytest
from support.real_hops import keys_taken, outermost, traced, walk

from opshell.engines.recorder import Recorder

pytestmark = pytest.mark.usefixtures("hook")


def test_each_hop_has_its_true_key_set(torch):
    x = torch.ones(2)
    _, trace = traced(lambda: x.add_(x, alpha=2))
    assert [(hop.site.key, hop.site.keys, hop.site.served_from) for hop in walk(trace.hops)] == [
        ("AutogradCPU", ("AutogradCPU", "ADInplaceOrView", "CPU"), "Autograd"),
        ("ADInplaceOrView", ("ADInplaceOrView", "CPU"), "ADInplaceOrView"),
        ("CPU", ("CPU",), "CPU"),
    ]
    assert {hop.arguments for hop in walk(trace.hops)} == {("f32[2]", "f32[2]", "alpha=2")}


def test_an_outermost_hop_names_the_users_line_and_not_pytorchs(torch):
    layer, x = torch.nn.Linear(2, 2), torch.ones(1, 2)
    _, trace = traced(lambda: layer(x))
    (hop,) = trace.hops
    assert hop.caller.file == __file__ and "layer(x)" in hop.caller.text
    assert all(child.caller is None for child in walk(hop.children))


def test_autocast_comes_first_and_its_casts_show_in_the_arguments(torch):
    x = torch.ones(2, 2)
    with torch.autocast("cpu"):
        _, trace = traced(lambda: torch.mm(x, x))
    hops = [(hop.site.key, hop.arguments[0]) for hop in walk(trace.hops) if hop.site.op == "aten::mm"]
    assert hops == [("AutocastCPU", "f32[2,2]"), ("AutogradCPU", "bf16[2,2]"), ("CPU", "bf16[2,2]")]


def test_calls_inside_kernels_and_the_backward_pass_are_seen(torch):
    x = torch.ones(3, requires_grad=True)
    _, trace = traced(lambda: x.sin().sum().backward())
    assert keys_taken(trace, "aten::sum.dim_IntList") == ["CPU"]
    assert "aten::cos" in outermost(trace)


@pytest.mark.parametrize(
    ("options", "key"), [({}, "CPU"), ({"device": "meta"}, "Meta"), ({"layout": "sparse_coo"}, "SparseCPU")]
)
def test_a_factorys_backend_hop_is_inferred_and_marked(torch, options, key):
    options = {name: getattr(torch, value, value) for name, value in options.items()}
    _, trace = traced(lambda: torch.empty(2, **options))
    (hop,) = trace.hops
    (inner,) = hop.children
    assert (hop.site.key, hop.site.inferred) == ("BackendSelect", False)
    assert (inner.site.op, inner.site.key, inner.site.inferred) == (hop.site.op, key, True)


def test_a_backend_hop_that_is_seen_is_not_inferred_as_well(torch):
    x = torch.ones(2)
    _, trace = traced(lambda: x.double())
    hops = [hop for hop in walk(trace.hops) if hop.site.op == "aten::_to_copy"]
    assert [(hop.site.key, hop.site.inferred) for hop in hops[1:]] == [("BackendSelect", False), ("CPU", False)]


def test_modes_see_the_same_calls_as_without_a_trace(torch):
    from torch.utils._python_dispatch import TorchDispatchMode

    class Functions(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            seen.append(function)
            return function(*args, **(kwargs or {}))

    class Ops(TorchDispatchMode):
        def __torch_dispatch__(self, op, types, args=(), kwargs=None):
            seen.append(op)
            return op(*args, **(kwargs or {}))

    def work():
        with Functions(), Ops():
            torch.ops.aten.mul.Tensor(torch.ones(2), 0.123)

    seen = []
    work()
    expected, seen = seen, []
    _, trace = traced(work)
    assert seen == expected
    assert keys_taken(trace, "aten::mul.Tensor") == ["PythonTLSSnapshot", "AutogradCPU", "Python", "CPU"]


def test_a_wrapper_subclass_takes_the_python_key(torch):
    from torch.testing._internal.two_tensor import TwoTensor

    pair = TwoTensor(torch.ones(2), torch.zeros(2))
    result, trace = traced(lambda: pair + 1)
    assert (result.a.tolist(), result.b.tolist()) == ([2, 2], [1, 1])
    assert keys_taken(trace, "aten::add.Tensor")[-3:] == ["Python", "CPU", "CPU"]


def test_a_subclass_can_be_constructed(torch, hook):
    class Mine(torch.Tensor):
        pass

    result, trace = traced(lambda: Mine([1.0, 2.0]) * 2)
    assert type(result) is Mine and result.tolist() == [2, 4]
    assert any("subclass" in note for note in trace.notes) == (hook == "python")
    assert Mine([3.0]).tolist() == [3]


def test_functionalize_turns_the_write_into_a_new_value(torch):
    x = torch.ones(2)
    _, trace = traced(lambda: torch.func.functionalize(lambda t: t.clone().add_(1))(x))
    assert "Functionalize" in keys_taken(trace, "aten::add_.Tensor")
    assert "CPU" not in keys_taken(trace, "aten::add_.Tensor")
    assert "CPU" in keys_taken(trace, "aten::add.Tensor")


def test_vmap_is_traced_whole(torch):
    x = torch.ones(3, 2)
    result, trace = traced(lambda: torch.func.vmap(lambda row: row * 2)(x))
    assert torch.equal(result, x * 2) and not trace.notes
    assert {"FuncTorchBatched", "CPU"} <= set(keys_taken(trace, "aten::mul.Tensor"))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("transform", ["grad", "jacrev", "jacfwd", "hessian"])
def test_derivative_transforms_keep_their_results_and_say_what_is_left_out(torch, hook, transform):
    derivative = getattr(torch.func, transform)(lambda t: (t.sin() * 2 / 3 + 1).sum())
    x = torch.arange(3.0)
    result, trace = traced(lambda: derivative(x))
    assert torch.equal(result, derivative(x))
    assert all("CPU" in keys_taken(trace, f"aten::{op}") for op in ("sin", "cos", "div.Tensor"))
    assert any("torch.func.grad" in note for note in trace.notes) == (hook == "python")


@pytest.mark.filterwarnings("ignore")
def test_the_compilers_calls_are_folded_away(torch):
    x = torch.arange(3.0, requires_grad=True)
    torch.compiler.reset()
    compiled = torch.compile(lambda t: t.sin() * 2, backend="aot_eager")

    def step():
        result = compiled(x)
        return result, *torch.autograd.grad(result, x, torch.ones(3))

    results, first = traced(step)
    _, second = traced(step)
    assert all(map(torch.equal, results, (x.sin() * 2, x.cos() * 2)))
    assert outermost(first) == outermost(second) and "aten::cos" in outermost(first)
    assert {hop.caller.file for hop in first.hops} == {__file__}
    assert len(first.notes) == 1 and "compiler" in first.notes[0] and not second.notes


def test_pytorchs_own_python_dispatcher_keeps_its_kernels(torch):
    from torch._dispatch.python import enable_python_dispatcher

    with torch.library._scoped_library("tracer_py", "FRAGMENT") as library:
        library.define("f(Tensor x) -> Tensor")
        library.impl("f", lambda x: x.neg(), "CPU")
        op, x = torch.ops.tracer_py.f.default, torch.ones(1)
        op.py_impl(torch._C.DispatchKey.CPU)(lambda x: x.exp())

        def work():
            with enable_python_dispatcher():
                inside = op(x)
            return inside, op(x)

        results, trace = traced(work)
    assert all(map(torch.equal, results, (x.exp(), x.neg())))
    assert outermost(trace) == ["tracer_py::f"] and "Python dispatcher" in trace.notes[0]


def test_an_error_marks_its_hops_and_hides_the_hooks(torch):
    from opshell.engines.pytorch.tracing import tracing

    recorder, x = Recorder(), torch.ones(2, 3)
    with pytest.raises(RuntimeError, match="cannot be multiplied") as caught, tracing(recorder):
        torch.mm(x, x)
    assert [(hop.raised, "RuntimeError" in hop.error) for hop in walk(recorder.finish().hops)] == [
        (False, True),
        (True, True),
    ]
    kept_by_python = 2 if sys.version_info < (3, 11) else 0  # there, one frame for each hop cannot be left out
    assert str(caught.traceback[0].path) == __file__ and len(caught.traceback) <= 1 + kept_by_python


def test_a_trace_keeps_no_tensor_alive(torch):
    def work():
        x = torch.ones(2)
        torch.add(torch.cat([x] * 9)[:2], x, out=x)
        reference = weakref.ref(x)
        del x
        return reference()

    survivor, trace = traced(work)
    assert survivor is None
    assert trace.hops[1].arguments == ("[f32[2], f32[2], f32[2], f32[2], f32[2], … 9 in all]",)


def test_pytorch_keeps_nothing_of_a_finished_trace(torch):
    from opshell.engines.pytorch.tracing import tracing

    recorder = Recorder()
    with tracing(recorder):
        torch.ones(1) + 1
    reference = weakref.ref(recorder)
    del recorder
    gc.collect()
    assert reference() is None


def test_a_calls_key_set_is_taken_apart_for_why(torch):
    from opshell.engines.pytorch.tracing import intercept

    calls = []
    with intercept(lambda call: calls.append(call.key_set()) or call.run()):
        torch.stack([torch.ones(2, device="meta")] * 2)
    ones, call = calls
    assert (call.op, [argument.name for argument in call.arguments]) == ("aten::stack", ["tensors[0]", "tensors[1]"])
    assert call.included == ("ADInplaceOrView", "BackendSelect") and "AutocastCPU" in call.excluded
    assert ones.selected_backend == "Meta"
