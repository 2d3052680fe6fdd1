"""Unchanged programs: the command line, the Python API, torchrun and the pytest plugin."""

import json
import os
import signal
import subprocess
import sys

import pytest
from support.shell import opshell

from opshell.tools.record.file import read_samples

KERNELS = """
import torch
aten = torch.library.Library("aten", "IMPL")
aten.impl("softplus", lambda x, *_: x.clamp(min=0), "CPU")
aten.impl("neg_", lambda x: x.mul_(-1), "CPU")
ext = torch.library.Library("ext", "DEF")
ext.define("twice(Tensor x) -> Tensor")
ext.impl("twice", lambda x: x * 2, "CompositeExplicitAutograd")
ext.impl("twice", lambda x: x + x, "CPU")
ext.impl("twice", torch.library.fallthrough_kernel, "Autograd")
"""
MODEL = """
import kernels, torch
model = torch.nn.Sequential(torch.nn.Linear(2, 3), torch.nn.Softplus())
def step():
    return torch.ops.ext.twice(model(torch.ones(4, 2)).detach().neg_())
"""
API = """
import json, model, opshell
with opshell.record("ext::*") as samples, opshell.verify() as v:
    model.step()
samples.save("api.samples")
print(json.dumps([v.ok, v.problems[0].op, v.problems[0].module, v.to_json()["ops"], samples.to_json()["ops"]]))
"""
RANKS = """
import opshell, torch, torch.distributed as dist
dist.init_process_group("gloo")
ext = torch.library.Library("ext", "DEF")
ext.define("twice(Tensor x) -> Tensor")
ext.impl("twice", lambda x: x * 2, "CompositeExplicitAutograd")
ext.impl("twice", lambda x: x * (2 + dist.get_rank()), "CPU")
wrapped = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 3))
with opshell.record() as samples:
    wrapped(torch.ops.ext.twice(torch.ones(2 + dist.get_rank(), 2))).sum().backward()
samples.save("calls-{rank}.samples")
dist.destroy_process_group()
"""
CRASH = """
import ctypes, torch
ext = torch.library.Library("ext", "DEF")
for name, kernel in (("wrong", lambda x: x * 3), ("fatal", lambda x: ctypes.string_at(0))):
    ext.define(name + "(Tensor x) -> Tensor")
    ext.impl(name, lambda x: x * 2, "CompositeExplicitAutograd")
    ext.impl(name, kernel, "CPU")
print("before", end="")
y = torch.ops.ext.wrong(torch.ones(2))
torch.ops.ext.fatal(y)
"""
PLUGINS = ("-p", "opshell.integrations.pytest_plugin", "-p", "xdist", "-p", "no:cacheprovider")
TWO_RUNS = """
import contextlib, io, json, sys, pytest
runs = {}
for glob in ("suite::sound", "suite::*"):
    with contextlib.redirect_stdout(io.StringIO()) as output:
        runs[glob] = pytest.main([f"--opshell-check={glob}", *sys.argv[1:]]), output.getvalue()
print(json.dumps(runs))
"""
SUITE = """
import pytest, torch
lib = torch.library.Library("suite", "DEF")
for name, kernel in (("sound", lambda x, rows: x[rows] * 2), ("faulty", lambda x, rows: x.mul_(2)[rows])):
    lib.define(name + "(Tensor x, Tensor rows) -> Tensor")
    lib.impl(name, kernel, "CPU")
    lib.impl(name, torch.library.fallthrough_kernel, "Autograd")

@pytest.mark.parametrize("size", [2, 3])
@pytest.mark.parametrize("name", ["sound", "faulty"])
def test_it(name, size):
    assert getattr(torch.ops.suite, name)(torch.ones(size) + 0, torch.tensor([1])).item() == 2
"""


@pytest.fixture(scope="module")
def folder(torch, tmp_path_factory):
    folder = tmp_path_factory.mktemp("programs")
    files = {"kernels": KERNELS, "model": MODEL, "api": API, "ranks": RANKS, "crash": CRASH, "test_suite": SUITE}
    for name, text in (files | {"main": "import model\nprint(model.step().shape)"}).items():
        (folder / f"{name}.py").write_text(text)
    return folder


def python(folder, *arguments, **variables):
    environment = {**os.environ, "OMP_NUM_THREADS": "1", **variables}
    command = [sys.executable, *arguments]
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, timeout=300)


def with_plugin(folder, *arguments):
    return python(folder, "-m", "pytest", *PLUGINS, *arguments, PYTEST_DISABLE_PLUGIN_AUTOLOAD="1")


def test_a_program_that_replaces_a_cpu_kernel_itself(folder):
    done = opshell("verify", "--json", "--save", "bad.samples", "main.py", cwd=folder)
    own, document = done.stdout.splitlines()
    report = json.loads(document)
    [problem] = report["problems"]
    assert (done.returncode, own) == (1, "torch.Size([4, 3])")
    assert (problem["op"], problem["module"], problem["line"]) == ("aten::softplus", "1", 5)
    assert report["ops"] == {"aten::softplus": 1, "aten::neg_": 1, "ext::twice": 1}
    assert [call.op for call in read_samples(folder / "bad.samples").calls] == ["aten::softplus"]


