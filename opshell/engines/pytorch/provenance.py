"""The user's own functions, behind the kernels that `register_autograd`, `register_fake` and `custom_op` make."""

from __future__ import annotations

from types import FunctionType

from opshell.core.kernel_source import KernelSource, Via
from opshell.engines.pytorch import private


def as_written(source: KernelSource) -> KernelSource:
    """Worked out when asked for, since a custom op gets its backward and fake functions after its kernels."""
    function = source.function
    own = vars(function).get("via") if isinstance(function, FunctionType) else None  # from `register_functional_op`
    found = (None, own) if isinstance(own, Via) else private.behind_kernel(function)
    if found is None:
        return source
    written, via = found
    return source._replace(function=written, via=via)
