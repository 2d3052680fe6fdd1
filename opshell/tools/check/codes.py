"""The codes of `check`, and what `help CODE` says about each."""

CODES = {
    "undeclared-mutation": (
        "A kernel changes the values, shape or strides of an argument that the schema does not mark as written. "
        "Autograd then uses stale saved tensors, and functionalization and compilers drop or reorder the write. "
        "Declare it, as in `Tensor(a!) dst`, or work on a copy."
    ),
    "undeclared-alias": (
        "A result shares memory with an argument or with another result, and the schema does not say so. A later "
        "write to one changes the other behind autograd's back. numpy's reshape, ravel, asarray and ascontiguousarray "
        "copy only for some layouts. Return a copy, or declare the view: `(Tensor(a) x) -> Tensor(a)`."
    ),
    "no-backend-kernel": (
        "Nothing serves the op at the device's own key. A kernel at Autograd hides that until inference mode skips it. "
        "Attach the computation at the backend key, or at CompositeImplicitAutograd if it is made of other ops."
    ),
    "no-dispatch-argument": (
        "The dispatcher takes the backend from a call's tensors, and this op gets none, so no call reaches its backend "
        "kernels. Attach the kernel at CompositeExplicitAutograd, or choose the backend in a kernel at BackendSelect."
    ),
    "wrong-result": (
        "A kernel gives other values, shapes or dtypes than its reference, gives other values when only the layout of "
        "its input changes, or fails on calls that the reference accepts. The reference is the function given with "
        "--against, or else the CPU's kernel; for a CPU kernel, it is the built-in or composite kernel that it shadows."
    ),
    "wrong-dtype": (
        "A warning that a kernel gives the right values in another dtype than its reference, on bfloat16, integers or "
        "mixed dtypes. The next op in a model may refuse that dtype. Cast the result."
    ),
    "imprecise": (
        "A warning that a kernel without a reference is far from its own result in a wider dtype. It keeps a long sum "
        "in 16 bits, or an intermediate value overflows or cancels."
    ),
    "refused-dtype": (
        "A warning that a kernel raises for a dtype, or a mix of dtypes, that its reference takes. Programs that use "
        "that dtype will fail."
    ),
    "refused-call": (
        "A warning that a kernel raises for a shape, a layout or an option that its reference takes. Programs that "
        "make such a call will fail."
    ),
    "crash": (
        "A kernel ended its process, or did not return in time. It is an error on a call that is known to be valid, "
        "which is a real one or one that the reference accepts, and a warning on a call that check made up."
    ),
    "out-of-bounds": (
        "A kernel writes to the memory around a tensor, or its result depends on that memory. It is a warning on a "
        "made-up call whose sizes or indices may not fit each other."
    ),
    "uninitialised": (
        "A part of a result holds whatever was in its memory before, because the kernel does not write it, or adds to "
        "it. It is a warning for a result that the op never writes at all, as `empty` does not."
    ),
    "reused-result": (
        "A kernel returns a buffer that it keeps, so its next call overwrites a result that the program still holds. "
        "Allocate each result anew."
    ),
    "call-order": (
        "The same call gives another result after other calls, or when it is repeated. Most often a cache's key leaves "
        "out something that the cached value depends on."
    ),
    "ignores-seed": (
        "A kernel's random numbers are the same for every seed, differ for the same seed, or repeat at the next call. "
        "Draw them from the device's generator, or from the one that the call gives."
    ),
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
    "unchecked": (
        "A warning that the op was not checked, or only in part: no call made from its schema was accepted, its device "
        "is not present, or there is nothing to compare an ATen kernel with. Give a sample, as in `check f(randn(4))`."
    ),
}
