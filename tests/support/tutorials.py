"""Carrying out a tutorial under docs/, block by block.

- A block after the words "Save this as `NAME`:" is written to that file.
- Each line of an `sh` block is an opshell command. The `ops` blocks after it are typed at its prompt.
- The lines of the `text` blocks after it must be in its output. They may leave out columns, and their times may differ.
- A command must succeed, unless its listing has a line that starts with `error`.
- Blocks of other kinds are passed over.
"""

import re
import shlex
from pathlib import Path

from support.shell import opshell

DOCS = Path(__file__).parents[2] / "docs"

_BLOCK = re.compile(r"(?:Save\sthis\sas\s`(?P<file>[^`]+)`:\s+)?```(?P<kind>\w+)\n(?P<text>.*?)```", re.DOTALL)
_VARYING = re.compile(r"[\d.]+ (?:ns|µs|ms|s)\b|[▏▎▍▌▋▊▉█░]|…,?")


def carry_out(page, folder):
    """Gives the number of commands that were run."""
    runs = []
    for block in _BLOCK.finditer((DOCS / page).read_text(encoding="utf-8")):
        if block["file"]:
            (folder / block["file"]).write_text(block["text"], encoding="utf-8")
        elif block["kind"] == "sh":
            runs += [{"command": shlex.split(line), "ops": "", "text": ""} for line in block["text"].splitlines()]
        elif block["kind"] in ("ops", "text"):
            runs[-1][block["kind"]] += block["text"]
    for run in runs:
        program, *arguments = run["command"]
        assert program == "opshell"
        assert_listed(opshell(*arguments, input=run["ops"], cwd=folder), run["text"])
    return len(runs)


def assert_listed(done, listing):
    output, listed = done.stdout + done.stderr, listing.splitlines()
    assert done.returncode == any(line.startswith("error") for line in listed), output
    assert [line for line in listed if not _is_shown(line, output)] == [], output


def _is_shown(listed, output):
    """Whether a line of the output has the listed line's words in their order."""
    words = _VARYING.sub("", listed).split()
    return re.search(".*".join(map(re.escape, words)), output) is not None
