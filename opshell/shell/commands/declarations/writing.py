"""Commands that write files."""

from opshell.shell.commands.declarations import FILE, FORCE, Command, Flag, Parameter

COMMANDS = (
    Command(
        "export",
        "write the backend yaml, or a module for plain PyTorch",
        (FILE,),
        (Flag("--backend", "the backend, if not the current one", Parameter("KEY", "backend")), FORCE),
        details="A .yaml file is the backend yaml that torchgen reads. A .py file registers the session's ops with "
        "torch.library.",
        example="export toy.yaml",
        replayed=False,
    ),
    Command(
        "save",
        "write what succeeded so far as a script that replays",
        (FILE,),
        (FORCE,),
        example="save work.ops",
        replayed=False,
    ),
)
