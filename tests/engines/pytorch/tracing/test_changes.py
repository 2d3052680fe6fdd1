"""What happens around a trace: registrations, threads, and what is left afterwards."""

import ctypes
import gc
import multiprocessing
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from support.real_hops import keys_taken, traced, walk

pytestmark = pytest.mark.usefixtures("hook")


def installed(torch):
    """Everything that a trace changes."""
    core = torch._C
    classes = (torch._ops.OpOverload, core._DispatchModule, core._EnablePythonDispatcher, core.ScriptModule)
    classes += (core.DispatchKeySet,)
    return (
        core._dispatch_get_registrations_for_dispatch_key("PythonDispatcher"),
        repr(core._dispatch_tls_local_include_set()),
        [dict(vars(owner)) for owner in (*classes, torch.Tensor, threading.Thread, ThreadPoolExecutor, ctypes.CDLL)],
        (torch._guards._TLS, torch.autograd._engine_run_backward, core._create_function_from_trace),
        gc.get_threshold(),
    )


@pytest.mark.parametrize("error", [ValueError, KeyboardInterrupt])
def test_nothing_stays_installed_after_an_error_in_a_kernel(torch, error):
    def kernel(x):
        assert installed(torch) != before
        raise error

    with torch.library._scoped_library("tracer_fails", "FRAGMENT") as library:
        library.define("f(Tensor x) -> Tensor")
        library.impl("f", kernel, "CPU")
        before = installed(torch)
        with pytest.raises(error):
            traced(lambda: torch.ops.tracer_fails.f(torch.ones(1)))
        assert installed(torch) == before


def test_ctrl_c_while_the_hooks_go_in_leaves_none(torch, monkeypatch):
    from opshell.engines.pytorch import private

    def register(library, op, *rest):
        if op == "aten::sin":
            signal.raise_signal(signal.SIGINT)
        return real_register(library, op, *rest)

    real_register, before = private.raw_impl, installed(torch)
    monkeypatch.setattr(private, "raw_impl", register)
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            traced(pytest.fail, hook="python")
        assert installed(torch) == before and signal.getsignal(signal.SIGINT) is signal.default_int_handler
    finally:
        signal.signal(signal.SIGINT, handler)


def test_an_op_is_defined_replaced_removed_and_defined_again(torch):
    x = torch.ones(1)

    def work():
        results = []
        with torch.library._scoped_library("tracer_new", "FRAGMENT") as library:
            library.define("f(Tensor x) -> Tensor")
            library.impl("f", lambda x: x.neg(), "CompositeExplicitAutograd")
            results.append(torch.ops.tracer_new.f(x))
            with torch.library._scoped_library("tracer_new", "IMPL") as override:
                override.impl("f", lambda x: x.exp(), "CPU")
                results.append(torch.ops.tracer_new.f(x))
            results.append(torch.ops.tracer_new.f(x))
        assert not torch._C._dispatch_has_kernel("tracer_new::f")
        with torch.library._scoped_library("tracer_new", "FRAGMENT") as library:
            library.define("f(int n, Tensor x) -> Tensor")
            library.impl("f", lambda n, x: x.sin(), "CPU")
            results.append(torch.ops.tracer_new.f(3, x))
        return results

    results, trace = traced(work)
    assert all(map(torch.equal, results, (x.neg(), x.exp(), x.neg(), x.sin())))
    kernels = [hop for hop in walk(trace.hops) if hop.site[:2] == ("tracer_new::f", "CPU")]
    assert [(hop.site.served_from, hop.children[0].site.op) for hop in kernels] == [
        ("CompositeExplicitAutograd", "aten::neg"),
        ("CPU", "aten::exp"),
        ("CompositeExplicitAutograd", "aten::neg"),
        ("CPU", "aten::sin"),
    ]
    assert keys_taken(trace, "tracer_new::f") == ["AutogradCPU", "CPU"] * 4


def test_a_missing_kernel_raises_pytorchs_own_error(torch):
    def work():
        with pytest.raises(NotImplementedError, match="'CPU' backend"):
            torch.ops.tracer_none.f(torch.ones(1))

    with torch.library._scoped_library("tracer_none", "FRAGMENT") as library:
        library.define("f(Tensor x) -> Tensor")
        _, trace = traced(work)
    *_, last = walk(trace.hops)
    assert (last.site.key, last.site.served_from, last.raised) == ("CPU", None, True)


