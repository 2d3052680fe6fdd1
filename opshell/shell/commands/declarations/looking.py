"""Commands that look things up."""

from opshell.shell.commands.declarations import CALL, JSON, OP, Command, Flag, Parameter

COMMANDS = (
    Command(
        "find",
        "list the ops whose names match",
        (Parameter("PATTERN", "pattern", optional=True),),
        (JSON,),
        details="PATTERN is a part of a name, or a glob. Without one, it lists the session's own ops, or all ops "
        "while there are none.",
        example="find conv*backward",
    ),
    Command("show", "show an op's schema, tags and kernels", (OP,), (JSON,), example="show add.Tensor"),
    Command(
        "keys",
        "list the dispatch keys, or those of a tensor",
        (Parameter("EXPR", "python", optional=True),),
        (JSON, Flag("--all", "list the keys of every backend")),
        details="EXPR is a tensor, a key set, or the name of an alias key.",
        example="keys ones(2)",
    ),
    Command(
        "table",
        "show which kernel serves each key, and which ones it shadows",
        (OP, Parameter("KEY", "keys", optional=True, repeated=True)),
        (JSON, Flag("--all", "show every runtime key")),
        details="An alias key stands for the runtime keys that it covers.",
        example="table add.Tensor CPU Autograd",
    ),
    Command(
        "why",
        "explain why a call takes its kernel, or finds none",
        (CALL,),
        (JSON,),
        details="It explains the last op that CALL itself calls, also when no kernel is found.",
        example="why axpy(x, y)",
        takes_block=True,
    ),
    Command("plugins", "list the installed plugins", flags=(JSON,)),
    Command(
        "help",
        "explain a command, a word, a key, an op or a problem's code",
        (Parameter("TOPIC", "topic", optional=True, repeated=True),),
        details="It also explains Python names. `help words` lists the words that opshell's output uses. `NAME?` "
        "explains a variable or an op, and `NAME??` shows a function's source.",
        example="help trace",
    ),
)
