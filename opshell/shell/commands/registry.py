"""Every command: what it takes, what it does, and where its code is. Running, help and completion all read this."""

from __future__ import annotations

from typing import Literal, NamedTuple

# `python` and `schema` take the rest of the statement; every other kind is one word.
Kind = Literal[
    "op", "key", "keys", "backend", "python", "schema", "path", "loadable", "topic", "pattern", "name", "number"
]


class Parameter(NamedTuple):
    name: str
    kind: Kind
    optional: bool = False
    repeated: bool = False

    def __str__(self) -> str:
        text = self.name + ("…" if self.repeated else "[,KEY…]" if self.kind == "keys" else "")
        return f"[{text}]" if self.optional else text


class Flag(NamedTuple):
    name: str
    about: str
    value: Parameter | None = None

    def __str__(self) -> str:
        return f"{self.name} {self.value}" if self.value else self.name


class Command(NamedTuple):
    """Its code is `run` in the module `opshell.shell.commands.NAME`, which is imported when it first runs."""

    name: str
    summary: str
    parameters: tuple[Parameter, ...] = ()
    flags: tuple[Flag, ...] = ()
    details: str = ""
    example: str = ""
    takes_block: bool = False  # in place of its `python` parameter
    replayed: bool = True  # `save` keeps it; otherwise as a comment

    @property
    def usage(self) -> str:
        return " ".join([self.name, *(f"[{flag}]" for flag in self.flags), *map(str, self.parameters)])


_OP = Parameter("OP", "op")
_CALL = Parameter("CALL", "python")
_OPTIONAL_CALL = Parameter("CALL", "python", optional=True)
_CALLABLE = Parameter("CALLABLE", "python")
_FILE = Parameter("FILE", "path")
_JSON = Flag("--json", "print one line of JSON")
_FORCE = Flag("--force", "replace a file that opshell did not write")

_CHANGING = (
    Command(
        "define",
        "define an op",
        (Parameter("SCHEMA", "schema"),),
        details="The op goes into user:: unless the schema names a namespace, and its bare name becomes callable if "
        "that name is free. Defining it again replaces it, and keeps the kernels that still fit.",
        example="define axpy(Tensor x, Tensor y, *, float alpha=1.0) -> Tensor",
    ),
    Command(
        "impl",
        "attach a kernel to an op",
        (_OP, Parameter("KEY", "keys"), _CALLABLE),
        (Flag("--tensors", "pass Tensors at a backend key too"),),
        details="CALLABLE is a Python expression, or `fallthrough`. With a block in its place, the block is the body "
        "and its parameters are the schema's. A kernel gets every argument, defaults filled in, keyword-only ones by "
        "keyword. At a backend key with memory it gets numpy arrays; at every other key it gets Tensors, and "
        "`redispatch(...)` goes on below that key.",
        example="impl axpy CPU lambda x, y, alpha: alpha * x + y\n"
        "impl axpy Autograd:\n    return redispatch(x, y, alpha=alpha)",
        takes_block=True,
    ),
    Command(
        "fallback",
        "attach one kernel for every op of a key",
        (Parameter("KEY", "keys"), _CALLABLE),
        details="CALLABLE takes (op, *args, **kwargs), and so does a block. `cpu` runs a device's missing ops on the "
        "CPU, and `fallthrough` skips the key.",
        example="fallback toy cpu",
        takes_block=True,
    ),
    Command(
        "remove",
        "take a kernel or an op away",
        (_OP, Parameter("KEY", "keys", optional=True)),
        details="With a key, the newest kernel at that key goes, and the one that it shadowed serves again. Without "
        "one, the op goes. `remove fallback KEY` takes a fallback away.",
        example="remove axpy Autograd",
    ),
    Command("undo", "take the last change back", details="A whole `load` counts as one change."),
    Command(
        "backend",
        "choose the current backend, and make it a usable device",
        (Parameter("NAME", "backend", optional=True),),
        details="A name that is no dispatch key becomes PrivateUse1's. The CPU fallback is off until "
        "`fallback NAME cpu`. Without a name, it says which backend is the current one.",
        example="backend toy",
    ),
    Command(
        "load",
        "load a plugin, a script or a backend yaml",
        (Parameter("WHAT", "loadable"),),
        details="WHAT is a plugin's name, a plugin's .py file, an .ops script or a backend .yaml. A load that fails "
        "is rolled back.",
        example="load accelerator",
    ),
    Command(
        "functional",
        "derive the functional twin of a mutating op",
        (Parameter("NAME", "name"), _OP),
        details="The new op returns the old results, then each mutated argument.",
        example="functional scale scale_",
    ),
)

