"""Sessions on PyTorch, each in a process of its own: they change the dispatcher for good, and a fault may crash it.

The processes are forks of one that has imported torch, so each costs milliseconds.
"""

import contextlib
import io
import multiprocessing
import warnings

_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload(["opshell.engines.pytorch.engine", "opshell.session.session"])


def play(*steps):
    """Run each step as a script in one new session. Gives what each printed, or `ErrorType: message` if it raised."""
    receiver, sender = _context.Pipe(duplex=False)
    process = _context.Process(target=_play, args=(steps, sender))
    process.start()
    sender.close()
    try:
        return receiver.recv()
    except EOFError:
        process.join()
        raise AssertionError(f"the session died with exit code {process.exitcode}") from None
    finally:
        process.kill()
        process.join()


def after(setup, *steps):
    """Like `play`, after a script that must succeed."""
    first, *outputs = play(f"{setup}\nprint('ready')", *steps)
    assert first.endswith("ready"), first
    return outputs


def _play(steps, sender):
    import torch

    from opshell.session import Session

    torch.set_num_threads(1)
    warnings.filterwarnings("error", "(?s).*Overriding a previously registered kernel")
    session = Session(torch=True)
    session.namespace["engine"] = session.workspace.engine
    outputs = []
    for step in steps:
        with contextlib.redirect_stdout(io.StringIO()) as out, contextlib.redirect_stderr(io.StringIO()):
            try:
                session.run(step)
            except Exception as error:
                print(f"{type(error).__name__}: {error}")
        outputs.append(out.getvalue().strip())
    sender.send(outputs)
