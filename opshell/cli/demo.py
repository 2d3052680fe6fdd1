"""`opshell demo`."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from opshell.cli.options import Options
from opshell.cli.parser import Parser
from opshell.shell.session import Session
from opshell.shell.session.splitter import split
from opshell.tools.results import Help, HelpSection

_TOUR = (
    (
        "Define an op, give it a kernel, and call it",
        """
define axpy(Tensor x, Tensor y, *, float alpha=1.0) -> Tensor
impl axpy CPU lambda x, y, alpha: alpha * x + y
x, y = tensor([1.0, 2.0]), tensor([10.0, 20.0])
axpy(x, y, alpha=2.0)""",
    ),
    (
        "Put a layer above it, and trace a call through both",
        """
impl axpy Autograd:
    return redispatch(x, y, alpha=alpha)
trace axpy(x, y, alpha=2.0)""",
    ),
    (
        "Start a backend, and ask why a call finds no kernel",
        """
backend toy
t = tensor([-1.0, 2.0], device="toy")
why t.relu()""",
    ),
    (
        "Write two kernels, and let the CPU do the rest",
        """
impl relu toy lambda self: np.maximum(self, 0)
impl add.Tensor toy lambda self, other, alpha: self + alpha * other
fallback toy cpu
trace (t + t).relu() * t""",
    ),
    ("Export the backend yaml that torchgen reads", "export toy.yaml"),
)


def main(argv: list[str], options: Options) -> int:
    Parser("demo", "A short tour: define, impl, trace, export. It writes only to a temporary folder.").parse_args(argv)
    session = options.session()
    with _in_temporary_folder():
        for number, (title, script) in enumerate(_TOUR, 1):
            session.show(Help((HelpSection(f"{number}. {title}"),)))
            for statement in split(script):
                _type(session, statement.text)
            if number < len(_TOUR):
                print()
        print(Path("toy.yaml").read_text(encoding="utf-8"))
    closing = (
        "Now try your own: `opshell` starts the REPL, where `help` lists the commands; `opshell tui` fills the screen."
    )
    session.show(Help((HelpSection(text=closing),)))
    return 0


@contextmanager
def _in_temporary_folder() -> Iterator[None]:
    start = os.getcwd()
    with tempfile.TemporaryDirectory(prefix="opshell-demo-") as folder:
        os.chdir(folder)
        try:
            yield
        finally:
            os.chdir(start)


def _type(session: Session, text: str) -> None:
    print(">>> " + text.replace("\n", "\n... "), flush=True)
    session.run(text)
