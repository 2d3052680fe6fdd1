"""Commands that write files."""

from opshell.shell.commands.declarations import FILE, FORCE, Command, Flag, Parameter

COMMANDS = (
    Command(
        "export",
        "write the backend yaml, a module for plain PyTorch, or a C++ project",
        (FILE,),
        (
            Flag("--backend", "the backend, if not the current one", Parameter("KEY", "backend")),
            Flag("--project", "write a package that pip installs, into the folder FILE"),
            FORCE,
        ),
        details="A .yaml file is the backend yaml that torchgen reads. A .py file registers the session's ops with "
        "torch.library. A project is the backend as a C++ package, in which the session's Python kernels serve until "
        "C++ ones replace them.",
        example="export toy.yaml",
        replayed=False,
    ),
    Command(
        "save",
        "write the statements that succeeded as a script",
        (FILE,),
        (FORCE,),
        example="save work.ops",
        replayed=False,
    ),
)
