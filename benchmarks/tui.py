"""How soon the workbench answers: a key in the filter of all ops, and a trace of 100,000 hops.

These have no peer. Each is set against the time that a user would still call prompt, up to the drawn screen.
"""

from __future__ import annotations

import asyncio
import os
import random
import tempfile
import time
from collections.abc import Callable
from unittest import mock

from textual import events

from benchmarks.timing import Ratio
from opshell import Session
from opshell.tui.app import WorkbenchApp
from opshell.tui.output import Mailbox
from opshell.tui.runner import Runner

HOPS = 100_000
ROUNDS = 5
SIZE = (200, 60)

# A loop folds into a few rows. Calls in a random order hardly fold, and are the worst case.
SETUP = """\
backend toy
x = ones(2)
calls = [x.relu, x.tanh, x.neg, x.exp, x.sum, x.abs, x.sigmoid, x.sin]
def run(order):
    for number in order:
        calls[number]()
"""


def measure() -> list[Ratio]:
    with tempfile.TemporaryDirectory() as state, mock.patch.dict(os.environ, XDG_STATE_HOME=state):
        return asyncio.run(_measure())


async def _measure() -> list[Ratio]:
    runner = Runner()
    session = runner.submit(Session).result()
    app = WorkbenchApp(session, runner, Mailbox())
    async with app.run_test(size=SIZE) as pilot:
        runner.submit(lambda: session.run(SETUP)).result()
        app.bench.console.input.set_text("x")
        await pilot.press("enter", "f2")
        await _until(app, lambda: not app.is_busy and bool(app.bench.ops.shown))
        ratios = [Ratio("TUI: a key in the filter of all ops", "100 ms", await _filter(app), 0.1, bar=1)]
        orders = {
            "in a loop": [number % 8 for number in range(HOPS // 2)],
            "in random order": random.Random(0).choices(range(8), k=HOPS // 2),
        }
        for name, order in orders.items():
            seconds = min([await _open_trace(app, order) for _ in range(ROUNDS)])
            ratios.append(Ratio(f"TUI: opening a trace of 100,000 hops {name}", "1 s", seconds, 1.0, bar=1))
    return ratios


async def _filter(app: WorkbenchApp) -> float:
    """The slowest key of a word, in its fastest round."""
    keys = [*"add", *["backspace"] * 3]
    rounds = [[await _press(app, key) for key in keys] for _ in range(ROUNDS)]
    return max(map(min, zip(*rounds, strict=True)))


async def _press(app: WorkbenchApp, key: str) -> float:
    shown = app.bench.ops.shown
    start = time.perf_counter()
    app.post_message(events.Key(key, key if len(key) == 1 else None))
    await _until(app, lambda: app.bench.ops.shown is not shown)
    seconds = time.perf_counter() - start
    await asyncio.sleep(0.3)
    return seconds


async def _open_trace(app: WorkbenchApp, order: list[int]) -> float:
    """From the end of the traced call, for the console's drawing and the Trace pane's together."""
    session = app.session
    session.namespace["order"] = order
    view = app.runner.submit(lambda: session.run("trace run(order)")).result()
    assert view.trace.count >= HOPS
    start = time.perf_counter()
    app.bench.console.transcript.add(app.mailbox.take())
    app.bench.follow_session("")
    await _until(app, lambda: app.bench.trace.view is view)
    return time.perf_counter() - start


async def _until(app: WorkbenchApp, condition: Callable[[], bool]) -> None:
    """Wait for a condition, and then for the screen to be drawn."""
    while not condition():
        await asyncio.sleep(0.001)
    drawn = asyncio.Event()
    app.bench.call_after_refresh(drawn.set)
    await drawn.wait()
