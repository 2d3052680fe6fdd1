import os
import signal
import subprocess
import sys
from pathlib import Path

from support.shell import start

from opshell.core.files import state_folder
from opshell.shell.session.recovery import Journal, abandoned
from opshell.shell.session.restoring import restore

CRASH = """
import resource
from opshell import Session
from opshell.shell.session.recovery import Journal
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
session = Session()
session.run("import os, signal")
session.journal = Journal()
for text in ("define f(Tensor x) -> Tensor", "table no", "impl f CPU:\\n    signal.raise_signal(11)", "f(ones(1))"):
    session.interact(text)
"""
RESTORE = """
from opshell import Session
from opshell.shell.session import recovery, restoring
session = Session()
session.journal = recovery.Journal()
restoring.restore(session, *recovery.abandoned())
"""


def test_a_segfault_in_a_kernel_leaves_the_statements():
    assert subprocess.run([sys.executable, "-c", CRASH], capture_output=True).returncode == -signal.SIGSEGV
    [left] = abandoned()
    assert left.statements == (
        "import os, signal",
        "define f(Tensor x) -> Tensor",
        "impl f CPU:\n    signal.raise_signal(11)",
    )
    assert (left.engine, left.last) == ("embedded", "f(ones(1))")
    left.discard()
    assert abandoned() == []


def test_a_crash_in_the_replay_loses_only_the_statement_that_crashed():
    crashed = start()
    crashed.journal = Journal()
    crash = "os.getpid() == first or os._exit(1)"
    crashed.run(f"import os\nfirst = {os.getpid()}\n{crash}\nlater = 1")
    crashed.journal.close(keep=True)
    assert subprocess.run([sys.executable, "-c", RESTORE]).returncode == 1
    [left] = abandoned()
    assert (left.statements[-2:], left.last) == ((f"first = {os.getpid()}", "later = 1"), crash)


def test_only_a_journal_that_was_kept_is_offered():
    running, closed, kept = start(), start(), start()
    for number, session in enumerate((running, closed, kept)):
        session.journal = Journal()
        session.interact(f"x = {number}")
        session.interact("1 / 0")
    closed.journal.close()
    kept.journal.close(keep=True)
    with open(kept.journal.path, "ab") as file:
        file.write(b'{"done": "cut sh')
    assert [(left.statements, left.last) for left in abandoned()] == [(("x = 2",), "")]
    running.journal.close()


def test_a_journal_that_cannot_be_written_warns_once():
    Path(state_folder()).parent.mkdir(parents=True)
    Path(state_folder()).write_text("a file is in the way")
    session = start()
    session.journal = Journal()
    assert session.interact("x = 1") and session.interact("y = 2")
    assert len(session.output.warnings) == 1


def test_recovery_repeats_no_shell_command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("build.ops").write_text("!echo script >> log\nloaded = 1")
    crashed = start()
    crashed.journal = Journal()
    crashed.run("!echo bang >> log\nimport os\nos.system('echo python >> log')\nload build.ops")
    crashed.journal.close(keep=True)
    session = start()
    assert restore(session, *abandoned()) and session.namespace["loaded"] == 1
    assert Path("log").read_text().split() == ["bang", "python", "script"] and len(session.output.warnings) == 2


def test_recovery_brings_back_the_same_random_tensors():
    crashed = start()
    crashed.journal = Journal()
    crashed.interact("randn(2) @ randn(3)")
    crashed.run("x = randn(3)")
    crashed.journal.close(keep=True)
    session = start()
    assert restore(session, *abandoned()) and session.run("x.tolist()") == crashed.run("x.tolist()")


def test_the_journal_is_closed_before_it_is_deleted(monkeypatch):
    """Windows deletes no file that is open."""
    session, was_closed = start(), []
    session.journal = Journal()
    session.run("x = 1")
    file = session.journal._file
    monkeypatch.setattr(Path, "unlink", lambda path: was_closed.append(file.closed))
    session.journal.close()
    assert was_closed == [True]
