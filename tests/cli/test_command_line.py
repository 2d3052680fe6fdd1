import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from support.shell import opshell

from opshell import __version__
from opshell.cli import main

ROOT = Path(__file__).parents[2]


def test_results_go_to_standard_output_and_all_else_to_standard_error():
    result = opshell("-c", "define f(Tensor x) -> Tensor\ntable --json f\nf(ones(1))\nprint('not reached')")
    assert result.returncode == 1
    assert json.loads(result.stdout)["op"] == "user::f"
    assert "defined user::f" in result.stderr and "<command>:3" in result.stderr and "impl f CPU" in result.stderr
    assert len(result.stderr) < 400


def test_standard_input_is_a_script():
    assert opshell(input="\ufeffx = ones(2)\r\nx + 1\r\n").stdout == "tensor([2., 2.])\n"


def test_run_passes_arguments_and_exit_codes_and_can_stay(tmp_path):
    (tmp_path / "neighbour.py").write_text("code = 7")
    (tmp_path / "p.py").write_text("import sys, neighbour\nargs = sys.argv[1:]\nsys.exit(neighbour.code)")
    assert opshell("run", tmp_path / "p.py").returncode == 7
    assert opshell("run", "-i", tmp_path / "p.py", "-i", "--torch", input="args").stdout == "['-i', '--torch']\n"


@pytest.mark.parametrize(
    ("argv", "said"),
    [
        (["rnu"], "did you mean run"),
        (["x.ops"], "opshell run x.ops"),
        (["--torhc"], "did you mean --torch"),
        (["-c"], "needs TEXT"),
        (["run"], "needs FILE"),
        (["run", "missing.ops"], "cannot read"),
        (["run", "."], "cannot read"),
        (["run", sys.executable], "cannot read"),
        (["test", "missing.ops"], "cannot read"),
        (["--native-functions", "missing.yaml", "-c", "1"], "cannot read"),
    ],
)
def test_a_wrong_call_exits_with_2(argv, said, capsys):
    assert main(argv) == 2
    out, err = capsys.readouterr()
    assert said in err and not out


def test_version_and_help(capsys):
    assert main(["--version"]) == 0 and capsys.readouterr().out == f"opshell {__version__}\n"
    assert main(["--help"]) == 0 and "--native-functions FILE" in capsys.readouterr().out
    assert main(["test", "--help"]) == 0 and "--update" in capsys.readouterr().out


def test_an_interrupt_exits_with_130():
    result = opshell("-c", "import signal\nsignal.signal(2, signal.default_int_handler)\nsignal.raise_signal(2)")
    assert (result.returncode, result.stderr) == (130, "interrupted\n")


@pytest.mark.parametrize("script", ["1", "find *"])
def test_a_closed_pipe_gets_one_line(script):
    read_end, write_end = os.pipe()
    os.close(read_end)
    result = opshell("-c", script, stdout=write_end)
    os.close(write_end)
    assert (result.returncode, result.stderr) == (1, "error: cannot write the output: Broken pipe\n")


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
def test_a_full_disk_gets_one_line():
    with open("/dev/full", "w") as full:
        result = opshell("-c", "help", stdout=full)
    assert (result.returncode, result.stderr) == (1, "error: cannot write the output: No space left on device\n")


def test_nothing_in_the_working_directory_runs_unasked(tmp_path):
    for name in ("numpy", "json", "difflib", "yaml", "argparse", "logging"):
        (tmp_path / f"{name}.py").write_text("print('ran')")
    (tmp_path / "s.ops").write_text("table --json relu CPU\nload loging")
    result = opshell("run", "s.ops", cwd=tmp_path)
    assert json.loads(result.stdout)["op"] == "aten::relu" and "did you mean logging" in result.stderr


def test_what_start_up_imports():
    code = "import sys; from opshell.cli import main; main(['-c', 'ones(2) + 1']); print(*sys.modules)"
    value, modules = subprocess.check_output([sys.executable, "-c", code], text=True).splitlines()
    heavy = {
        "rich",
        "yaml",
        "prompt_toolkit",
        "textual",
        "importlib.metadata",
        "torch",
        "ml_dtypes",
        "argparse",
        "json",
    }
    assert value == "tensor([2., 2.])"
    assert not heavy & set(modules.split())