_LOOKING = (
    Command(
        "find",
        "list the ops whose names match",
        (Parameter("PATTERN", "pattern", optional=True),),
        (_JSON,),
        details="PATTERN is a part of a name, or a glob. Without one, it lists the session's own ops, or all ops "
        "while there are none.",
        example="find conv*backward",
    ),
    Command("show", "an op's schema, tags and kernels", (_OP,), (_JSON,), example="show add.Tensor"),
    Command(
        "keys",
        "the dispatch keys, or those of a tensor",
        (Parameter("EXPR", "python", optional=True),),
        (_JSON, Flag("--all", "list the keys of every backend")),
        details="EXPR is a tensor, a key set, or the name of an alias key.",
        example="keys ones(2)",
    ),
    Command(
        "table",
        "which kernel serves each key, and which ones it shadows",
        (_OP, Parameter("KEY", "keys", optional=True, repeated=True)),
        (_JSON, Flag("--all", "show every runtime key")),
        details="An alias key stands for the runtime keys that it covers.",
        example="table add.Tensor CPU Autograd",
    ),
    Command("plugins", "list the installed plugins", flags=(_JSON,)),
    Command(
        "help",
        "explain a command, a topic or a problem's code",
        (Parameter("TOPIC", "topic", optional=True),),
        example="help trace",
    ),
)

_CALLING = (
    Command(
        "why",
        "how a call's key set came about, and why its kernel won",
        (_CALL,),
        (_JSON,),
        details="It explains the last op that CALL itself calls, also when no kernel is found.",
        example="why axpy(x, y)",
        takes_block=True,
    ),
    Command(
        "trace",
        "every hop of a call, nested and timed",
        (_CALL,),
        (
            _JSON,
            Flag("--summary", "totals by op and key, in place of the tree"),
            Flag("--op", "only the hops of these ops", Parameter("GLOB", "pattern")),
            Flag("--depth", "only this many levels", Parameter("N", "number")),
            Flag("--chrome", "also write a file that Perfetto opens", _FILE),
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
        (_JSON,),
        details="Traces count from 1. Without numbers it compares the last two; with one, that one and the last.",
        example="compare 1 3",
        replayed=False,
    ),
    Command(
        "bench",
        "time a call, split into dispatch and kernel",
        (_CALL,),
        (_JSON,),
        example="bench x + x",
        takes_block=True,
    ),
    Command(
        "check",
        "test an op against its schema and its other kernels",
        (_OPTIONAL_CALL,),
        (_JSON,),
        details="It takes a sample call, or an op to make samples for. With neither, it checks every kernel of the "
        "current backend. An error fails the script.",
        example="check axpy(x, y)",
    ),
    Command(
        "coverage",
        "the current backend against ATen, or against what a call needs",
        (_OPTIONAL_CALL,),
        (_JSON,),
        example="coverage (x @ x).relu()",
        takes_block=True,
    ),
    Command(
        "plan",
        "how each node of a static graph runs, and its time",
        (_CALL,),
        (_JSON,),
        example="plan fast(x, y)",
    ),
)

_WRITING = (
    Command(
        "export",
        "write the backend yaml, or a module for plain PyTorch",
        (_FILE,),
        (Flag("--backend", "the backend, if not the current one", Parameter("KEY", "backend")), _FORCE),
        details="A .yaml file is the backend yaml that torchgen reads. A .py file registers the session's ops with "
        "torch.library.",
        example="export toy.yaml",
        replayed=False,
    ),
    Command(
        "save",
        "write what succeeded so far as a script that replays",
        (_FILE,),
        (_FORCE,),
        example="save work.ops",
        replayed=False,
    ),
)

GROUPS = {"Change": _CHANGING, "Look up": _LOOKING, "Watch a call": _CALLING, "Write": _WRITING}
COMMANDS = {command.name: command for group in GROUPS.values() for command in group}

OWN_LINE = "a command stands on a line of its own: `;` neither starts nor ends one"
