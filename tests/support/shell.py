"""Sessions whose output is collected, and the command line in a process of its own."""

import contextlib
import io
import json
import os
import subprocess
import sys

from opshell import Session
from opshell.render import json_text


class Collected:
    def __init__(self):
        self.records, self.values, self.notices, self.warnings, self.errors = [], [], [], [], []

    def record(self, record, *, json=False):
        self.records.append(record)

    def value(self, value):
        self.values.append(value)

    def notice(self, text):
        self.notices.append(text)

    def warning(self, text, hint=""):
        self.warnings.append(text)

    def error(self, report):
        self.errors.append(report)

    def progress(self, label, total=None):
        return contextlib.nullcontext(lambda done: None)


def start(script=""):
    session = Session(output=Collected())
    session.run(script)
    return session


def failure(session, text):
    """The report of the error that the text must end in."""
    assert not session.interact(text)
    return session.output.errors[-1]


def printed_by(session, steps):
    """Run each step as a script, which may use `engine`. Gives what each printed, or `ErrorType: message`."""
    session.namespace["engine"] = session.workspace.engine
    outputs = []
    for step in steps:
        with contextlib.redirect_stdout(io.StringIO()) as out, contextlib.redirect_stderr(io.StringIO()):
            try:
                session.run(step)
            except Exception as error:
                print(f"{type(error).__name__}: {error}")
        outputs.append(out.getvalue().strip())
    return outputs


def printed_in_forks(session, steps):
    """Like `printed_by`, but each step after the first runs in a fork, and so changes nothing for the next."""
    outputs = printed_by(session, steps[:1])
    for step in steps[1:]:
        reader, writer = os.pipe()
        if not (child := os.fork()):
            try:
                with open(writer, "w", encoding="utf-8") as pipe:
                    pipe.write(printed_by(session, [step])[0])
            finally:
                os._exit(0)
        os.close(writer)
        with open(reader, encoding="utf-8") as pipe:
            text = pipe.read()
        status = os.waitpid(child, 0)[1]
        outputs.append(f"the process died with status {status}" if status else text)
    return outputs


def shown_by(session, steps):
    """Type each step at the prompt. Gives all that each showed: results, notices, warnings and errors."""
    session.namespace["engine"] = session.workspace.engine
    outputs = []
    for step in steps:
        with contextlib.redirect_stdout(io.StringIO()) as out, contextlib.redirect_stderr(out):
            session.interact(step)
        outputs.append(out.getvalue().strip())
    return outputs


def as_json(session, text):
    return json.loads(json_text(session.run(text)))


def served(session, op, key):
    return session.run(f"table {op}").table.entries[key]


def snapshot(session):
    """All that commands can change."""
    workspace = session.workspace
    engine = workspace.engine
    return (
        {op: str(engine.schema(op)) for op in engine.own_ops()},
        sorted((each.op, each.key, each.source.origin, each.fallthrough) for each in engine.own_kernels()),
        workspace.backend,
        workspace.plugins,
        sorted(name for name in session.namespace if not name.startswith("_")),
    )


def opshell(*arguments, **settings):
    settings.setdefault("stdout", subprocess.PIPE)
    settings.setdefault("input", "")
    settings.setdefault("env", {**os.environ, "OMP_NUM_THREADS": "1"})
    command = [sys.executable, "-m", "opshell", *map(str, arguments)]
    return subprocess.run(command, stderr=subprocess.PIPE, encoding="utf-8", timeout=120, **settings)
