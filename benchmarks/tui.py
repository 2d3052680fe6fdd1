"""How soon the workbench answers: a key in the filter of all ops, and traces of up to a million hops.

These have no peer. Each is set against the time that a user would still call prompt, up to the drawn screen.
"""

from __future__ import annotations

import asyncio
import os
import random
import sys
import tempfile
import time
from collections.abc import Callable
from unittest import mock

import numpy as np
import pexpect
from textual import events

import opshell
from benchmarks.timing import Ratio
from opshell import Session
from opshell.core.hop_table import table_of
from opshell.core.views import TraceView
from opshell.engines.recorder import MAX_HOPS
from opshell.tools.trace.storage import load, save
from opshell.tui.app import WorkbenchApp
from opshell.tui.output import Mailbox
from opshell.tui.runner import Runner

HOPS = 100_000
STEPS = 120  # of training, which make more than a million hops
ROUNDS = 3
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
        return asyncio.run(_measure()) + _saved_traces(state)


def _saved_traces(folder: str) -> list[Ratio]:
    """A transformer's training steps fold into a few rows. The same calls in a random order do not fold at all."""
    step, ratios = _training_steps(), []
    table = table_of(step.trace.hops)
    shuffled = np.random.default_rng(0).permutation(table.roots)
    for name, order in (("of training steps", table.roots), ("in random order", shuffled)):
        sizes = table.end[order] - order
        rows = (order - sizes.cumsum() + sizes).repeat(sizes) + np.arange(sizes.sum())
        path = os.path.join(folder, "million.trace")
        save(step._replace(trace=step.trace._replace(hops=table.take(rows[:MAX_HOPS]).hops, count=MAX_HOPS)), path)
        opening = min(_start_on(path) for _ in range(ROUNDS))
        ratios.append(
            Ratio(f"TUI: from the command line to a saved trace of a million hops {name}", "2 s", opening, 2.0, bar=1)
        )
        ratios.append(
            Ratio(
                f"TUI: a key in the filter of a million hops {name}",
                "200 ms",
                asyncio.run(_filter_hops(path)),
                0.2,
                bar=1,
            )
        )
    return ratios


def _training_steps() -> TraceView:
    """They are really run, on inputs of many lengths, since copies of one step would compress and open faster."""
    import torch

    layer = torch.nn.TransformerEncoderLayer(8, 2, 8, batch_first=True)
    model = torch.nn.TransformerEncoder(layer, 12, enable_nested_tensor=False)
    with opshell.trace() as trace:
        for step in range(STEPS):
            model(torch.randn(1, 2 + step % 40, 8)).sum().backward()
    assert trace._record.trace.count >= MAX_HOPS
    return trace._record


def _start_on(path: str) -> float:
    """A new process in a pseudo-terminal, until it has drawn the trace."""
    start = time.perf_counter()
    process = pexpect.spawn(sys.executable, ["-m", "opshell", "tui", path], dimensions=SIZE[::-1])
    try:
        process.expect_exact(f"{MAX_HOPS:,} hops")
        return time.perf_counter() - start
    finally:
        process.close(force=True)


async def _filter_hops(path: str) -> float:
    runner = Runner()
    app = WorkbenchApp(runner.submit(Session).result(), runner, Mailbox(), trace=load(path))
    async with app.run_test(size=SIZE) as pilot:
        await _until(app, lambda: not app.is_busy and app.bench.trace.view is not None)
        await pilot.press("slash", "a")
        return await _slowest_key(app, "yer_n", lambda: app.bench.trace.matches.rows)


async def _measure() -> list[Ratio]:
    runner = Runner()
    session = runner.submit(Session).result()
    app = WorkbenchApp(session, runner, Mailbox())
    async with app.run_test(size=SIZE) as pilot:
        runner.submit(lambda: session.run(SETUP)).result()
        app.bench.console.input.set_text("x")
        await pilot.press("enter", "f2")
        await _until(app, lambda: not app.is_busy and bool(app.bench.ops.shown))
        ratios = [
            Ratio(
                "TUI: a key in the filter of all ops",
                "100 ms",
                await _slowest_key(app, "add", lambda: app.bench.ops.shown),
                0.1,
                bar=1,
            )
        ]
        orders = {
            "in a loop": [number % 8 for number in range(HOPS // 2)],
            "in random order": random.Random(0).choices(range(8), k=HOPS // 2),
        }
        for name, order in orders.items():
            seconds = min([await _open_trace(app, order) for _ in range(ROUNDS)])
            ratios.append(Ratio(f"TUI: opening a trace of 100,000 hops {name}", "1 s", seconds, 1.0, bar=1))
    return ratios


async def _slowest_key(app: WorkbenchApp, word: str, listed: Callable[[], object]) -> float:
    """The slowest key of a word, in its fastest round."""
    keys = [*word, *["backspace"] * len(word)]
    rounds = [[await _press(app, key, listed) for key in keys] for _ in range(ROUNDS)]
    return max(map(min, zip(*rounds, strict=True)))


async def _press(app: WorkbenchApp, key: str, listed: Callable[[], object]) -> float:
    shown = listed()
    start = time.perf_counter()
    app.post_message(events.Key(key, key if len(key) == 1 else None))
    await _until(app, lambda: listed() is not shown)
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
