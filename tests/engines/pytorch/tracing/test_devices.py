"""Devices whose kernels run later than their launch, and whose backward pass has a thread of its own."""

import json
import time

import pytest
from support.real_hops import traced, walk
from support.shell import opshell

pytestmark = pytest.mark.usefixtures("hook")

KERNEL_SECONDS = 0.05


@pytest.fixture
def launch(torch, monkeypatch):
    """Calls an op at the key CUDA, whose work is done only when someone waits for the device."""
    queued, key = [], torch._C.DispatchKey.CUDA

    def synchronize():
        while queued:
            time.sleep(queued.pop())

    def included_and_excluded():
        return torch._C._dispatch_tls_local_include_set().add(key), torch._C._dispatch_tls_local_exclude_set()

    def call():
        with torch._C._ForceDispatchKeyGuard(*included_and_excluded()):
            torch.ops.launches.f()
        return len(queued)

    monkeypatch.setattr(torch.cuda, "synchronize", synchronize)
    monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda: False)
    with torch.library._scoped_library("launches", "FRAGMENT") as library:
        library.define("f() -> ()")
        library.impl("f", lambda: queued.append(KERNEL_SECONDS), "CUDA")
        yield call


def test_without_sync_nothing_waits_and_the_trace_says_what_its_times_are(launch):
    still_queued, trace = traced(launch)
    assert still_queued == 1 and "launch times" in trace.notes[0]


def test_sync_waits_inside_the_backend_hop(launch):
    still_queued, trace = traced(launch, sync=True)
    (hop,) = walk(trace.hops)
    assert (still_queued, hop.site.key, trace.notes) == (0, "CUDA", ()) and hop.self_ns > 0.9e9 * KERNEL_SECONDS


def test_an_error_of_the_device_reaches_the_program(torch, launch, monkeypatch):
    def synchronize():
        if failures:
            raise RuntimeError(failures.pop())

    def work():
        with pytest.raises(RuntimeError, match="illegal memory access"):
            launch()

    failures = ["an illegal memory access"]
    monkeypatch.setattr(torch.cuda, "synchronize", synchronize)
    _, trace = traced(work, sync=True)
    assert (trace.hops[0].error, trace.hops[0].raised) == ("RuntimeError: an illegal memory access", True)


def test_sync_does_not_wait_while_a_graph_is_captured(torch, launch, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda: True)
    assert traced(launch, sync=True)[0] == 1


ON_THE_DEVICES_THREAD = """
backend toy
fallback toy cpu
torch.autograd.set_multithreading_enabled(True)
model = torch.nn.Sequential(torch.nn.Tanh(), torch.nn.Sigmoid())
x = ones(2, device="toy", requires_grad=True)
def step():
    loss = model(x).sum()
    loss.backward()

trace --json --depth 1 --op *_backward step()
"""


def test_a_backward_hop_on_a_devices_thread_has_its_forward_calls_module_and_line(numpy_device):
    done = opshell("--torch", "-c", ON_THE_DEVICES_THREAD)
    assert done.returncode == 0, done.stderr
    hops = json.loads(done.stdout.splitlines()[-1])["hops"]
    assert [(hop["op"], hop["module"], hop["phase"], hop["thread"], hop["caller"]["text"]) for hop in hops] == [
        (f"aten::{name}_backward", module, "backward", "PyTorch worker", "loss = model(x).sum()")
        for name, module in (("sigmoid", "1"), ("tanh", "0"))
    ]
