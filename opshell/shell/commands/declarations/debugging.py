"""Commands that stop in a running program."""

from opshell.shell.commands.declarations import Command, Flag, Parameter

COMMANDS = (
    Command(
        "break",
        "stop at an op's calls, at a prompt with its arguments",
        (Parameter("OP", "op", optional=True), Parameter("if CONDITION", "python", optional=True)),
        (Flag("--nan", "stop after each op that makes a NaN"), Flag("--clear", "take breakpoints away: OP's, or all")),
        details="OP may be a glob. CONDITION is Python, and sees the arguments by name, `module` and `phase`. "
        "At a stop the whole language works; `why`, `check` and `table` alone mean the stopped call. `step` goes "
        "to the next hop, `finish` runs this one and stops again, `retry` runs it once more, `continue` goes on and "
        "`quit` ends the run. With no terminal, a stop prints the call and goes on. `break` alone lists the "
        "breakpoints.",
        example="break addmm if mat1.shape[0] > 8",
        replayed=False,
        yields=True,
    ),
    Command(
        "debug",
        "open Python's debugger in the kernel that raised last",
        details="It is pdb after the fact: `p NAME` prints, `up` and `down` move between frames, and `q` leaves.",
        replayed=False,
        yields=True,
    ),
)
