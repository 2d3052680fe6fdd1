"""The built wheel works by itself: away from the checkout, and without PyTorch."""

import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

ROOT = Path(__file__).parents[2]


def pip(*arguments):
    command = [sys.executable, "-m", "pip", "--disable-pip-version-check", *arguments, "--no-index", "--no-deps"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


def test_the_wheel_runs_without_the_checkout_or_pytorch(tmp_path):
    installed, libraries, work = tmp_path / "installed", tmp_path / "libraries", tmp_path / "work"
    pip("wheel", "--no-build-isolation", "--wheel-dir", tmp_path, ROOT)
    pip("install", "--no-compile", "--target", installed, *tmp_path.glob("*.whl"))
    assert {path.name for path in installed.iterdir() if path.suffix != ".dist-info"} == {
        "bin",
        "opshell",
        "opshell_plugins",
    }
    libraries.mkdir()
    for path in Path(sysconfig.get_path("purelib")).iterdir():
        if "torch" not in path.name and "opshell" not in path.name:
            (libraries / path.name).symlink_to(path)
    work.mkdir()
    for name in ("examples/first_backend.ops", "sample_yaml/full.yaml"):
        shutil.copy(ROOT / name, work)

    def opshell(*arguments, code=0):
        # With -S, Python sees nothing of the environment that runs the tests.
        environment = {**os.environ, "PYTHONPATH": f"{installed}{os.pathsep}{libraries}", "OMP_NUM_THREADS": "1"}
        command = [sys.executable, "-S", installed / "bin/opshell", *arguments]
        result = subprocess.run(command, cwd=work, env=environment, capture_output=True, encoding="utf-8")
        assert result.returncode == code, result.stderr
        return result.stdout + result.stderr

    assert str(installed) in opshell("--load", "accelerator", "-c", "import opshell; opshell.__file__")
    assert "pip install torch" in opshell("--torch", "-c", "1", code=2)
    assert "user::axpy" in opshell("demo")
    opshell("run", "first_backend.ops")
    assert "  - relu\n" in (work / "toy.yaml").read_text()
    assert "0 errors" in opshell("lint", "toy.yaml", "full.yaml")
    opshell("stubs", "-s", "toy.yaml", "-o", "toy", "--project")
    assert " relu(" in (work / "toy/PrivateUse1NativeFunctions.h").read_text()
    assert "torch.library" in opshell("-c", "define f(Tensor x) -> Tensor\nexport f.py\nprint(open('f.py').read())")
    opshell("-c", "import opshell.repl, opshell.tui.app")
    assert (installed / "opshell/tui/workbench.tcss").is_file()
    hook = "opshell/engines/pytorch/tracing/native"
    sources = [path.name for path in (ROOT / hook).iterdir() if path.suffix in (".cpp", ".h")]
    assert "hook.cpp" in sources and all((installed / hook / name).is_file() for name in sources)
