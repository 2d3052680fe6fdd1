"""A trace changes no result."""

import itertools
import math
import random

import pytest
from support.real_hops import keys_taken, outermost, traced, walk

OPS_IN_THE_SLICE = 150

pytestmark = pytest.mark.usefixtures("hook")


def bits(torch, value):
    from torch.utils._pytree import tree_leaves

    def of_tensor(tensor):
        dense = tensor.detach().to_dense().resolve_conj().resolve_neg()
        memory = torch.empty(dense.numel(), dtype=dense.dtype).copy_(dense.reshape(-1)).view(torch.uint8)
        return dense.dtype, dense.shape, dense.stride(), memory.tolist()

    return [of_tensor(leaf) if isinstance(leaf, torch.Tensor) else repr(leaf) for leaf in tree_leaves(value)]


def value_and_gradients(torch, info, sample):
    from torch.utils._pytree import tree_leaves, tree_map_only

    def differentiable(value):
        tensors = (leaf for leaf in tree_leaves(value) if isinstance(leaf, torch.Tensor))
        return [tensor for tensor in tensors if tensor.requires_grad and tensor.layout == torch.strided]

    torch.default_generator.manual_seed(0)
    arguments = (sample.input, sample.args, sample.kwargs)
    first, args, kwargs = arguments = tree_map_only(torch.Tensor, torch.clone, arguments)
    value = info(first, *args, **kwargs)
    outputs, inputs = differentiable(value), differentiable(arguments)
    if not (outputs and inputs):
        return value
    return value, torch.autograd.grad(outputs, inputs, list(map(torch.ones_like, outputs)), allow_unused=True)


@pytest.mark.filterwarnings("ignore")
def test_a_slice_of_opinfo_samples(torch):
    from torch.testing._internal.common_methods_invocations import op_db

    # The first two differ from run to run without a trace too, the third needs a GPU, and the last cannot be cloned.
    left_out = ("empty", "lstsq", "jiterator", "as_strided")
    steady = [info for info in op_db if not any(word in info.name for word in left_out)]
    chooser, cases = random.Random(0), []
    for info in chooser.sample(steady, OPS_IN_THE_SLICE):
        dtypes = (torch.float32, torch.bfloat16, torch.complex64, torch.int64)
        usable = [dtype for dtype in dtypes if dtype in info.supported_dtypes("cpu")]
        for dtype in chooser.sample(usable, min(len(usable), 2)):
            grad = info.supports_autograd and dtype.is_floating_point and dtype in info.supported_backward_dtypes("cpu")
            cases += [(info, sample) for sample in itertools.islice(info.sample_inputs("cpu", dtype, grad), 3)]

    def run_all():
        return [value_and_gradients(torch, *case) for case in cases]

    results, trace = traced(run_all, max_hops=0)
    outcomes = zip(cases, run_all(), results, strict=True)
    assert [info.name for (info, _), plain, result in outcomes if bits(torch, plain) != bits(torch, result)] == []
    assert trace.count > 10 * len(cases) > 5000 and not trace.notes


@pytest.mark.filterwarnings("ignore")
def test_numbers_keep_their_value_and_their_part_in_promotion(torch):
    numbers = [1, 1.0, True, 0.0, -0.0, 0.1, math.inf, math.nan, 2**62 + 1, 1j, complex(math.inf, -0.0)]
    tensors = [torch.ones(shape, dtype=dtype) for shape in ((), (2,)) for dtype in (torch.half, torch.long, torch.bool)]

    def run_all():
        products = [tensor * number for tensor in tensors for number in numbers]
        huge = torch.ones(2, dtype=torch.uint64) * (2**63 + 5)
        return products, huge, tensors[0] % 2, torch.where(tensors[2], 1, 2.5), torch.add(2, 3)

    assert bits(torch, traced(run_all)[0]) == bits(torch, run_all())


@pytest.mark.filterwarnings("ignore")
def test_jit_trace_records_the_same_graph(torch, hook):
    module, trace = traced(lambda: torch.jit.trace(lambda t: t * t.size(0) + 1, torch.ones(2)))
    assert module(torch.ones(3)).tolist() == [4, 4, 4]
    assert any("torch.jit.trace" in note for note in trace.notes) == (hook == "python")


@pytest.mark.filterwarnings("ignore")
def test_a_forward_mode_tangent_keeps_its_dtype(torch, hook):
    from torch.autograd import forward_ad

    def tangents():
        with forward_ad.dual_level():
            x = forward_ad.make_dual(torch.ones(2), torch.ones(2)).sum()
            results = (x * 0.5, x / 3, 2 - x, x**2, 2**x, x.half() + 1, torch.where(x > 0, x, 0.5), x.clone().mul_(0.1))
            return [
                forward_ad.unpack_dual(result).tangent for result in (*results, x.sqrt(), x.acos(), x.std(correction=0))
            ]

    results, trace = traced(tangents)
    assert bits(torch, results) == bits(torch, tangents())
    assert any("forward-mode" in note for note in trace.notes) == (hook == "python")


