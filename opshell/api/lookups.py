"""`opshell.table` and `opshell.why`."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from opshell.api.process import ops_meant, process_engine
from opshell.api.results import Result
from opshell.core.errors import UnknownOpError
from opshell.core.views import TableView
from opshell.core.wording import short_name
from opshell.tools.why import explain_call


def table(op: object) -> Result:
    """Which kernel serves each key of an op: a name, a glob, an overload, a packet or a `custom_op`."""
    with process_engine() as engine:
        ops = ops_meant(engine, op)
        default = [name for name in ops if all(other.startswith(f"{name}.") for other in ops if other != name)]
        if not default:
            raise UnknownOpError(
                f"{op} stands for {len(ops)} ops", hint="name one: " + ", ".join(map(short_name, ops[:20]))
            )
        return Result(TableView(engine.table(default[0])))


def why(function: Callable[..., object], /, *args: object, **kwargs: object) -> Result:
    """Call the function, and explain the kernel that its last op took. A missing kernel is explained and not raised."""
    with process_engine() as engine:
        explanation, failure = explain_call(engine, partial(function, *args, **kwargs))
    if failure is not None:
        raise failure
    return Result(explanation)
