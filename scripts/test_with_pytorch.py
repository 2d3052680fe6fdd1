"""Run the tests of the PyTorch engine and its tracer on one version of PyTorch.

    python scripts/test_with_pytorch.py 2.9.1
    python scripts/test_with_pytorch.py 2.9.1 --python python3.10
    python scripts/test_with_pytorch.py --python /path/to/a/venv/bin/python

With a version, PyTorch is installed in a venv of its own under build/, which later runs use again. With only --python,
that interpreter is used as it is and nothing is installed. What follows `--` goes to pytest.
"""

from __future__ import annotations

import argparse
import os
import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
TESTS = "tests/engines/pytorch"
# Not the whole `dev` extra: these tests need no linter.
TEST_PACKAGES = ("expecttest", "hypothesis", "pexpect", "pyte", "pytest", "pytest-xdist", "setuptools")


def version_number(text: str) -> str:
    if not re.fullmatch(r"\d+\.\d+[\w.+]*", text):
        raise argparse.ArgumentTypeError(f"{text} is not a version such as 2.9.1")
    return text


def prepare_venv(version: str, python: str) -> str:
    """Gives the venv's interpreter. pip does nothing when all is there, and finishes an interrupted installation."""
    tag = subprocess.check_output([python, "-c", "import sys; print(sys.implementation.cache_tag)"], text=True).strip()
    folder = ROOT / "build" / f"torch-{version}-{tag}"
    own_python = folder / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
    if not own_python.exists():
        subprocess.run([python, "-m", "venv", folder], check=True)
    subprocess.run([own_python, "-m", "pip", "install", "-e", ROOT, f"torch=={version}", *TEST_PACKAGES], check=True)
    return str(own_python)


def run_tests(python: str, pytest_arguments: list[str]) -> int:
    # CI makes the tests fail, not skip, if PyTorch cannot be imported.
    environment = os.environ | {"CI": "1", "PYTHONPATH": os.pathsep.join((str(ROOT), str(ROOT / "plugins")))}
    report = "import sys, torch; print('PyTorch', torch.__version__, 'on Python', sys.version.split()[0])"
    subprocess.run([python, "-c", report], check=True, env=environment)
    return subprocess.run([python, "-m", "pytest", TESTS, *pytest_arguments], cwd=ROOT, env=environment).returncode


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("version", nargs="?", type=version_number, help="the version of PyTorch to install")
    parser.add_argument("--python", help="the interpreter; the default is this one")
    end = argv.index("--") if "--" in argv else len(argv)
    arguments = parser.parse_args(argv[:end])
    if not (arguments.version or arguments.python):
        parser.error("name a version of PyTorch, or an interpreter that has one")
    python = arguments.python or sys.executable
    if os.sep in python:
        python = os.path.abspath(python)  # the tests run in the checkout
    try:
        return run_tests(prepare_venv(arguments.version, python) if arguments.version else python, argv[end + 1 :])
    except (OSError, subprocess.CalledProcessError) as error:
        print(f"the tests did not run: {error}", file=sys.stderr)
        return 2


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
