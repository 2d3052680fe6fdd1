"""The command that checks kernels."""

from opshell.shell.commands.declarations import FILE, JSON, OPTIONAL_CALL, Command, Flag, Parameter

COMMANDS = (
    Command(
        "check",
        "test an op against its schema and its other kernels",
        (OPTIONAL_CALL,),
        (
            JSON,
            Flag("--strict", "fail on warnings too"),
            Flag("--ignore", "leave out the findings with this code, for these ops", Parameter("CODE[:GLOB]", "name")),
            Flag("--against", "compare with this Python function", Parameter("NAME", "name")),
            Flag("--samples", "start from the calls in this file", FILE),
            Flag("--opinfo", "add the samples of PyTorch's own tests, for ATen's ops"),
            Flag("--quick", "try only small and ordinary calls"),
            Flag("--device", "test only this device", Parameter("NAME", "backend")),
        ),
        details="It takes a sample call, or an op or a glob to make samples for. With neither, it checks every kernel "
        "of the current backend. Kernels run in child processes. An error fails the script.",
        example="check axpy(x, y)",
    ),
)
