import json
import os
import signal
import subprocess
import sys

import pytest
from support.shell import opshell, start
from support.terminal import Terminal
from support.torch_sessions import after
from support.traces import FOUR_BLOCKS

from opshell.cli import main


@pytest.fixture(scope="module")
def runs(tmp_path_factory, torch):
    """One from the command line and one from the API, which part in the third block."""
    folder = tmp_path_factory.mktemp("runs")
    (folder / "train.py").write_text(f"{FOUR_BLOCKS}\nstep()")
    assert opshell("trace", "--values", "--save", "a.trace", "train.py", cwd=folder).returncode == 0
    after(f"{FOUR_BLOCKS}\nimport opshell\nwith opshell.trace(values=True) as t: step(2.0)\nt.save('{folder}/b.trace')")
    return folder


def test_compare_names_the_op_at_which_two_runs_part(runs, capsys):
    assert main(["compare", "--json", str(runs / "a.trace"), str(runs / "b.trace")]) == 0
    found = json.loads(capsys.readouterr().out)["first_difference"]
    assert found == {"op": "aten::mul.Tensor", "module": "blocks.2", "phase": "forward"}


def test_ranks_do_not_replace_each_others_trace(runs, tmp_path, monkeypatch):
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    assert main(["trace", "--save", str(tmp_path / "run.trace"), str(runs / "a.trace")]) == 0
    assert (tmp_path / "run-1.trace").exists()


def test_a_saved_trace_opens_without_pytorch(runs):
    code = """if True:
        import sys; sys.modules["torch"] = None
        import opshell.cli
        print(opshell.load_trace("a.trace").to_json()["first_nan"])
        opshell.cli.main(["trace", "--json", "a.trace", "--module", "blocks.3.norm"])"""
    first_nan, text = subprocess.check_output([sys.executable, "-c", code], cwd=runs, text=True).splitlines()
    places = {(hop["module"], hop["phase"]) for hop in json.loads(text)["hops"]}
    assert (first_nan, places) == ("None", {("blocks.3.norm", "forward"), ("blocks.3.norm", "backward")})


def test_modules_enclose_their_hops_in_the_chrome_file(runs, tmp_path, capsys):
    assert main(["trace", "--summary", "--chrome", str(tmp_path / "a.json"), str(runs / "a.trace")]) == 0
    slices = [event for event in json.loads((tmp_path / "a.json").read_text())["traceEvents"] if event["ph"] == "X"]

    def around(inner):
        end = inner["ts"] + inner["dur"] - 1e-3
        return {
            s["name"]
            for s in slices
            if s["cat"] in ("module", "phase") and s["ts"] <= inner["ts"] <= end <= s["ts"] + s["dur"]
        }

    norms = [each for each in slices if each["name"].startswith("aten::layer_norm ")]
    assert around(norms[2]) == {"forward", "blocks", "blocks.2", "blocks.2.norm"}


@pytest.mark.parametrize("command", [["trace"], ["tui"], ["compare", "cut.trace"]])
def test_a_damaged_file_is_a_usage_error(command, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    start("trace --save cut.trace ones(1)")
    (tmp_path / "cut.trace").write_bytes((tmp_path / "cut.trace").read_bytes()[:40])
    assert main([*command, "cut.trace"]) == 2
    assert "cannot read cut.trace: the file is cut short" in capsys.readouterr().err


def test_a_long_trace_goes_through_the_pager_and_its_last_lines_stay(runs):
    with Terminal("trace", "a.trace", cwd=runs, rows=20, PAGER="wc -l") as terminal:
        assert terminal.exit_code() == 0
        paged, *rest = terminal.text.split("\n")
    assert int(paged) > 100
    assert "no op made a NaN from inputs without one" in rest


def test_a_short_trace_needs_no_pager(runs):
    with Terminal("trace", "--op", "sqrt", "a.trace", cwd=runs, PAGER="wc -l") as terminal:
        terminal.wait_for("blocks.{0-3} ×4")


def test_a_crash_while_a_traced_program_is_explored_leaves_the_terminal_usable(torch, tmp_path):
    (tmp_path / "p.py").write_text("import os, torch\ntorch.ones(1).relu()\nopen('pid', 'w').write(str(os.getpid()))")
    with Terminal("trace", "--tui", "p.py", cwd=tmp_path) as terminal:
        terminal.wait_for("clamp_min")
        os.kill(int((tmp_path / "pid").read_text()), signal.SIGKILL)
        terminal.wait_for("the workbench was killed by SIGKILL")
        assert terminal.process.getecho()
