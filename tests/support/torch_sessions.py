"""Sessions on PyTorch, each in a process of its own: they change the dispatcher for good, and a fault may crash it.

The processes are forks of one that has imported torch, so each costs milliseconds.
"""

import multiprocessing
import warnings

import pytest

from opshell import Session
from support.shell import printed_by

_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload(["opshell.engines.pytorch.engine", "opshell.shell.session.session"])


def play(*steps, run=printed_by):
    """What each step prints in one new session."""
    receiver, sender = _context.Pipe(duplex=False)
    process = _context.Process(target=_play, args=(run, steps, sender))
    process.start()
    sender.close()
    try:
        outputs = receiver.recv()
    except EOFError:
        process.join()
        raise AssertionError(f"the session died with exit code {process.exitcode}") from None
    finally:
        process.kill()
        process.join()
    if any("which the numpy device of `backend NAME` needs" in text for text in outputs):
        pytest.skip("this PyTorch cannot have a device written in Python")
    return outputs


def after(setup, *steps):
    """Like `play`, after a script that must succeed."""
    first, *outputs = play(f"{setup}\nprint('ready')", *steps)
    assert first.endswith("ready"), first
    return outputs


def _play(run, steps, sender):
    import torch

    torch.set_num_threads(1)
    warnings.filterwarnings("error", "(?s).*Overriding a previously registered kernel")
    sender.send(run(Session(torch=True), steps))