@pytest.mark.parametrize("removed", [False, True])
def test_an_entry_that_pytorch_has_not_refreshed_serves_under_a_trace_too(torch, removed):
    def call():
        result = torch.ops.stale_entry.f(torch.zeros(1, requires_grad=True))
        return result.item(), type(result.grad_fn).__name__

    with torch.library._scoped_library("stale_entry", "FRAGMENT") as library:
        library.define("f(Tensor x) -> Tensor")
        if removed:
            with torch.library._scoped_library("stale_entry", "IMPL") as other:
                other.impl("f", lambda x: x + 100, "CompositeExplicitAutograd")
                library.impl("f", lambda x: x + 1, "CompositeImplicitAutograd")
        else:
            library.impl("f", lambda x: x + 1, "CompositeImplicitAutograd")
            library.impl("f", lambda x: x + 100, "CompositeExplicitAutograd")
        result, trace = traced(call)
        assert result == call()
    assert trace.hops[1].site.served_from == ("fallback" if removed else "CompositeImplicitAutograd")


def test_a_kernel_finds_its_own_key_highest_in_its_key_set(torch):
    def layer(keys, x):
        seen.append(keys.highestPriorityTypeId().name)
        return torch.ops.own_key.f.default.redispatch(keys.remove(keys.highestPriorityTypeId()), x)

    seen = []
    with torch.library._scoped_library("own_key", "FRAGMENT") as library:
        library.define("f(Tensor x) -> Tensor")
        library.impl("f", torch.neg, "CPU")
        library.impl("f", layer, "AutogradCPU", with_keyset=True)
        _, trace = traced(lambda: torch.ops.own_key.f(torch.ones(1)))
    assert (seen, keys_taken(trace, "own_key::f")) == (["AutogradCPU"], ["AutogradCPU", "CPU"])


@pytest.mark.filterwarnings("ignore")
def test_the_compiler_takes_up_the_same_frames(torch):
    def step(x):
        x.sin().sum().backward()  # it runs between two graphs
        return x.grad.nonzero().tolist()

    def frames_compiled():
        torch.compiler.reset()
        torch._dynamo.utils.counters.clear()
        torch.compile(step, backend="eager")(torch.ones(2, requires_grad=True))
        return torch._dynamo.utils.counters["frames"]["total"]

    frames_compiled()  # the first time, it also takes up what PyTorch does only once
    assert traced(frames_compiled)[0] == frames_compiled()


def test_a_function_that_was_compiled_before_the_trace_is_not_compiled_again(torch):
    if torch.__version__ < "2.13":
        pytest.skip("the guards of an older compiler hold the thread's whole key set")
    graphs, x = [], torch.ones(2)
    compiled = torch.compile(lambda t: t.cos(), backend=lambda graph, inputs: graphs.append(graph) or graph)
    compiled(x)
    _, trace = traced(lambda: compiled(x))
    assert (len(graphs), outermost(trace)) == (1, ["aten::cos"])


@pytest.mark.filterwarnings("ignore")
def test_after_any_order_of_registrations_the_trace_and_the_table_name_the_kernel_that_runs(torch):
    from opshell.engines.pytorch import tables

    composites = ["CompositeImplicitAutograd"] * 3 + ["CompositeExplicitAutograd"]
    keys = [*composites, "Autograd", "CPU", "SparseCPU", "MkldnnCPU", "NestedTensorCPU"]
    x, chooser = torch.ones(1), random.Random(0)
    tensors = [x, x.to_sparse(), x.to_mkldnn(), torch.nested.nested_tensor([x])]

    def key_that_served(tensor):
        try:
            return torch.ops.any_order.f(tensor)
        except RuntimeError as error:
            return "ambiguous" if "registered to both" in str(error) else None

    with torch.library._scoped_library("any_order", "FRAGMENT") as library:
        library.define("f(Tensor x) -> str")
        kernels = {}

        def work():
            for key in chooser.choices(keys, k=200):
                if key in kernels:
                    kernels.pop(key)._destroy()
                else:
                    kernels[key] = torch.library.Library("any_order", "IMPL")
                    kernels[key].impl("f", lambda x, key=key: key, key)
                served.extend(map(key_that_served, tensors))
                listed.extend([tables.table("any_order::f").entries] * len(tensors))
            for kernel in kernels.values():
                kernel._destroy()

        served, listed = [], []
        _, trace = traced(work)
    for hop, key, entries in zip(trace.hops, served, listed, strict=True):
        sites = [inner.site for inner in walk([hop])]
        assert all(site.served_from == entries[site.key].served_from for site in sites)
        is_cut_short = sites[-1].served_from == "fallback" and "not refreshed" in "".join(trace.notes)
        assert sites[-1].served_from == key or is_cut_short
