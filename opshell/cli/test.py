"""`opshell test`."""

from __future__ import annotations

import difflib
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from opshell.cli import INTERRUPTED
from opshell.cli.options import Options
from opshell.cli.parser import Parser
from opshell.core.errors import UsageError
from opshell.core.files import read_text, write_atomically
from opshell.core.frames import PACKAGE_FOLDER
from opshell.render.times import mask_times

_LAST_LINES = 40


def main(argv: list[str], options: Options) -> int:
    parser = Parser("test", "Run each X.ops in a scratch folder, and compare its standard output with X.out.")
    parser.add_argument("--update", action="store_true", help="write X.out instead of comparing")
    parser.add_argument("paths", metavar="PATH", nargs="+", type=Path, help="a script, or a folder of them")
    arguments = parser.parse_args(argv)
    scripts = list(dict.fromkeys(script for path in arguments.paths for script in _scripts(path)))
    failures = 0
    for script in scripts:
        verdict, details = _test(script, options, arguments.update)
        failures += verdict == "FAILED"
        print(f"{verdict:<8}{script}", *(f"    {line}" for line in details), sep="\n", flush=True)
    print(f"{len(scripts) - failures} passed, {failures} failed")
    return 1 if failures else 0


def _scripts(path: Path) -> list[Path]:
    if not path.is_dir():
        if path.exists() and path.suffix != ".ops":
            raise UsageError(f"{path} is neither an .ops script nor a folder")
        read_text(path)  # refuse an unreadable one before anything runs
        return [path]
    found = sorted(script for script in path.rglob("*.ops") if script.is_file())
    if not found:
        raise UsageError(f"there are no .ops scripts in {path}")
    return found


def _test(script: Path, options: Options, update: bool) -> tuple[str, list[str]]:
    """The verdict, and the lines that say why."""
    result = _run(script, options)
    if result.returncode == INTERRUPTED:
        raise KeyboardInterrupt
    if result.returncode:
        last_words = [*result.stdout.splitlines()[-_LAST_LINES:], *result.stderr.splitlines()[-_LAST_LINES:]]
        return "FAILED", [*last_words, f"the script ended with exit code {result.returncode}"]
    out = script.with_suffix(".out")
    actual = _comparable(result.stdout)
    expected = _comparable(read_text(out).text) if out.exists() else None
    if actual == expected:
        return "ok", []
    if update:
        write_atomically(out, "".join(line + "\n" for line in actual))
        return "updated", []
    if expected is None:
        return "FAILED", [f"there is no {out}; `opshell test --update {script}` writes it"]
    return "FAILED", list(difflib.unified_diff(expected, actual, str(out), "now", lineterm=""))


def _run(script: Path, options: Options) -> subprocess.CompletedProcess[str]:
    """Each script has a process of its own, since PyTorch's dispatcher cannot be reset."""
    command = [sys.executable, "-m", "opshell", *(["--torch"] if options.torch else [])]
    for what in options.load:
        command += ["--load", _from_anywhere(what)]
    if options.native_functions:
        command += ["--native-functions", _from_anywhere(options.native_functions)]
    with tempfile.TemporaryDirectory(prefix="opshell-test-") as scratch:
        result = subprocess.run(
            [*command, "run", str(script.absolute())],
            cwd=scratch,
            env={**os.environ, "PYTHONIOENCODING": "utf-8"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
        )
    # The output must not depend on where the scripts are kept, or where opshell is installed.
    result.stdout = result.stdout.replace(PACKAGE_FOLDER, "opshell/")
    result.stdout = result.stdout.replace(os.path.join(script.absolute().parent, ""), "")
    return result


def _from_anywhere(what: str) -> str:
    """A file or a package's folder by its absolute path. The name of a plugin stays as it is."""
    return os.path.abspath(what) if os.path.isfile(what) or os.path.dirname(what) else what


def _comparable(text: str) -> list[str]:
    return [line.rstrip() for line in mask_times(text.replace("\r\n", "\n")).rstrip().splitlines()]
