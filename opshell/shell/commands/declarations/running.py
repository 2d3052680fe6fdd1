"""Commands that look at what a real call does."""

from opshell.shell.commands.declarations import CALL, FILE, FORCE, JSON, OPTIONAL_CALL, Command, Flag, Parameter

COMMANDS = (
    Command(
        "verify",
        "compare each kernel call that a call makes with its reference",
        (CALL,),
        (JSON, Flag("--save", "keep the calls that differ in this samples file", FILE), FORCE),
        details="Each call of a device's kernel, of a replaced CPU kernel, or of a custom op that has a CPU or a "
        "composite kernel is repeated with the reference on a copy of its inputs, forward and backward. A difference "
        "fails the script, and so does a run in which nothing was compared.",
        example="verify model(x).sum().backward()",
        takes_block=True,
        yields=True,
    ),
    Command(
        "record",
        "keep the distinct calls that a call makes in a samples file",
        (FILE, CALL),
        (
            JSON,
            Flag("--op", "keep only the ops that match; may be repeated", Parameter("GLOB", "pattern")),
            Flag("--values", "keep the values of large floating point tensors too"),
            FORCE,
        ),
        details="`check`, `bench` and `coverage` take the file with --samples.",
        example="record model.samples model(x)",
        takes_block=True,
        yields=True,
    ),
    Command(
        "bench",
        "time a call, or an op on recorded shapes, and compare it with a reference",
        (CALL,),
        (
            JSON,
            Flag(
                "--against",
                "time this function too, and give the error; `cpu` is the op's reference",
                Parameter("NAME", "name"),
            ),
            Flag("--samples", "time an op, named in place of CALL, on each of its calls in this file", FILE),
        ),
        example="bench x + x",
        takes_block=True,
    ),
    Command(
        "coverage",
        "the current backend against ATen, or against what a call or recorded programs need",
        (OPTIONAL_CALL,),
        (
            JSON,
            Flag("--shapes", "list the dtypes, shapes and layouts that each kernel gets"),
            Flag("--samples", "count the calls in this samples file; may be repeated", FILE),
        ),
        example="coverage (x @ x).relu()",
        takes_block=True,
    ),
    Command(
        "plan",
        "show how each node of a static graph runs, and its time",
        (CALL,),
        (JSON,),
        example="plan fast(x, y)",
    ),
)
