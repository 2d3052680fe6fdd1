"""`opshell compare A.trace B.trace`"""

from __future__ import annotations

from typing import TYPE_CHECKING

from opshell.cli.parser import Parser
from opshell.render.streams import Streams
from opshell.shell.commands.registry import COMMANDS
from opshell.tools.trace.comparison import comparison_of
from opshell.tools.trace.storage import load

if TYPE_CHECKING:
    from opshell.cli.options import Options


def main(argv: list[str], options: Options) -> int:
    parser = Parser(
        "compare",
        "Which hops differ between two saved traces, and by how much time.",
        epilog="If both were recorded with --values, it names the first op whose results differ.",
    )
    parser.add_flags(COMMANDS["compare"])
    parser.add_argument("before", metavar="A.trace")
    parser.add_argument("after", metavar="B.trace")
    arguments = parser.parse_args(argv)
    names = (arguments.before, arguments.after)
    Streams(pages=True).record(comparison_of(load(names[0]), load(names[1]), names), json=arguments.json)
    return 0
