"""The files in stored/ were written by the first release (commit 48127a2). They are never written again."""

import os
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support.shell import as_json, opshell, start

from opshell.shell.session.input_history import load_inputs
from opshell.shell.session.recovery import abandoned

STORED = Path(__file__).with_name("stored")
CALL = "ops.user.axpy(ones(2, device='toy'), ones(2, device='toy'), alpha=2.0).relu().tolist()"


@pytest.fixture
def state():
    shutil.copytree(STORED / "state", os.environ["XDG_STATE_HOME"])


def test_a_saved_session_replays_with_variables_that_are_named_like_later_commands():
    session = start()
    session.run_file(STORED / "session.ops")
    assert session.output.values == [[1], 2, 3]
    assert session.run(CALL) == [3.0, 3.0]


def test_a_saved_session_replays_on_pytorch(torch):
    result = opshell("--torch", "--load", STORED / "session.ops", "-c", CALL)
    assert result.stdout.splitlines()[-1] == "[3.0, 3.0]", result.stderr


def test_an_exported_yaml_loads_with_its_custom_ops():
    session = start()
    session.load(STORED / "toy.yaml")
    session.load(STORED / "toy.custom_ops.yaml")
    for op in ("relu", "user::axpy"):
        assert as_json(session, f"table {op}")["entries"]["PrivateUse1"]["from"] == "PrivateUse1"
    assert opshell("lint", STORED / "toy.yaml").returncode == 0


@pytest.mark.parametrize("name", ["toy.yaml", "toy_ops.py", "session.ops"])
def test_a_file_of_the_release_is_replaced_without_force(name, tmp_path):
    for file in ("toy.yaml", "toy.custom_ops.yaml", "toy_ops.py", "session.ops"):
        shutil.copy(STORED / file, tmp_path)
    script = f"define negated(Tensor x) -> Tensor\nbackend toy\nimpl neg toy np.negative\n{_writer(name)} {name}"
    result = opshell("-c", script, cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    assert "neg" in (tmp_path / name).read_text()


def _writer(name):
    return "save" if name.endswith(".ops") else "export"


def test_an_exported_module_imports(torch):
    code = "import torch, toy_ops; print(torch.ops.user.axpy(torch.ones(2), torch.ones(2), alpha=2.0).tolist())"
    result = subprocess.run([sys.executable, "-B", "-c", code], cwd=STORED, capture_output=True, text=True)
    assert result.stdout == "[3.0, 3.0]\n", result.stderr


def test_the_history_is_read(state):
    assert load_inputs() == ["x = ones(2)", "impl twice CPU:\n    return 2 * x"]


def test_a_crash_journal_is_offered_and_replays(state):
    [journal] = abandoned()
    assert (journal.engine, journal.last) == ("embedded", "os._exit(3)")
    assert start("\n".join(journal.statements)).run("x.tolist()") == [2.0, 2.0]


def test_pickled_tensors_load():
    names = start().names
    transposed, brain, leaf, meta, dtype, shape = pickle.loads((STORED / "tensors.pickle").read_bytes())
    assert transposed.tolist() == [[1.5, 3.0], [2.0, 4.0]]
    assert (brain.dtype, brain.tolist()) == (names.bfloat16, [1.0, 2.0])
    assert leaf.requires_grad and meta.is_meta and meta.shape == (2, 3)
    assert dtype is names.int64 and shape == (1,)
    [device] = pickle.loads((STORED / "device.pickle").read_bytes())
    assert device.type == "cpu"
