"""`opshell trace PROGRAM.py`"""

import json
import signal

import pytest
from support.shell import opshell

from opshell.cli import main


@pytest.fixture
def trace_program(torch, tmp_path):
    def run(source, *flags, arguments=()):
        (tmp_path / "app").mkdir(exist_ok=True)
        (tmp_path / "app" / "main.py").write_text(source)
        return opshell("trace", *flags, "app/main.py", *arguments, cwd=tmp_path, preexec_fn=allow_ctrl_c)

    return run


def allow_ctrl_c():
    signal.signal(signal.SIGINT, signal.SIG_DFL)


def test_a_program_runs_as_main_and_keeps_its_output_and_exit_code(trace_program, tmp_path):
    (tmp_path / "app").mkdir()
    (tmp_path / "app" / "beside.py").write_text("SIZE = 3")
    source = """
import os, sys, threading, time, torch, beside
x = torch.ones(beside.SIZE)
print(__name__, sys.argv, sys.modules["__main__"].x.shape[0])
for batch in torch.utils.data.DataLoader([x], num_workers=1):
    batch.exp()
threading.Thread(target=lambda: (time.sleep(0.1), x.sin())).start()
os.chdir("app")
sys.exit(7)
"""
    done = trace_program(source, "--json", "--depth", "1", "--chrome", "t.json", arguments=["--summary", "--", "a b"])
    own, document = done.stdout.splitlines()
    assert (done.returncode, own) == (7, "__main__ ['app/main.py', '--summary', '--', 'a b'] 3")
    trace = json.loads(document)
    ops = [hop["op"] for hop in trace["hops"]]
    assert (ops[0], ops[-1]) == ("aten::ones", "aten::sin") and "aten::exp" in ops and "aten::stack" not in ops
    assert not any(hop["children"] for hop in trace["hops"]) and "child processes" in document
    assert json.loads((tmp_path / "t.json").read_text())["traceEvents"]


def test_an_exception_is_printed_as_python_prints_it_and_the_trace_follows(trace_program):
    source = "import torch\nx = torch.ones(2, requires_grad=True).exp()\nx.add_(1).sum().backward()\n"
    done = trace_program(source, "--op", "exp")
    assert done.returncode == 1 and "inplace operation" in done.stderr
    assert 'main.py", line 3' in done.stderr and "opshell" not in done.stderr
    assert "main.py:2" in done.stdout and "aten::exp" in done.stdout and "aten::sum" not in done.stdout


def test_ctrl_c_shows_what_ran(trace_program):
    source = "import signal, torch\ntorch.ones(2).neg()\nsignal.raise_signal(signal.SIGINT)\ntorch.ones(2).exp()\n"
    done = trace_program(source, "--summary")
    assert done.returncode == 130 and "aten::neg" in done.stdout and "aten::exp" not in done.stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "PROGRAM.py"),
        (["nowhere.py"], "cannot read nowhere.py"),
        (["binary.py"], "binary"),
        (["work.ops"], "opshell run"),
        (["--depth", "0", "fine.py"], "above 0"),
        (["--chrome", "no/t.json", "fine.py"], "no such folder"),
        (["--chrome", "fine.py", "fine.py"], "overwrite"),
    ],
)
def test_a_wrong_call_is_refused_before_the_program_runs(arguments, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "fine.py").write_text("print('ran')")
    (tmp_path / "binary.py").write_bytes(b"\0\1\2")
    assert main(["trace", *arguments]) == 2
    output = capsys.readouterr()
    assert message in output.err and not output.out


def test_the_program_is_the_one_to_import_pytorch(trace_program):
    source = """
import importlib.util, os, sys
os.environ["ATEN_CPU_CAPABILITY"] = "default"
print(importlib.util.find_spec("torch").name in sys.modules, end=" ")
from torch import nn
import torch
print(torch.backends.cpu.get_cpu_capability(), end="")
nn.functional.relu(torch.empty(1))
"""
    own, document = trace_program(source, "--json").stdout.splitlines()
    assert own == "False DEFAULT"
    assert [hop["op"] for hop in json.loads(document)["hops"]] == ["aten::empty.memory_format", "aten::relu"]


def test_a_thread_that_starts_before_the_import_is_traced(trace_program):
    source = """
import multiprocessing, threading
def work():
    import torch
    torch.empty(1)
if __name__ == "__main__":
    threading.Thread(target=work).start()
    multiprocessing.get_context("spawn").Process(target=int).start()
"""
    document = trace_program(source, "--json").stdout
    assert [hop["op"] for hop in json.loads(document)["hops"]] == ["aten::empty.memory_format"]
    assert "child processes" in document


def test_a_file_that_the_program_leaves_open_is_flushed_at_exit(trace_program, tmp_path):
    done = trace_program("log = open('log', 'w')\nlog.write('kept')\ndef in_a_cycle_with_the_globals(): pass\n")
    assert (done.returncode, (tmp_path / "log").read_text()) == (0, "kept")


MEASURED_COSTS = """
import torch
from opshell.engines.pytorch.tracing import costs, native_library
print(costs.{})
"""


def test_the_hook_measures_its_costs_although_the_trace_begins_inside_an_import(hook, tmp_path):
    measured = {"native": "native_hop_costs(native_library(print))[0]", "python": "hop_costs().inside_ns"}
    (tmp_path / "main.py").write_text(MEASURED_COSTS.format(measured[hook]))
    assert int(opshell("trace", "main.py", cwd=tmp_path).stdout.split()[0]) > 0
