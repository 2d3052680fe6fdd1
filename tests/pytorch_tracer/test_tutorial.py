"""docs/tutorial-dispatch.md, carried out."""

import re
import shlex
from pathlib import Path

from support.shell import opshell

PAGE = Path(__file__).parents[2] / "docs" / "tutorial-dispatch.md"


def is_shown(listed, output):
    """Whether a line of the output has the listed line's words in their order, whatever its times."""
    words = re.sub(r"\d+ ms|…,", "", listed).split()
    return re.search(".*".join(map(re.escape, words)), output) is not None


def test_each_command_shows_what_the_page_lists(torch, tmp_path):
    runs = []
    for kind, text in re.findall(r"```(\w+)\n(.*?)```", PAGE.read_text(encoding="utf-8"), re.DOTALL):
        if kind == "python":
            (tmp_path / "attention.py").write_text(text)
        elif kind == "sh":
            runs.append({"command": shlex.split(text)[1:], "ops": "", "text": ""})
        else:
            runs[-1][kind] += text
    assert len(runs) == 3
    for run in runs:
        done = opshell(*run["command"], input=run["ops"], cwd=tmp_path)
        assert done.returncode == 0, done.stderr
        assert [line for line in run["text"].splitlines() if not is_shown(line, done.stdout)] == []
