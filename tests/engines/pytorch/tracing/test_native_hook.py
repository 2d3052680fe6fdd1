"""The native hook beside the Python one, and how it is built."""

import signal
import stat
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support.real_hops import keys_taken, outermost, traced, walk

from opshell.core.errors import OpshellError
from opshell.engines.recorder import Recorder


def without_times(hops):
    return [hop._replace(start_ns=0, total_ns=0, self_ns=0, children=without_times(hop.children)) for hop in hops]


def training_step(torch):
    torch.manual_seed(0)
    model = torch.nn.TransformerEncoder(torch.nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), 2)
    optimizer = torch.optim.AdamW(model.parameters(), foreach=True)
    with torch.autocast("cpu"):
        loss = model(torch.randn(2, 3, 8)).square().mean()
    loss.backward()
    optimizer.step()


def odd_arguments(torch):
    x = torch.ones(2, 3)
    torch.div(x, 2.5, rounding_mode="floor"), x * 1j, x == True, torch.einsum("ab,cb" + " " * 50 + "->ac", x, x)  # noqa: E712
    torch.empty(1, 2, 3, 4, dtype=torch.bfloat16, device="meta", memory_format=torch.channels_last)
    torch.randn(2, generator=torch.Generator()), torch.zeros(2, layout=torch.sparse_coo), x.to(torch.float8_e4m3fn)
    x[:, torch.tensor([0])], x.view(1, 1, 1, 1, 1, 2, 3), torch.nested.nested_tensor([x, x]).neg()


def failures(torch):
    def kernel(x):
        raise KeyError("mine")

    class Fails(torch.autograd.Function):
        forward = staticmethod(lambda context, x: x.neg())
        backward = staticmethod(lambda context, grad: 1 / 0)

    def differentiates(x):
        with torch._C._ForceDispatchKeyGuard(*keys), torch.enable_grad():
            Fails.apply(x.clone().requires_grad_()).sum().backward()

    x, keys = torch.ones(2), (torch._C._dispatch_tls_local_include_set(), torch._C._dispatch_tls_local_exclude_set())
    with torch.library._scoped_library("two_hooks", "FRAGMENT") as library:
        for name, function in (("f", kernel), ("g", differentiates)):
            library.define(f"{name}(Tensor x) -> Tensor")
            library.impl(name, function, "CPU")
        calls = (torch.ops.two_hooks.f, torch.ops.two_hooks.g, lambda x: x.select(0, 5), lambda x: x.view(3))
        for call in (*calls, lambda x: torch.linalg.inv(x.expand(2, 2))):
            with pytest.raises((KeyError, ZeroDivisionError, IndexError, RuntimeError)):
                call(x)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("work", [training_step, odd_arguments, failures])
def test_both_hooks_give_the_same_tree(torch, native_hook, work):
    work(torch)
    native, python = (traced(lambda: work(torch), hook=hook)[1] for hook in ("native", "python"))
    assert (native.hook, python.hook, native.count) == ("native", "python", python.count)
    for ours, theirs in zip(walk(without_times(native.hops)), walk(without_times(python.hops)), strict=True):
        assert ours._replace(children=()) == theirs._replace(children=()) and len(ours.children) == len(theirs.children)
    assert sorted(total[:2] + total[3:4] for total in native.totals) == sorted(t[:2] + t[3:4] for t in python.totals)


def test_the_backward_of_a_transform_is_traced(torch, native_hook):
    _, trace = traced(lambda: torch.func.grad(lambda t: (t.sin() * 2).sum())(torch.ones(2)))
    assert "CPU" in keys_taken(trace, "aten::cos") and not trace.notes


def test_a_signal_handlers_exception_is_not_lost_in_a_question_to_python(torch, native_hook):
    def alarm(number, frame):
        raise TimeoutError("mine")

    def keeps(op):
        if not raised:
            raised.append(op)
            signal.raise_signal(signal.SIGUSR1)
        return True

    def work():
        with pytest.raises(TimeoutError, match="mine"):
            for _ in range(1000):
                x.neg()

    x, raised, previous = torch.ones(1), [], signal.signal(signal.SIGUSR1, alarm)
    try:
        _, trace = traced(work, op=keeps)
    finally:
        signal.signal(signal.SIGUSR1, previous)
    assert set(outermost(trace)) == {"aten::neg"}


def test_a_trace_can_end_while_other_threads_are_inside_hops(torch, hook):
    x, done, threads, sums = torch.ones(64, 64), threading.Event(), [], []

    def spin():
        while not done.is_set():
            sums.append((x @ x).sum().item())

    def start():
        threads.append(threading.Thread(target=spin))
        threads[-1].start()
        (x @ x).sum()

    try:
        counts = [traced(start)[1].count for _ in range(3)]
    finally:
        done.set()
        [thread.join() for thread in threads]
    assert min(counts) > 4 and set(sums) == {64**3}


