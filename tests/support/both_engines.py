"""The same steps on either engine, and the manual's own examples."""

import os
import re
import sys
from pathlib import Path
from unittest.mock import patch

import pytest

from opshell import Session
from support import torch_sessions
from support.shell import printed_by, printed_in_forks, shown_by

on_both_engines = pytest.mark.parametrize("engine", ["embedded", "pytorch"])


def play(engine, *steps, run=printed_by):
    """What each step prints in one new session."""
    if engine == "pytorch":
        pytest.importorskip("torch")
        return torch_sessions.play(*steps, run=run)
    return run(Session(), steps)


def type_in(engine, *steps):
    """All that each step shows at the prompt of one new session, which leaves the test's process as it was."""
    folder, modules = os.getcwd(), set(sys.modules)
    try:
        with patch.object(sys, "path", list(sys.path)), patch.dict(os.environ):
            return play(engine, *steps, run=shown_by)
    finally:
        os.chdir(folder)
        for name in set(sys.modules) - modules:
            home = vars(sys.modules[name]).get("__file__") or str(vars(sys.modules[name]).get("__path__"))
            if folder in home and not __file__.startswith(folder):  # the user's files, in the test's own folder
                del sys.modules[name]


def assert_matches(output, expected):
    """`…` stands for any text."""
    pattern = ".*".join(map(re.escape, expected.split("…")))
    assert re.fullmatch(pattern, output, re.DOTALL), f"printed:\n{output}\nexpected:\n{expected}"


def expect(engine, setup, *pairs):
    """One story: after a script that must succeed, each pair is its next step and what that must print."""
    first, *outputs = play(engine, f"{setup}\nprint('ready')", *(step for step, _ in pairs))
    assert first.endswith("ready"), first
    for (_, expected), output in zip(pairs, outputs, strict=True):
        assert_matches(output, expected)


class Scenarios:
    """Named scripts with what each must print. Each starts from the same setup, and none sees what another did.

    On PyTorch the setup runs once, and each script runs in a fork of that process.
    """

    def __init__(self, setup, scenarios):
        self._setup, self._scenarios = setup, scenarios
        self._on_pytorch = None
        self.each = pytest.mark.parametrize("scenario", scenarios)

    def check(self, engine, name):
        script, expected = self._scenarios[name]
        if engine == "embedded":
            expect(engine, self._setup, (script, expected))
            return
        if self._on_pytorch is None:
            scripts = [script for script, _ in self._scenarios.values()]
            first, *outputs = play(engine, f"{self._setup}\nprint('ready')", *scripts, run=printed_in_forks)
            assert first.endswith("ready"), first
            self._on_pytorch = dict(zip(self._scenarios, outputs, strict=True))
        assert_matches(self._on_pytorch[name], expected)


def code_blocks(page, language=""):
    text = (Path(__file__).parents[2] / "docs" / page).read_text(encoding="utf-8")
    return [code for found, code in re.findall(r"^```(\w*)\n(.*?)^```$", text, re.M | re.S) if found == language]
