"""Commands that keep a session going while its files change."""

from opshell.shell.commands.declarations import Command, Flag, Parameter

COMMANDS = (
    Command(
        "reload",
        "run the files that were edited again, and say which kernels changed",
        (Parameter("MODULE", "loaded", optional=True),),
        details="It covers your imported modules, the modules that import them, and loaded scripts and plugins. What a "
        "file registered before is taken back first. A rebuilt compiled library needs `restart`.",
        example="reload myops",
        yields=True,
    ),
    Command(
        "restart",
        "replay the session in a new process",
        flags=(Flag("--torch", "change to PyTorch's dispatcher"),),
        details="The new process loads rebuilt libraries. The replay prints only errors, and does not repeat shell "
        "commands or overwrite files.",
        replayed=False,
        yields=True,
    ),
    Command(
        "edit",
        "open a kernel in $EDITOR, and reload it",
        (Parameter("OP", "op", optional=True), Parameter("KEY", "key", optional=True)),
        details="A kernel in a file is reloaded, and one that was typed runs again. Without OP, it is the op that a "
        "command named last, or an empty text if that op has no kernel of yours.",
        example="edit axpy CPU",
        replayed=False,
        yields=True,
    ),
    Command(
        "history",
        "list this session's statements",
        (Parameter("PATTERN", "pattern", optional=True),),
        details="With PATTERN, it lists those that contain it, or match it as a glob.",
        example="history impl",
        replayed=False,
        yields=True,
    ),
    Command(
        "cd",
        "change the working directory",
        (Parameter("FOLDER", "path", optional=True),),
        details="Without FOLDER it goes to your home, and `cd -` goes back. `!COMMAND` runs any other shell command.",
        yields=True,
    ),
)