def test_the_api_on_kernels_that_were_registered_before_opshell_was_imported(folder):
    done = python(folder, "api.py")
    compared, recorded = {"aten::softplus": 1, "aten::neg_": 1, "ext::twice": 1}, {"distinct": 1, "calls": 1}
    assert json.loads(done.stdout or "0") == [False, "aten::softplus", "1", compared, {"ext::twice": recorded}], (
        done.stderr
    )
    assert len(read_samples(folder / "api.samples").calls) == 1


def test_a_crash_is_named_after_the_earlier_faults_and_its_call_is_kept(folder):
    done = opshell("verify", "--json", "--save", "crash.samples", "crash.py", cwd=folder)
    own, document = done.stdout.splitlines()
    found = [(each["op"], each["code"], each["line"]) for each in json.loads(document)["problems"]]
    assert (done.returncode, own) == (-signal.SIGSEGV, "before")
    assert found == [("ext::wrong", "wrong-result", 9), ("ext::fatal", "crash", 10)]
    assert [call.op for call in read_samples(folder / "crash.samples").calls] == ["ext::wrong", "ext::fatal"]


@pytest.fixture(scope="module")
def two_ranks(folder):
    """The program under `verify` records its calls too, so that one launch serves both tools."""
    launch = "-m torch.distributed.run --nproc-per-node=2 --rdzv-backend=c10d --rdzv-endpoint=127.0.0.1:0"
    verify = "-m opshell verify --save bad.samples ranks.py"
    return python(folder, *launch.split(), "--local-addr=127.0.0.1", *verify.split(), GLOO_SOCKET_IFNAME="lo")


@pytest.mark.parametrize("rank", [0, 1])
def test_each_rank_records_its_own_file(folder, two_ranks, rank):
    linear = next(call for call in read_samples(folder / f"calls-{rank}.samples").calls if call.op == "aten::linear")
    assert linear.arguments["input"].shape == (2 + rank, 2)


def test_each_rank_is_verified_by_itself(folder, two_ranks):
    assert "rank 0: no differences" in two_ranks.stdout, two_ranks.stdout + two_ranks.stderr
    assert "rank 1: 1 faulty op, first ext::twice" in two_ranks.stdout
    assert [len(read_samples(folder / f"bad-{rank}.samples").calls) for rank in (0, 1)] == [0, 1]


def assert_finds_the_faulty_op(status, output):
    assert status == 1 and "4 passed" in output, output
    [finding] = [line for line in output.splitlines() if line.startswith("error")]
    assert finding.startswith("error[undeclared-mutation]") and "suite::faulty" in finding


@pytest.fixture(scope="module")
def without_workers(folder):
    """By glob, the exit code and the output of a pytest run. The runs share one process, which imports PyTorch once."""
    done = python(folder, "-c", TWO_RUNS, *PLUGINS, "test_suite.py", PYTEST_DISABLE_PLUGIN_AUTOLOAD="1")
    return json.loads(done.stdout)


def test_pytest_checks_the_ops_on_the_suites_own_calls(without_workers):
    assert_finds_the_faulty_op(*without_workers["suite::*"])


def test_pytest_passes_on_sound_ops(without_workers):
    status, output = without_workers["suite::sound"]
    assert status == 0 and "suite::sound: 0 errors" in output, output


def test_a_fault_that_two_workers_find_is_reported_once(folder):
    done = with_plugin(folder, "-n", "2", "--opshell-check=suite::faulty", "test_suite.py")
    assert_finds_the_faulty_op(done.returncode, done.stdout)


def test_the_command_line_checks_the_ops_on_a_suites_own_calls(folder):
    suite = ("-m", "pytest", "-q", "-p", "no:cacheprovider", "-W", "error::pytest.PytestWarning", "test_suite.py")
    done = opshell("check", "--json", "--quick", "--op", "suite::*", *suite, cwd=folder)
    assert done.returncode == 1 and "4 passed" in done.stdout, done.stdout + done.stderr
    problems = json.loads(done.stdout.splitlines()[-1])["problems"]
    errors = [(each["op"], each["code"]) for each in problems if each["severity"] == "error"]
    assert errors == [("suite::faulty", "undeclared-mutation")]


def test_the_plugin_imports_next_to_nothing_without_its_option(tmp_path):
    heavy = "[name for name in sys.modules if name.startswith(('numpy', 'torch', 'opshell.engines', 'opshell.verify'))]"
    (tmp_path / "test_light.py").write_text(f"import sys\ndef test_it():\n    assert {heavy} == []")
    assert with_plugin(tmp_path, "test_light.py").returncode == 0
