"""Registering a mutating op's functional twin on the embedded dispatcher."""

from __future__ import annotations

import itertools
from typing import Any

from opshell.core.errors import OpTypeError
from opshell.core.kernel_source import Via
from opshell.core.precedence import EXPLICIT
from opshell.engines.embedded.dispatch.kernels import python_kernel
from opshell.engines.embedded.dispatch.library import Library, caller_source
from opshell.engines.embedded.dispatch.operator import Kernel, Operator, Route
from opshell.engines.embedded.layers.autograd.custom import autograd_kernel
from opshell.engines.embedded.layers.functionalize.overlaps import minding_overlaps
from opshell.engines.embedded.tensor.runtime import Runtime, runtime_of
from opshell.engines.functional_twins import (
    functionalize_kernel,
    no_backward_error,
    twin_kernel,
    twin_schema,
)


def register_functional_op(runtime: Runtime, lib: Library, new_name: str, mutable_op: Operator) -> None:
    """Define `new_name` as the functional twin of a mutating op, and functionalize that op with it."""
    if not isinstance(mutable_op, Operator):
        raise OpTypeError("register_functional_op takes one overload of the op", hint="write ops.ns.name.default")
    schema = mutable_op.schema
    new_schema = twin_schema(schema, new_name)
    lib.define(str(new_schema))
    twin = runtime.operator(lib._qualified(new_schema.full_name))
    source = caller_source(via=Via("register_functional_op", op=schema.full_name))._replace(label="functional twin")

    def refuse(*args: Any) -> None:
        raise no_backward_error(twin.full_name)

    def link(op: Operator, keys: int) -> Route:
        calling_twin = python_kernel(functionalize_kernel(schema, twin), source)
        assert calling_twin.link is not None
        return minding_overlaps(op, calling_twin.link(op, keys))

    lib._register(twin.full_name, EXPLICIT, python_kernel(twin_kernel(schema, mutable_op), source))
    lib._register(twin.full_name, "Autograd", autograd_kernel(refuse, None, source))
    lib._register(schema.full_name, "Functionalize", Kernel(link, source))


def derive_on_first_use(op: Operator) -> Operator:
    """Give an op that is being functionalized a twin named after it."""
    runtime = runtime_of(op)
    if (stale := runtime.derived_twins.pop(op.full_name, None)) is not None:
        stale._destroy()  # the op was redefined since
    overload = f".{op.schema.overload_name}" if op.schema.overload_name else ""
    stem = op.schema.name.rstrip("_") + "_functional"
    names = (f"{stem}{number if number > 1 else ''}{overload}" for number in itertools.count(1))
    library = runtime.derived_twins[op.full_name] = runtime.Library(op.namespace, "FRAGMENT")
    register_functional_op(runtime, library, next(name for name in names if runtime.find(name) is None), op)
    return op