def test_an_op_that_is_defined_under_a_handler_reaches_it_and_the_trace(torch, native_hook):
    from opshell.engines.pytorch.tracing import intercept

    def work():
        with intercept(lambda call: seen.append(call.site.op) or call.run(), every_hop=True, keys="CPU".__eq__):
            library.define("late(Tensor x) -> Tensor")
            library.impl("late", torch.neg, "CPU")
            torch.ops.under_handler.early(x)

    seen, x = [], torch.ones(1)
    with torch.library._scoped_library("under_handler", "FRAGMENT") as library:
        library.define("early(Tensor x) -> Tensor")
        library.impl("early", lambda x: torch.ops.under_handler.late(x), "CPU")
        _, trace = traced(work)
    ops = ["under_handler::early", "under_handler::late", "aten::neg"]
    assert seen == ops == [hop.site.op for hop in walk(trace.hops) if hop.site.key == "CPU"]


@pytest.fixture
def fresh_cache(torch, tmp_path, monkeypatch):
    """An empty cache, and a way to stand a script in for the compiler, which counts its runs in a file."""
    from opshell.engines.pytorch.tracing.native import build

    def use_compiler(body):
        compiler = tmp_path / "compiler"
        compiler.write_text(f"#!/bin/sh\necho run >> {tmp_path / 'runs'}\n{body}\n")
        compiler.chmod(stat.S_IRWXU)
        monkeypatch.setenv("CXX", str(compiler))
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
        monkeypatch.delenv("OPSHELL_HOOK", raising=False)
        monkeypatch.setattr(build, "_outcome", None)
        return lambda: len((tmp_path / "runs").read_text().split())

    return use_compiler


def test_a_failed_build_is_reported_once_and_not_tried_again(torch, fresh_cache):
    notices = []
    for _ in range(2):
        runs = fresh_cache("echo no such header; exit 1")
        _, trace = traced(lambda: torch.ones(1), notice=notices.append)
        assert (trace.hook, outermost(trace)) == ("python", ["aten::ones"])
        assert "inflated by about" in trace.notes[0] and "could not be built" in trace.notes[0]
    assert (runs(), len(notices)) == (1, 2) and "failed" in notices[1]


def test_asking_for_the_native_hook_tries_again_and_fails_aloud(torch, fresh_cache):
    runs = fresh_cache("exit 1")
    traced(int, notice=id)
    with pytest.raises(OpshellError, match="could not be built"):
        traced(int, hook="native", notice=id)
    assert runs() == 2


def test_without_a_compiler_the_trace_says_why_its_times_are_inflated(torch, fresh_cache, monkeypatch):
    fresh_cache("")
    monkeypatch.setenv("CXX", "no-such-compiler")
    _, trace = traced(int, notice=pytest.fail)
    assert trace.hook == "python" and "needs a C++ compiler" in trace.notes[0]


def test_of_several_that_start_at_once_one_builds(native_hook, fresh_cache):
    from opshell.engines.pytorch.tracing.native import build

    built = build.native_library(print)._name
    runs = fresh_cache(f'sleep 0.2; cp "{built}" "$3"')
    with ThreadPoolExecutor(4) as pool:  # each opens the lock by itself, as a process would
        names = set(pool.map(lambda _: build._find_or_build(id, retry=False)._name, range(4)))
    assert (runs(), len(names)) == (1, 1)


def test_a_library_that_was_cut_short_is_built_again(native_hook, fresh_cache):
    from opshell.engines.pytorch.tracing.native import build

    built = Path(build.native_library(print)._name)
    runs = fresh_cache(f'cp "{built}" "$3"')
    cached = Path(build._find_or_build(id, retry=False)._name)
    cached.unlink()  # it is loaded, and must not change
    cached.write_bytes(built.read_bytes()[:9000])
    build._find_or_build(id, retry=False)
    assert (runs(), cached.read_bytes()) == (2, built.read_bytes())


def test_a_cache_that_cannot_be_written_leaves_the_python_hook(torch, fresh_cache, tmp_path):
    fresh_cache("")
    (tmp_path / "cache").write_text("a file in the folder's place")
    _, trace = traced(int, notice=pytest.fail)
    assert trace.hook == "python" and "cannot be kept in the cache" in trace.notes[0]


def test_an_unknown_hook_is_refused(torch, monkeypatch):
    from opshell.engines.pytorch.tracing import tracing

    monkeypatch.setenv("OPSHELL_HOOK", "fast")
    with pytest.raises(OpshellError, match="native or python"), tracing(Recorder()):
        pass
