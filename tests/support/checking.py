"""Running `check` in a session of either engine, and reading its JSON."""

import json
import multiprocessing
from concurrent.futures import ProcessPoolExecutor

from opshell import Session
from opshell.render import json_text
from support.shell import Collected

_REPLAYED = ("transposed", "only_autograd", "broadcast", "float64", "out")  # one of each spelling, to save time


def findings(session, what=""):
    """The problems, and whether the command passed."""
    session.output = output = Collected()
    passed = session.interact(f"check --json {what}")
    assert output.records, output.errors
    return json.loads(json_text(output.records[-1]))["problems"], passed


def verdict(session, script, what, replay=True):
    """With the codes that each finding's own call gets. The script's last kernel is taken back afterwards."""
    session.run(script)
    problems, passed = findings(session, what)
    again = [[each["code"] for each in findings(session, problem["call"])[0]] for problem in problems if replay]
    session.run("undo")
    return {"problems": problems, "passed": passed, "again": again}


def verdicts_on_pytorch(scripts):
    """All in one new process: a device changes PyTorch for good, and opcheck takes seconds to import."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_verdicts, scripts).result()


def _verdicts(scripts):
    session = Session(torch=True, output=Collected())
    session.run("torch.set_num_threads(1)")
    return {name: verdict(session, *script, replay=name.endswith(_REPLAYED)) for name, script in scripts.items()}