def test_load_comes_before_the_script(tmp_path):
    (tmp_path / "a.ops").write_text("a = 1")
    (tmp_path / "b.py").write_text("def setup(session): session.namespace['a'] += 1")
    assert opshell("--load", "a.ops", "--load=b.py", "-c", "a", cwd=tmp_path).stdout == "2\n"


def test_opshell_test(tmp_path, capsys):
    script, out = tmp_path / "s.ops", tmp_path / "s.out"
    script.write_text("x = ones(2)\ntrace x + x\nx\nsave litter.ops")
    assert main(["test", str(tmp_path)]) == 1
    assert main(["test", "--update", str(tmp_path)]) == 0
    assert main(["test", str(script)]) == 0
    assert sorted(tmp_path.iterdir()) == [script, out]
    out.write_text(out.read_text().replace("[1., 1.]", "[1., 2.]"))
    assert main(["test", str(script)]) == 1
    assert "+tensor([1., 1.])" in capsys.readouterr().out
    script.write_text("1 / 0")
    assert main(["test", "--update", str(script)]) == 1 and "[1., 2.]" in out.read_text()


def test_opshell_test_sees_the_depth_of_a_hop(tmp_path):
    script, out = tmp_path / "s.ops", tmp_path / "s.out"
    script.write_text("trace ones(2)")
    assert main(["test", "--update", str(script)]) == 0
    out.write_text(out.read_text().replace("   └", " └"))
    assert main(["test", str(script)]) == 1


def test_opshell_test_masks_a_ranking_by_time(tmp_path, monkeypatch):
    (tmp_path / "s.ops").write_text(
        "import os, time\nbackend toy\nt = ones(1, device='toy')\n"
        "fallback toy lambda op, x: time.sleep(0.02 * (op.name() == os.environ['SLOW'])) or x.clone()\n"
        "coverage t.sin().cos()\ncoverage --json t.sin().cos()\nwhy --json t.sin()"
    )
    monkeypatch.setenv("SLOW", "aten::sin")
    assert main(["test", "--update", str(tmp_path)]) == 0
    monkeypatch.setenv("SLOW", "aten::cos")
    assert main(["test", str(tmp_path)]) == 0
    assert str(ROOT) not in (tmp_path / "s.out").read_text()


def test_the_examples_print_what_is_recorded():
    result = opshell("test", ROOT / "examples")
    assert result.returncode == 0, result.stdout


def test_the_demo_leaves_nothing_behind(tmp_path):
    result = opshell("demo", cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    assert "tensor([12., 24.])" in result.stdout and "- add.Tensor" in result.stdout
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("twin", sorted((ROOT / "tests/twins").glob("*.py")), ids=lambda path: path.stem)
def test_a_twin_prints_what_pytorch_does(twin):
    result = opshell("run", twin)
    assert result.stdout == twin.with_suffix(".out").read_text(), result.stderr


@pytest.mark.usefixtures("torch")
def test_the_same_commands_on_pytorch(tmp_path):
    script = """
backend toy
impl add.Tensor toy lambda self, other, alpha: self + alpha * other
t = tensor([1.0, 2.0], device="toy")
t[1:].add_(10).tolist(), aten.add.out(t, t, out=empty(0, device="toy")).tolist()
define f(Tensor x, float k=2.0) -> Tensor
impl f CPU lambda x, k: x * k
define f(Tensor x, float k=3.0) -> Tensor
f(ones(1))
undo
f(ones(1))
impl linear toy lambda input, weight, bias: input
aten.tril(ones(2, 2).to_sparse())
"""
    result = opshell("--torch", "-c", script)
    assert result.stdout == "([12.0], [2.0, 24.0])\ntensor([3.])\ntensor([2.])\n"
    assert "takes its autograd away" in result.stderr
    assert "impl tril SparseCPU" in result.stderr and len(result.stderr) < 1500


def test_each_json_document_starts_a_line_of_its_own(capsys):
    script = """
print("before", end="")
keys --json
print("whole")
trace --json print("inside", end="") or ones(1)
keys --json
"""
    assert main(["-c", script]) == 0
    lines = capsys.readouterr().out.splitlines()
    assert [line[0] if line[0] == "{" else line for line in lines] == ["before", "{", "whole", "inside", "{", "{"]
