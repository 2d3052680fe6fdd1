"""Commands that trace a call."""

from opshell.shell.commands.declarations import CALL, FILE, JSON, Command, Flag, Parameter

COMMANDS = (
    Command(
        "trace",
        "every hop of a call, nested and timed",
        (CALL,),
        (
            JSON,
            Flag("--summary", "totals by op and key, in place of the tree"),
            Flag("--op", "only the hops of these ops", Parameter("GLOB", "pattern")),
            Flag("--depth", "only this many levels", Parameter("N", "number")),
            Flag("--chrome", "also write a file that Perfetto opens", FILE),
        ),
        details="The call's value is left in `_`, and the trace is kept for `compare`. When the call raises, the hops "
        "up to the exception are shown.",
        example="trace (x + x).relu()",
        takes_block=True,
    ),
    Command(
        "compare",
        "which hops differ between two traces, and by how much time",
        (Parameter("BEFORE", "number", optional=True), Parameter("AFTER", "number", optional=True)),
        (JSON,),
        details="Traces count from 1. Without numbers it compares the last two; with one, that one and the last.",
        example="compare 1 3",
        replayed=False,
    ),
)
