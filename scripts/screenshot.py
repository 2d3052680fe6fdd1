"""Make the README's picture of the workbench: `python scripts/screenshot.py` writes docs/images/tui.svg."""

from __future__ import annotations

import asyncio
import contextlib
import os
import re
import tempfile
from pathlib import Path

from textual.pilot import Pilot

from opshell import Session
from opshell.core.files import write_atomically
from opshell.tui.app import WorkbenchApp
from opshell.tui.output import Mailbox
from opshell.tui.runner import Runner

PICTURE = Path(__file__).resolve().parents[1] / "docs" / "images" / "tui.svg"
SIZE = (200, 52)
STEPS = 5  # to the hop of add.Tensor at the backend
FONTS = "Menlo, Consolas, DejaVu Sans Mono"

SCRIPT = """\
backend toy
fallback toy cpu
impl relu toy lambda self: np.maximum(self, 0)
impl add.Tensor toy:
    return self + alpha * other
define dense(Tensor x, Tensor w, Tensor b) -> Tensor
impl dense CompositeImplicitAutograd lambda x, w, b: (x.mm(w) + b).relu()
x, w, b = (randn(*shape, device="toy") for shape in [(64, 96), (96, 96), (96,)])
for _ in range(20): dense(x, w, b).tanh()
"""
TYPED = (
    "trace dense(x, w, b).tanh()",
    "impl tanh toy np.tanh",
    "trace dense(x, w, b).tanh()",
    "compare",
)


async def settle(app: WorkbenchApp, pilot: Pilot[None]) -> None:
    await pilot.pause(0.2)
    while app.is_busy:
        await pilot.pause(0.2)


async def take_picture() -> str:
    runner = Runner()
    app = WorkbenchApp(runner.submit(Session).result(), runner, Mailbox(), "toy.ops")
    async with app.run_test(size=SIZE) as pilot:
        await settle(app, pilot)
        await pilot.press("ctrl+l")
        for text in TYPED:
            app.bench.console.input.set_text(text)
            await pilot.press("enter")
            await settle(app, pilot)
        await pilot.press("f6", "f4", "home", *"n" * STEPS)
        await settle(app, pilot)
        return app.export_screenshot(title="opshell tui")


def self_contained(svg: str) -> str:
    """Without the web font, which an image may not fetch, and with its spaces kept by every viewer."""
    svg = re.sub(r"@font-face\s*\{.*?\}", "", svg, flags=re.DOTALL).replace("Fira Code", FONTS)
    return svg.replace("<svg ", '<svg xml:space="preserve" ', 1)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        os.environ["XDG_STATE_HOME"] = folder
        os.environ.pop("NO_COLOR", None)
        Path("toy.ops").write_text(SCRIPT)
        svg = asyncio.run(take_picture())
    write_atomically(PICTURE, self_contained(svg))


if __name__ == "__main__":
    main()
