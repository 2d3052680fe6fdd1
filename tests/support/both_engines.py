"""The same steps on either engine, and the manual's own examples."""

import re
from pathlib import Path

import pytest

from opshell import Session
from support import torch_sessions
from support.shell import printed_by

on_both_engines = pytest.mark.parametrize("engine", ["embedded", "pytorch"])


def play(engine, *steps):
    """What each step prints in one new session."""
    if engine == "pytorch":
        pytest.importorskip("torch")
        return torch_sessions.play(*steps)
    return printed_by(Session(), steps)


def expect(engine, setup, *pairs):
    """After a script that must succeed, each pair is a step and what it must print; `…` stands for any text."""
    first, *outputs = play(engine, f"{setup}\nprint('ready')", *(step for step, _ in pairs))
    assert first.endswith("ready"), first
    for (step, expected), output in zip(pairs, outputs, strict=True):
        pattern = ".*".join(map(re.escape, expected.split("…")))
        assert re.fullmatch(pattern, output, re.DOTALL), f"{step}\nprinted: {output}\nexpected: {expected}"


def code_blocks(page, language=""):
    text = (Path(__file__).parents[2] / "docs" / page).read_text(encoding="utf-8")
    return [code for found, code in re.findall(r"^```(\w*)\n(.*?)^```$", text, re.M | re.S) if found == language]
