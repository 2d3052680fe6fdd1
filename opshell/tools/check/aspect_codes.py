"""The codes of the gradient and PyTorch 2 aspects, and what `help CODE` says about each."""

CODES = {
    "missing-autograd": (
        "A floating point result depends on a floating point argument, but no gradient is recorded. A kernel at a "
        "backend key also takes a CompositeImplicitAutograd op's gradient away on that backend. Use register_autograd. "
        "For an op that is only for inference, say so with `impl OP Autograd fallthrough`. For an op of an installed "
        "library it is a warning, unless the sample requires a gradient."
    ),
    "wrong-gradient": (
        "The backward disagrees with finite differences of the forward, gives None for an argument that the result "
        "depends on, or raises. Or it gives other values for an incoming gradient of other strides, in 16 bits or on "
        "a device, or its own derivative is wrong. Kinks, singular points and points outside the domain do not count."
    ),
    "backward-mutation": (
        "A backward writes to an argument of the forward, to a result, to the incoming gradient or to what the forward "
        "saved. The program, other backward functions and a second backward still read that memory. Work on a copy."
    ),
    "missing-double-backward": (
        "The backward cannot be differentiated: it raises, or it is cut off from an argument, so that the second "
        "derivative is silently 0. It is a warning, because only gradient penalties, Hessians and the like need one."
    ),
    "meta-mismatch": (
        "The fake kernel, which is the function given to register_fake or a kernel at Meta, raises on a call that "
        "works, or gives another shape, dtype, device or strides than the real kernel, so compiled code reads the "
        "wrong memory. Strides of empty tensors and of dimensions of size 1 do not count."
    ),
    "missing-fake": (
        "The op has no fake kernel that runs without data, so torch.compile and torch.export cannot trace it. It is "
        "a warning, because eager mode needs none. Use register_fake."
    ),
    "specialized-size": (
        "The fake kernel turns a symbolic size into a number, as int(), len() and range() do. torch.compile then "
        "compiles again for each size, and torch.export refuses to make that size dynamic. It is a warning."
    ),
    "compile-mismatch": (
        "The op or its backward gives other values under torch.compile or torch.export than in eager mode. Tracing "
        "runs Python code once, so a side effect or a value from outside the op's arguments is frozen or lost."
    ),
    "compile-failure": (
        "torch.compile or torch.export cannot trace the op or its backward as one graph, most often because Python "
        "code reads the values of a tensor. It is a warning. Put that code into a custom op of its own."
    ),
    "missing-autocast": (
        "The op has no autocast rule and needs one: under autocast it refuses the mix of 16-bit and float32 tensors "
        "that other ops hand it, or its backward fails, or its result changes dtype. It is a warning."
    ),
    "wrong-autocast": (
        "The op has an autocast rule, and under autocast it fails, loses a write, or gives other results or gradients "
        "than it gives for the same values without autocast."
    ),
    "wrong-vmap": (
        "The op's vmap rule fails, or differs from a loop over the batch, for some choice of batch dimensions. A rule "
        "that declines a choice on purpose gets a warning."
    ),
    "opcheck": (
        "torch.library.opcheck fails a test for a reason that no other finding explains. It is a warning where the op "
        "can be right in eager mode all the same."
    ),
    "accepts-invalid": (
        "With --opinfo: a kernel takes a call that PyTorch's tests expect an error for, and that the CPU's kernel "
        "refuses. It is a warning."
    ),
}
