"""Make the README's picture of the workbench: `python scripts/screenshot.py` writes docs/images/tui.svg.

It shows a training step of distilgpt2, so it needs PyTorch and transformers, and downloads the model.
"""

from __future__ import annotations

import asyncio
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
SIZE = (180, 48)
FONTS = "Menlo, Consolas, DejaVu Sans Mono"

SCRIPT = """\
from transformers import AutoModelForCausalLM
model = AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2").train()
tokens = torch.arange(64).reshape(2, 32)
model(tokens, labels=tokens).loss.backward()
"""
TYPED = "trace model(tokens, labels=tokens).loss.backward()"
KEYS = ("f4", "slash", *"c_fc addmm", "enter", "s", "enter", "escape", "right", "down")  # to the slowest of those calls


async def settle(app: WorkbenchApp, pilot: Pilot[None]) -> None:
    await pilot.pause(0.2)
    while app.is_busy:
        await pilot.pause(0.2)


async def take_picture() -> str:
    runner = Runner()
    app = WorkbenchApp(runner.submit(lambda: Session(torch=True)).result(), runner, Mailbox(), "model.ops")
    async with app.run_test(size=SIZE) as pilot:
        await settle(app, pilot)
        await pilot.press("ctrl+l")
        app.bench.console.input.set_text(TYPED)
        await pilot.press("enter")
        await settle(app, pilot)
        await pilot.press(*KEYS)
        await settle(app, pilot)
        return app.export_screenshot(title="opshell --torch tui")


def self_contained(svg: str) -> str:
    """Without the web font, which an image may not fetch, and with its spaces kept by every viewer."""
    svg = re.sub(r"@font-face\s*\{.*?\}", "", svg, flags=re.DOTALL).replace("Fira Code", FONTS)
    return svg.replace("<svg ", '<svg xml:space="preserve" ', 1)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        os.environ["XDG_STATE_HOME"] = folder
        os.environ.pop("NO_COLOR", None)
        Path("model.ops").write_text(SCRIPT)
        svg = asyncio.run(take_picture())
        os.chdir(PICTURE.parent)
    write_atomically(PICTURE, self_contained(svg))


if __name__ == "__main__":
    main()
