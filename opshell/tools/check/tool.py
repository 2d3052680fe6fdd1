"""`check`, as a function of an engine. The command, the command line and the Python API all call it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext

from opshell.core.errors import CommandError, UnsupportedError
from opshell.core.output import Advance
from opshell.core.records import Problem
from opshell.core.tensor_spec import StoredCall
from opshell.core.wording import count
from opshell.engines.protocol import Engine
from opshell.tools.check.job import Job
from opshell.tools.check.report import CheckReport
from opshell.tools.check.request import Request
from opshell.tools.check.scheduling import run_jobs
from opshell.tools.check.selection import has_kernel_to_test
from opshell.tools.check.settings import settings
from opshell.tools.check.subject import Subject

Progress = Callable[[str, int | None], AbstractContextManager[Advance]]

_MOST_CALLS = 256  # of one op's real calls; the most frequent are kept


def check(
    engine: Engine, request: Request, progress: Progress | None = None, also: Sequence[Problem] = ()
) -> CheckReport:
    """`also` are findings of the caller's, which are ignored and counted like the others."""
    rules, known = settings(request.strict, request.ignore), engine.op_names()
    by_op: dict[str, list[StoredCall]] = {}
    for call in (*filter(None, [request.call]), *sorted(request.samples, key=lambda call: -call.count)):
        by_op.setdefault(call.op, []).append(call)
    ops = list(request.ops) or [op for op in by_op if op in known and has_kernel_to_test(engine, op)]
    if not ops and by_op:
        hint = "import the module that registers them, or name the ops to check"
        raise CommandError(f"none of the {count(len(by_op), 'op')} in the samples has a kernel to test here", hint=hint)
    if request.against and len(ops) > 1:
        raise CommandError(
            f"a reference function is for one op, and these are {len(ops)}", hint=f"name one, such as {ops[0]}"
        )
    jobs = [_job(engine, op, request, by_op.get(op, [])) for op in ops]
    late_imports = _prepare(engine, request, ops)
    with progress("checking ops", len(jobs)) if progress else nullcontext(lambda done: None) as advance:
        states = run_jobs(engine, jobs, advance, late_imports)
    for op, state in zip(ops, states, strict=True):
        if (calls := len(by_op.get(op, ()))) > _MOST_CALLS:
            state.findings.remark(f"of its {calls:,} real calls, the {_MOST_CALLS} most frequent were made")
        elif by_op and not calls:
            state.findings.remark("the samples have no call of it, so its calls were made up")
    found = [*(problem for state in states for problem in state.findings.problems.values()), *also]
    problems = sorted((each for each in found if not rules.ignores(each)), key=lambda each: each.severity != "error")
    reports = [state.findings.report(op, state.why_not) for op, state in zip(ops, states, strict=True)]
    unknown = [op for op in by_op if op not in known] if not request.ops else []
    notes = [
        f"the samples have calls of {count(len(unknown), 'op')} that are not defined here: {', '.join(unknown[:5])}"
    ]
    subject = request.subject or (ops[0] if len(ops) == 1 else count(len(ops), "op"))
    return CheckReport(subject, problems, reports, rules.strict, len(found) - len(problems), notes * bool(unknown))


def _job(engine: Engine, op: str, request: Request, calls: list[StoredCall]) -> Job:
    names = {argument.name for argument in engine.schema(op).arguments}
    for call in calls:
        if unknown := call.arguments.keys() - names:
            hint = "its schema has changed since the samples were recorded"
            raise CommandError(f"a sample of {op} has the argument {min(unknown)}, which the op lacks", hint=hint)
    return Job(op, request._replace(ops=(), samples=calls[:_MOST_CALLS], callees={op: request.callees.get(op, "")}))


def _prepare(engine: Engine, request: Request, ops: Sequence[str]) -> Callable[[], None] | None:
    """Import what each fork would import for itself. Returns the imports that can wait until an op has a sample."""
    transforms = engine.tensor_access().transforms()
    if request.opinfo:
        if transforms is None:
            raise UnsupportedError("--opinfo needs --torch")
        transforms.load_opinfo()
    import ml_dtypes  # noqa: F401
    import numpy.random  # noqa: F401

    engine.tensor_access().before_fork()
    if transforms is None:
        return None
    custom = [op for op in ops if op not in engine.catalogue]
    # A `custom_op` imports a part of the compiler at its first call in any case.
    if any(not request.quick or Subject(engine, op).made_by("AutogradCPU") == "custom_op" for op in custom):
        transforms.load(compiling=False)
    return transforms.load if custom and not request.quick else None
