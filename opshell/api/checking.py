"""`opshell.check` and `opshell.CheckError`."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from opshell.api.process import is_glob, ops_meant, process_engine
from opshell.api.results import Result
from opshell.core.errors import OpTypeError
from opshell.core.op_names import op_name
from opshell.core.records import Problem
from opshell.core.tensor_spec import StoredCall
from opshell.tools.check.report import CheckReport, OpReport
from opshell.tools.check.request import Request

if TYPE_CHECKING:
    from opshell.engines.protocol import Engine


class CheckResult(Result):
    def __init__(self, report: CheckReport) -> None:
        super().__init__(report)
        self.ok: bool = report.ok
        self.problems: Sequence[Problem] = list(report.problems)
        self.ops: Sequence[OpReport] = list(report.ops)


class CheckError(AssertionError):
    """Its text is the whole report, which is also in `report`."""

    def __init__(self, report: CheckResult) -> None:
        super().__init__(report)
        self.report = report


def check(
    op: object,
    args: Sequence[Any] | None = None,
    kwargs: Mapping[str, Any] | None = None,
    *,
    against: Callable[..., Any] | None = None,
    samples: object = None,
    ignore: Iterable[str] = (),
    strict: bool = False,
    raise_exception: bool = True,
    quick: bool = False,
    opinfo: bool = False,
    device: str | None = None,
) -> CheckResult:
    """Test an op's kernels in child processes, on the given call and on variations of it.

    `op` is a name, a glob, an overload, a packet or a `custom_op`. `samples` is what `record` or `load_samples` gave,
    the path of a samples file, or a list of those. Without a call or samples, calls are made from the schema.
    """
    __tracebackhide__ = True  # pytest shows the caller's line
    from opshell.tools.check import tool
    from opshell.tools.check.selection import backend_named, ops_matching, overloads_meant

    if against is not None and not callable(against):
        raise OpTypeError(f"against must be a function, not {type(against).__name__}")
    if not isinstance(args, list | tuple | None):
        raise OpTypeError(f"args must be a tuple, not {type(args).__name__}", hint="write one argument as (x,)")
    with process_engine() as engine:
        backend, call = backend_named(engine, device), None
        glob = op if isinstance(op, str) and is_glob(op) else ""
        ops = ops_matching(engine, glob, backend) if glob else ops_meant(engine, op)
        if args is not None or kwargs is not None:
            call = _call(engine, ops, args or (), kwargs or {})
        request = Request(
            ops=[call.op] if call else ops if glob else overloads_meant(engine, ops),
            samples=list(_stored(samples)),
            call=call,
            against=against,
            device=backend,
            quick=quick,
            opinfo=opinfo,
            strict=strict,
            ignore=[ignore] if isinstance(ignore, str) else list(ignore),
            subject=glob,
        )
        result = CheckResult(tool.check(engine, request))
    if raise_exception and not result.ok:
        raise CheckError(result)
    return result


def _stored(samples: object) -> Iterator[StoredCall]:
    from opshell.tools.record.file import read_samples

    if isinstance(samples, StoredCall):
        yield samples
    elif isinstance(samples, str | os.PathLike):
        yield from read_samples(samples).calls
    elif isinstance(samples, list | tuple) or hasattr(samples, "calls"):
        for each in getattr(samples, "calls", samples):  # type: ignore[attr-defined]
            yield from _stored(each)
    elif samples is not None:
        hint = "give what opshell.record() or opshell.load_samples() gave, or a path; one call goes in args"
        raise OpTypeError(f"samples cannot be a {type(samples).__name__}", hint=hint)


def _call(engine: Engine, ops: Sequence[str], args: Sequence[Any], kwargs: Mapping[str, Any]) -> StoredCall:
    """The call of the first overload that takes the arguments. No kernel runs for it."""
    from opshell.engines.intercept import InterceptedCall
    from opshell.engines.stored_calls import take_call

    if len(packets := {op_name(op).packet for op in ops}) > 1:
        hint = f"name one, such as {min(packets)}; or record calls of each, and pass them as samples"
        raise OpTypeError(f"args are for one op, and these are {len(packets)}", hint=hint)

    class Taken(Exception):
        pass

    calls, errors = [], []

    def take(hop: InterceptedCall) -> None:
        calls.append(take_call(engine.tensor_access(), hop.site.op, hop.arguments))
        raise Taken

    for op in ops:
        try:
            with engine.intercept(take, ops=op.__eq__, locate=False):
                engine.handle(op)(*args, **kwargs)
        except Taken:
            return calls[0]
        except (RuntimeError, TypeError) as error:
            errors.append(str(error).partition("\n")[0])
    raise OpTypeError(
        f"these arguments do not fit {' or '.join(ops[:3])}: {errors[0] if errors else 'no call was made'}"
    )
