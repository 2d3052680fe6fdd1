"""PROGRAM is a file, a package's folder or `-m MODULE`, and runs as it does under `python`."""

import subprocess
import sys

import pytest

from opshell.cli.parser import Parser
from opshell.core.errors import UsageError

RUN = "import sys; from opshell.cli.program import Program; sys.exit(Program(sys.argv[1:]).run())"
MAIN = "import sys\nfrom .sibling import WORD\nprint(__name__, WORD, sys.argv[1:])\nsys.exit(3)"


@pytest.fixture
def folder(tmp_path, monkeypatch):
    (tmp_path / "pkg").mkdir()
    for name, text in {"__init__": "", "sibling": "WORD = 'found'", "__main__": MAIN, "tool": MAIN}.items():
        (tmp_path / "pkg" / f"{name}.py").write_text(text)
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.mark.parametrize("program", ["-m pkg", "-mpkg", "-m pkg.tool", "pkg", "pkg/", "-- pkg"])
def test_it_runs_as_main_with_its_arguments(program, folder):
    result = subprocess.run([sys.executable, "-c", RUN, *program.split(), "-m", "x"], capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (3, "__main__ found ['-m', 'x']\n"), result.stderr


def parse(line):
    parser = Parser("tool")
    parser.add_argument("--json", action="store_true")
    parser.add_argument("--op")
    parser.add_argument("yaml")
    return parser.parse_with_program(line.split())


def test_flags_end_where_the_program_starts(folder):
    arguments = parse("--op pkg b.yaml --json -m pkg --op other")
    assert (arguments.op, arguments.yaml, arguments.json) == ("pkg", "b.yaml", True)
    assert arguments.program.argv == ["pkg", "--op", "other"]
    assert parse("b.yaml").program is None


@pytest.mark.parametrize(
    ("program", "said"), [("-m", "needs MODULE"), ("-m nosuch.x", "no module nosuch.x"), (".", "no __main__.py")]
)
def test_a_program_that_is_not_there(program, said, folder):
    with pytest.raises(UsageError, match=said):
        parse(f"b.yaml {program}")
