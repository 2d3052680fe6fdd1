import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support.stubs import run_stubs

USERS_FILES = {"kernels.cpp", "runtime.h", "runtime.cpp", "fallback.h", "fallback.cpp", "Makefile", "loader.py"}


def test_the_project_builds_after_a_move_and_trains_like_the_cpu(torch, tmp_path):
    if not os.environ.get("CI") and not (shutil.which("g++") and shutil.which("make")):
        pytest.skip("needs g++ and make")
    fields = {
        "cpp_namespace": "torch_toy::ops",
        "device_guard": True,
        "supported": [
            *("empty.memory_format", "_copy_from", "view", "expand", "t", "_to_copy", "clone", "empty_like"),
            *("add.Tensor", "relu", "addmm", "sum.dim_IntList", "_foreach_mul.Scalar", "native_batch_norm"),
        ],
        "symint": ["empty.memory_format", "expand"],
        "autograd": ["max_pool2d", "silu"],
    }
    assert run_stubs(tmp_path, "--project", **fields) == 0
    fields["supported"] += ["mm", "add.Scalar", "as_strided"]  # kernels.cpp stays, so these come from elsewhere
    assert run_stubs(tmp_path, "--project", **fields) == 0
    project = (tmp_path / "out").rename(tmp_path / "moved here")

    build = subprocess.run(["make", "-j2", f"PYTHON={sys.executable}"], cwd=project, capture_output=True, text=True)
    assert build.returncode == 0, build.stderr
    program = shutil.copy(Path(__file__).with_name("train_on_device.py"), project)
    run = subprocess.run([sys.executable, program], capture_output=True, text=True)

    assert (run.returncode, run.stderr) == (0, "")
    runs = json.loads(run.stdout)
    cpu, device = runs["cpu"], runs["toy_ops:0"]
    assert device["losses"][-1] < device["losses"][0] / 2
    assert device["losses"] == pytest.approx(cpu["losses"], rel=1e-3)
    assert device["memory"] == cpu["memory"]


def test_the_users_files_are_never_overwritten(tmp_path):
    assert run_stubs(tmp_path, "--project", supported=["relu"]) == 0
    for name in USERS_FILES:
        (tmp_path / "out" / name).write_text("mine")
    assert run_stubs(tmp_path, "--project", supported=["relu", "mm"]) == 0
    assert {file.name for file in (tmp_path / "out").iterdir() if file.read_text() == "mine"} == USERS_FILES


def test_a_grown_or_shrunk_yaml_is_reported(tmp_path, capsys):
    run_stubs(tmp_path, "--project", supported=["relu", "abs"])
    capsys.readouterr()
    run_stubs(tmp_path, "--project", supported=["relu", "mm"])
    said = capsys.readouterr().err
    assert "kernels.cpp lacks mm" in said
    assert "will not build: abs" in said
    unwritten = (tmp_path / "out" / "unwritten_kernels.cpp").read_text()
    assert "::mm(" in unwritten
    assert "::relu(" not in unwritten


def test_a_second_run_changes_nothing(tmp_path, capsys):
    fields = {"supported": ["add.Tensor", "add.Scalar", "resize_", "sort", "split.Tensor"], "autograd": ["silu"]}
    run_stubs(tmp_path, "--project", **fields)
    capsys.readouterr()
    run_stubs(tmp_path, "--project", **fields)
    assert capsys.readouterr().err.count("\n") == 1


@pytest.mark.parametrize(
    ("section", "op", "callee"),
    [
        ("supported", "mm", "&cpu_fallback, at::_ops::mm>"),
        ("supported", "empty_strided", "runtime::empty_strided("),
        ("supported", "permute", "pytorch_kernel<c10::DispatchKey::CompositeExplicitAutograd>"),
        ("autograd", "mm", "pytorch_kernel<c10::DispatchKey::Autograd>"),
    ],
)
def test_first_bodies(tmp_path, section, op, callee):
    assert run_stubs(tmp_path, "--project", **{section: [op]}) == 0
    assert callee in (tmp_path / "out" / "kernels.cpp").read_text()


def test_the_runtime_leaves_listed_ops_to_the_backend(tmp_path):
    run_stubs(tmp_path, "--project", supported=["view"])
    registrations = (tmp_path / "out" / "runtime_ops.inc").read_text()
    assert '"as_strided"' in registrations
    assert '"view"' not in registrations


def test_a_key_without_a_device_is_refused(tmp_path, capsys):
    assert run_stubs(tmp_path, "--project", backend="SparseXLA", supported=["abs"]) == 1
    assert "PrivateUse1" in capsys.readouterr().err
    assert not (tmp_path / "out").exists()
