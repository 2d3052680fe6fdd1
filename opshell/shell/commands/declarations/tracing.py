"""Commands that trace a call."""

from opshell.shell.commands.declarations import FILE, FORCE, JSON, OPTIONAL_CALL, Command, Flag, Parameter

COMMANDS = (
    Command(
        "trace",
        "every hop of a call, nested and timed",
        (OPTIONAL_CALL,),
        (
            JSON,
            Flag("--summary", "totals by op and key, in place of the tree"),
            Flag("--by-module", "totals by nn.Module, in place of the tree"),
            Flag("--op", "only the hops of these ops", Parameter("GLOB", "pattern")),
            Flag("--module", "only the hops of these modules, and of those inside them", Parameter("GLOB", "name")),
            Flag("--depth", "only this many levels", Parameter("N", "number")),
            Flag("--values", "add the minimum, maximum, mean, NaNs, infinities and hash of each result"),
            Flag("--nan", "name the first op that makes a NaN"),
            Flag("--sync", "wait for the device after each backend hop, so that times are the kernels' own"),
            Flag("--save", "also write the trace to a file that opshell opens later", FILE),
            Flag("--chrome", "also write a file that Perfetto opens", FILE),
            FORCE,
        ),
        details="The call's value is left in `_`, and the trace is kept for `compare`. When the call raises, the hops "
        "up to the exception are shown. Without CALL, the last trace is drawn again with these flags.",
        example="trace (x + x).relu()",
        takes_block=True,
    ),
    Command(
        "compare",
        "which hops differ between two traces, and by how much time",
        (Parameter("BEFORE", "number", optional=True), Parameter("AFTER", "number", optional=True)),
        (JSON,),
        details="Traces count from 1. Without numbers it compares the last two; with one, that one and the last. "
        "If both were made with --values, it names the first op whose results differ.",
        example="compare 1 3",
        replayed=False,
    ),
)
