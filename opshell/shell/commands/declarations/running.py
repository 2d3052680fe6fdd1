"""Commands that measure what a real call does."""

from opshell.shell.commands.declarations import CALL, JSON, OPTIONAL_CALL, Command

COMMANDS = (
    Command(
        "bench",
        "time a call, split into dispatch and kernel",
        (CALL,),
        (JSON,),
        example="bench x + x",
        takes_block=True,
    ),
    Command(
        "coverage",
        "the current backend against ATen, or against what a call needs",
        (OPTIONAL_CALL,),
        (JSON,),
        example="coverage (x @ x).relu()",
        takes_block=True,
    ),
    Command(
        "plan",
        "how each node of a static graph runs, and its time",
        (CALL,),
        (JSON,),
        example="plan fast(x, y)",
    ),
)
