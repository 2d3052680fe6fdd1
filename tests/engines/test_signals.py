"""`opshell trace` on a program that dies of a signal."""

import json
import signal
import subprocess
import sys

import pytest
from support.real_hops import can_compile

PROGRAM = """
import ctypes, faulthandler, os, signal, sys, threading, torch
libc = ctypes.CDLL(None)
libc.malloc.restype = ctypes.c_void_p

def segfault(x):
    ctypes.string_at(0)

def abort(x):
    os.abort()

def terminated(x):
    os.kill(os.getpid(), signal.SIGTERM)

def parallel_kernel(x):
    torch.set_num_threads(4)
    torch.frombuffer((ctypes.c_char * 2**22).from_address(4096), dtype=torch.float32).neg()

def recursion(x):
    sys.setrecursionlimit(10**6)
    return torch.ops.dying.f(x)

def double_free(x):
    threading.Thread(target=int).start()  # from now on malloc takes its lock
    first, second = (ctypes.c_void_p(libc.malloc(50_000)) for _ in range(2))
    libc.free(first), libc.free(first)

def with_faulthandler(x):
    faulthandler.enable()
    segfault(x)

def handled(x):
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(5))
    terminated(x)
    threading.Event().wait(60)

library = torch.library.Library("dying", "DEF")
library.define("f(Tensor x) -> Tensor")
library.impl("f", globals()[sys.argv[1]], "CPU")
torch.ops.dying.f(torch.ones(2, 3))
"""
# One process imports PyTorch, and a fork of it takes each death.
DRIVER = """
import json, os, resource, sys, torch
import opshell.engines.pytorch.engine, opshell.engines.pytorch.tracing, opshell.cli.trace
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
outcomes = {}
for case in sys.argv[1:]:
    if not (child := os.fork()):
        os.environ["OPSHELL_HOOK"], kernel = case.split()
        for stream in (1, 2):
            os.dup2(os.open("output", os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_APPEND), stream)
        os._exit(opshell.cli.main(["trace", "--summary", "program.py", kernel]))
    outcomes[case] = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), open("output").read()
print(json.dumps(outcomes))
"""
DEATHS = {
    "segfault": signal.SIGSEGV,
    "abort": signal.SIGABRT,
    "terminated": signal.SIGTERM,
    "parallel_kernel": signal.SIGSEGV,
    "recursion": signal.SIGSEGV,
    "double_free": signal.SIGABRT,
    "with_faulthandler": signal.SIGSEGV,
}
HOOKS = ["native", "python"] if can_compile() else ["python"]

pytestmark = [pytest.mark.xdist_group("signals"), pytest.mark.parametrize("hook", HOOKS)]


@pytest.fixture(scope="module")
def outcomes(torch, tmp_path_factory):
    folder = tmp_path_factory.mktemp("signals")
    (folder / "program.py").write_text(PROGRAM)
    cases = [f"{hook} {kernel}" for hook in HOOKS for kernel in (*DEATHS, "handled")]
    return json.loads(subprocess.check_output([sys.executable, "-c", DRIVER, *cases], cwd=folder, timeout=600))


@pytest.mark.parametrize("kernel", DEATHS)
def test_the_running_hops_are_named_and_the_signal_ends_the_process(outcomes, hook, kernel):
    if kernel == "double_free" and sys.version_info < (3, 11):
        pytest.skip("Python 3.10 takes a function's frame from malloc")
    status, output = outcomes[f"{hook} {kernel}"]
    assert status == -DEATHS[kernel] and f"killed by {DEATHS[kernel].name}" in output, output
    assert "torch.ops.dying.f(torch.ones(2, 3))" in output and f"dying::f(f32[2,3])  CPU  {kernel} at" in output


def test_the_last_hop_is_that_of_the_kernel_which_crashed(outcomes, hook):
    assert "aten::neg(f32[1048576])  CPU" in outcomes[f"{hook} parallel_kernel"][1].splitlines()[-1]


def test_a_runaway_recursion_is_cut_short(outcomes, hook):
    assert len(outcomes[f"{hook} recursion"][1].splitlines()) < 30


def test_the_programs_own_handler_stays_in_charge(outcomes, hook):
    status, output = outcomes[f"{hook} handled"]
    assert status == 5 and "killed" not in output
