"""The workbench under Textual's Pilot."""

import asyncio
import functools
import time
from contextlib import asynccontextmanager

from textual import events

from opshell import Session
from opshell.tools.trace.storage import load
from opshell.tui.app import WorkbenchApp
from opshell.tui.output import Mailbox
from opshell.tui.runner import Runner

PATIENCE_SECONDS = 60


def piloted(test):
    @functools.wraps(test)
    def run(*args, **kwargs):
        asyncio.run(test(*args, **kwargs))

    return run


class Driver:
    def __init__(self, app, pilot):
        self.app, self.pilot, self.bench = app, pilot, app.bench

    @property
    def transcript(self):
        return self.bench.console.transcript.text

    @property
    def screen_text(self):
        return "\n".join(strip.text for strip in self.app.screen._compositor.render_strips())

    async def until(self, condition):
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not condition():
            assert time.monotonic() < deadline, f"the screen stayed at:\n{self.screen_text}"
            await asyncio.sleep(0.01)

    async def settle(self):
        """Wait until the session has nothing left to do and the screen shows it."""
        while True:
            for _ in range(3):
                await self.pilot.pause(0.001)
            if not self.app.is_busy:
                return
            await self.until(lambda: not self.app.is_busy)

    async def press(self, *keys):
        await self.pilot.press(*keys)
        await self.settle()

    async def paste(self, text):
        self.app.post_message(events.Paste(text))
        await self.pilot.pause(0.001)

    async def run(self, text):
        await self.paste(text + "\n" * ("\n" in text))
        await self.press("enter")


@asynccontextmanager
async def workbench(file=None, size=(80, 24), torch=False, trace=None):
    runner = Runner()
    session = runner.submit(lambda: Session(torch=torch)).result()
    app = WorkbenchApp(session, runner, Mailbox(), file and str(file), trace and load(str(trace)))
    async with app.run_test(size=size) as pilot:
        driver = Driver(app, pilot)
        await driver.settle()
        yield driver
