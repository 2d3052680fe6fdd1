"""The codes of `check`, and what `help CODE` says about each."""

from opshell.tools.check import aspect_codes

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
    **aspect_codes.CODES,
    "unchecked": (
        "A warning that the op was not checked, or only in part: no call made from its schema was accepted, its device "
        "is not present, or there is nothing to compare an ATen kernel with. Give a sample, as in `check f(randn(4))`."
    ),
}
