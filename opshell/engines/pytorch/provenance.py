"""The user's own functions, behind the kernels that `register_autograd`, `register_fake` and `custom_op` make."""

from __future__ import annotations

from types import FunctionType

from opshell.core.records import Registration, Via
from opshell.engines.pytorch import private


def as_written(registration: Registration) -> Registration:
    """Worked out when asked for, since a custom op gets its backward and fake functions after its kernels."""
    function = registration.source.function
    own = vars(function).get("via") if isinstance(function, FunctionType) else None  # from `register_functional_op`
    found = (None, own) if isinstance(own, Via) else private.behind_kernel(function)
    if found is None:
        return registration
    written, via = found
    return registration._replace(source=registration.source._replace(function=written, via=via))