def test_threads_that_the_code_starts_have_their_own_trees(torch):
    x = torch.ones(50, 50)

    def work():
        with ThreadPoolExecutor(2, thread_name_prefix="worker") as pool:
            list(pool.map(lambda _: x.sin(), range(100)))

    before = installed(torch)
    _, trace = traced(work)
    assert keys_taken(trace, "aten::sin") == ["AutogradCPU", "CPU"] * 100 and len(trace.hops) == 100
    assert all(hop.thread.startswith("worker") for hop in trace.hops)
    assert installed(torch) == before


def test_a_thread_that_outlives_the_trace_gets_the_real_kernels(torch):
    before = installed(torch)
    with ThreadPoolExecutor(1, thread_name_prefix="lingering") as pool:
        traced(lambda: pool.submit(torch.ones, 1).result())
        assert pool.submit(lambda: (torch.arange(4.0) % 2).tolist()).result() == [0, 1, 0, 1]
        assert "PythonDispatcher" not in repr(pool.submit(torch._C._dispatch_tls_local_include_set).result())
    assert installed(torch) == before


def test_an_older_pool_is_traced_task_by_task(torch):
    before = installed(torch)
    with ThreadPoolExecutor(1, thread_name_prefix="older") as pool:
        pool.submit(int).result()
        result, trace = traced(lambda: pool.submit(torch.ones, 1, dtype=torch.int8).result())
        assert installed(torch) == before
    assert result.dtype == torch.int8 and not trace.notes
    assert [(hop.site.op, hop.thread, hop.caller) for hop in trace.hops] == [("aten::ones", "older_0", None)]


def test_any_other_older_thread_is_named(torch):
    done = threading.Event()
    thread = threading.Thread(target=done.wait, name="older")
    thread.start()
    _, trace = traced(done.set)
    thread.join()
    assert trace.notes == ("not traced: threads that were already running (older)",)


def test_the_thread_behind_a_multiprocessing_queue_gets_no_note(torch):
    with closing(multiprocessing.Queue()) as queue:
        queue.put(1)
        assert not traced(queue.get)[1].notes


def test_a_capped_trace_says_so_and_counts_everything(torch):
    x = torch.ones(1)
    _, trace = traced(lambda: [x.neg() for _ in range(10)], max_hops=6)
    assert (len(list(walk(trace.hops))), sum(total.calls for total in trace.totals)) == (6, 20)
    assert "cap" in trace.notes[0]


def test_a_registrations_warning_names_the_same_line_as_without_a_trace(torch):
    def place_of_warning():
        with torch.library._scoped_library("warned", "FRAGMENT") as library, pytest.warns(UserWarning) as caught:
            library.define("f(Tensor x) -> Tensor")
            library.impl("f", torch.neg, "CPU")
            library.impl("f", torch.exp, "CPU", allow_override=True)
        return caught[0].filename, caught[0].lineno

    always = torch.is_warn_always_enabled()
    torch.set_warn_always(True)
    try:
        assert traced(place_of_warning)[0] == place_of_warning()
    finally:
        torch.set_warn_always(always)


@pytest.mark.filterwarnings("ignore:(?s).*Overriding a previously registered kernel")
def test_a_replaced_cpu_kernel_gets_no_call_of_the_tracers_own(torch):
    from opshell.engines.pytorch.tracing import costs

    costs.hop_costs.cache_clear()
    costs.native_hop_costs.cache_clear()
    x, called = torch.tensor([1.0, 2.0]), []
    with torch.library._scoped_library("aten", "IMPL") as library:
        for op in ("ones", "fill_.Scalar", "mul.out", "floor_divide.out", "addmm", "sum.dim_IntList"):
            library.impl(op, lambda *args, op=op, **kwargs: called.append(op), "CPU")
        traced(lambda: x.add_(0.8125))
    costs.hop_costs.cache_clear()
    assert (called, x.tolist()) == ([], [1.8125, 2.8125])
