"""The command that checks kernels."""

from opshell.shell.commands.declarations import JSON, OPTIONAL_CALL, Command

COMMANDS = (
    Command(
        "check",
        "test an op against its schema and its other kernels",
        (OPTIONAL_CALL,),
        (JSON,),
        details="It takes a sample call, or an op to make samples for. With neither, it checks every kernel of the "
        "current backend. An error fails the script.",
        example="check axpy(x, y)",
    ),
)
