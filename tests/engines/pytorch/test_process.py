"""Starting and ending a process that holds the engine."""

import subprocess
import sys
from pathlib import Path

import pytest
from support.torch_sessions import play

TWINS = sorted((Path(__file__).parents[2] / "twins").glob("*.py"))


def opshell(*arguments, before=""):
    program = f"import sys\n{before}\nfrom opshell.cli import main\nsys.exit(main())"
    return subprocess.run([sys.executable, "-c", program, *arguments], capture_output=True, text=True)


@pytest.mark.parametrize("twin", TWINS, ids=lambda path: path.stem)
def test_a_twin_prints_what_it_prints_on_plain_pytorch(torch, twin):
    script = f"import runpy\nnames = runpy.run_path({str(twin)!r}, engine.names(), '__main__')"
    assert play(script) == [twin.with_suffix(".out").read_text().strip()]


def test_without_torch_it_says_how_to_install_it():
    result = opshell("--torch", "-c", "1", before="sys.modules['torch'] = None")
    assert result.returncode == 2
    assert "pip install torch" in result.stderr
    assert "Traceback" not in result.stderr


def test_a_missing_private_name_turns_off_only_the_feature_that_needs_it(torch):
    script = "print(torch.ones(2).sum().item())\ntable relu"
    result = opshell("--torch", "-c", script, before="import torch\ndel torch._C._dispatch_dump_table")
    assert result.returncode != 0
    assert result.stdout == "2.0\n"
    assert "has no torch._C._dispatch_dump_table" in result.stderr
    assert "2.9 to 2.14" in result.stderr


def test_the_interpreter_exits_cleanly_with_everything_still_registered(numpy_device):
    script = """
backend toy
fallback toy cpu
define f(Tensor x) -> Tensor
impl f toy lambda x: x + 1
impl relu CPU,toy lambda self: np.maximum(self, 0)
lib = Library("mine", "DEF")
name = lib.define("g(Tensor x) -> Tensor")
name = lib.define("g.twin(Tensor x) -> Tensor")
lib.impl("g", lambda x: x, "CPU")
x = ones(2, device="toy", requires_grad=True)
loss = x.relu().sum()
loss.backward(retain_graph=True)
kept = f(x), f.default, ops.mine.g.default
remove f
"""
    result = opshell("--torch", "-c", script)
    assert result.returncode == 0, result.stderr
