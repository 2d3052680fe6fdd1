"""Commands that change the session."""

from opshell.shell.commands.declarations import CALLABLE, OP, Command, Flag, Parameter

COMMANDS = (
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
        (OP, Parameter("KEY", "keys"), CALLABLE),
        (Flag("--tensors", "give the kernel tensors, not numpy arrays, at a device's key"),),
        details="CALLABLE is a Python expression, or `fallthrough`. With a block in its place, the block is the body "
        "and its parameters are the schema's. A kernel gets every argument, defaults filled in, keyword-only ones by "
        "keyword. At a device's key, such as CPU, it gets numpy arrays, and at every other key it gets tensors. "
        "`redispatch(...)` continues the call below the key, or at a device's key calls the kernel that this "
        "one shadows.",
        example="impl axpy CPU lambda x, y, alpha: alpha * x + y\n"
        "impl axpy Autograd:\n    return redispatch(x, y, alpha=alpha)",
        takes_block=True,
    ),
    Command(
        "fallback",
        "attach one kernel for all ops at a key",
        (Parameter("KEY", "keys"), CALLABLE),
        details="CALLABLE takes (op, *args, **kwargs), and so does a block. `cpu` runs a device's missing ops on the "
        "CPU, and `fallthrough` skips the key.",
        example="fallback toy cpu",
        takes_block=True,
    ),
    Command(
        "remove",
        "remove a kernel or an op",
        (OP, Parameter("KEY", "keys", optional=True)),
        details="With a key, it removes the newest kernel at that key, and the one that it shadowed serves again. "
        "Without a key, it removes the op. `remove fallback KEY` removes a fallback.",
        example="remove axpy Autograd",
    ),
    Command("undo", "take the last change back", details="A whole `load` counts as one change."),
    Command(
        "backend",
        "choose the current backend, and make it a usable device",
        (Parameter("NAME", "backend", optional=True),),
        details="Any name but a dispatch key's names PrivateUse1. The CPU fallback is off until "
        "`fallback NAME cpu`. Without a name, it says which backend is the current one.",
        example="backend toy",
    ),
    Command(
        "load",
        "load a module of ops, a compiled library, a plugin, a script or a backend yaml",
        (Parameter("WHAT", "loadable"),),
        details="WHAT is the name of a plugin or a module, a package's folder, or a .py, .so, .ops or backend .yaml "
        "file. A load that fails is rolled back.",
        example="load accelerator",
    ),
    Command(
        "functional",
        "define an op that does what a mutating op does, but on copies",
        (Parameter("NAME", "name"), OP),
        details="The new op returns OP's results, and then the new value of each mutated argument. Functionalization "
        "calls it in place of OP.",
        example="functional scale scale_",
    ),
)
