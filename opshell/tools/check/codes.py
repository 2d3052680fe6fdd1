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
    "missing-autograd": (
        "A floating point result depends on a floating point argument, but no gradient is recorded. A kernel at a "
        "backend key also takes a CompositeImplicitAutograd op's gradient away on that backend. Use register_autograd. "
        "For an op that is only for inference, say so with `impl OP Autograd fallthrough`."
    ),
    "wrong-gradient": (
        "The backward disagrees with finite differences of the forward, gives None for an argument that the result "
        "depends on, or raises. The incoming gradient is not uniform. Kinks and points outside the domain do not count."
    ),
    "meta-mismatch": (
        "The Meta kernel, or the function given to register_fake, gives another shape, dtype or strides than the real "
        "kernel, so compiled code reads the wrong memory. Strides of empty tensors and of dimensions of size 1 do not "
        "count. An op needs no Meta kernel to pass."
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
        "A kernel gives other values, shapes or dtypes than the CPU's, gives other values when only the layout of its "
        "input changes, or fails on calls that the CPU accepts. A CPU kernel is compared with the built-in or "
        "composite kernel that it shadows."
    ),
    "opcheck": (
        "Under --torch, torch.library.opcheck found a fault that no other code covers. Most are about torch.compile: "
        "a fake kernel on the wrong device, or one that cannot take symbolic sizes."
    ),
    "unchecked": (
        "A warning that the op was not checked, or only in part: no call made from its schema was accepted, or there "
        "is no CPU kernel to compare an ATen kernel with. Give a sample, as in `check f(randn(4, 4))`."
    ),
}
