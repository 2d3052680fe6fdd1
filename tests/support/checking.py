"""Running `check` in a session of either engine, and reading its JSON."""

import atexit
import contextlib
import functools
import importlib.util
import json
import multiprocessing
import re
from concurrent.futures import ProcessPoolExecutor
from unittest import mock

import pytest

from opshell import Session
from opshell.core.errors import OpshellError
from opshell.render import json_text
from opshell.tools.check.report import CheckReport
from support.shell import Collected, start


def report_of(session, what=""):
    """The JSON, and whether the command passed."""
    session.output = output = Collected()
    passed = session.interact(f"check --json {what}")
    assert output.records, output.errors
    return json.loads(json_text(output.records[-1])), passed


def findings(session, what=""):
    report, passed = report_of(session, what)
    return report["problems"], passed


def problems_of_script(session, script):
    """Of a script that ends with its `check`."""
    with contextlib.suppress(OpshellError):  # a check that fails ends the script
        session.run(script)
    (report,) = (each for each in session.output.records if isinstance(each, CheckReport))
    return json.loads(json_text(report))["problems"]


def with_small_sizes(session, work, *args):
    """`work(session, *args)`, where `check` stops at sizes near 512. The larger ones take most of its time."""
    with mock.patch("opshell.tools.check.sizes._POWERS", range(3, 10)):
        return work(session, *args)


def labels(problems, severity=""):
    """Such as `error[crash]`."""
    return {f"{each['severity']}[{each['code']}]" for each in problems if severity in ("", each["severity"])}


def matching(problems, label, words=""):
    return [each for each in problems if labels([each]) == {label} and re.search(words, each["message"])]


def on_engine(engine, work, *args):
    """`work(session, *args)` in a new session. On PyTorch that is a new process, since a device stays for good."""
    if engine == "embedded":
        return work(start(), *args)
    if importlib.util.find_spec("torch") is None:
        pytest.skip("needs PyTorch")
    _server().send((work, *args))
    answer = _server().recv()
    if isinstance(answer, BaseException):
        raise answer
    has_device, result = answer
    if not has_device:
        pytest.skip("this PyTorch cannot have a device written in Python")
    return result


@functools.cache
def _server():
    """It imports PyTorch's compiler once, which takes longer than most checks. A pool would leave threads running."""
    ours, theirs = multiprocessing.Pipe()
    process = multiprocessing.get_context("spawn").Process(target=_serve, args=(theirs,))
    process.start()
    theirs.close()
    atexit.register(process.kill)
    return ours


def _serve(connection):
    _import_all()
    with contextlib.suppress(EOFError):
        while request := connection.recv():
            try:
                connection.send(_in_fork(*request))
            except BaseException as error:  # pytest's own outcomes too
                connection.send(error)


def _import_all():
    import ml_dtypes  # noqa: F401

    import opshell.shell.commands.check  # noqa: F401
    from opshell.engines.pytorch.transforms import PyTorchTransforms

    PyTorchTransforms().load()


def _in_fork(work, *args):
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        return pool.submit(_in_session, work, *args).result()


def _in_session(work, *args):
    import torch

    torch.set_num_threads(1)
    if not hasattr(torch._C, "_acc") and "backend " in repr(args):
        return False, None
    return True, work(Session(torch=True, output=Collected()), *args)
