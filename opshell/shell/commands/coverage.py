"""`coverage [CALL]`"""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

from opshell.core.catalogue.facts import OVERRIDEABLE
from opshell.core.errors import UnsupportedError
from opshell.core.kernel_source import KernelSource
from opshell.core.keys import has_memory
from opshell.core.records import Hop, Site
from opshell.engines.protocol import Backend, Engine, Kernel
from opshell.engines.recorder import Recorder
from opshell.shell.commands.load_yaml import listed_ops
from opshell.tools.coverage.report import BackendOps, CoverageReport, Tally, against_aten
from opshell.tools.results import Failed

if TYPE_CHECKING:
    from opshell.shell.commands.invocation import Invocation
    from opshell.shell.workspace.state import Workspace

# Looking through all of ATen is slow, and the workbench asks after every change.
_stock_found: WeakKeyDictionary[Engine, dict[tuple[Backend, int], list[str]]] = WeakKeyDictionary()


def run(workspace: Workspace, invocation: Invocation) -> CoverageReport | Failed:
    code = invocation.code
    if code is None:
        return of_aten(workspace)
    report, error = of_call(workspace, workspace.prepare(code), code.title)
    if error is not None and not (report.native or report.composite or report.missing):
        raise error
    return report if error is None else Failed(report, error)


def of_aten(workspace: Workspace, backend: Backend | None = None) -> CoverageReport:
    backend, engine = backend or workspace.require_backend(), workspace.engine
    ops = _backend_ops(workspace, backend)
    return against_aten(ops._replace(supported={*ops.supported, *_stock_ops(engine, backend)}))


def of_call(
    workspace: Workspace, call: Callable[[], object], title: str = "the call"
) -> tuple[CoverageReport, Exception | None]:
    """What a call needs, and the error that ended it early, if one did."""
    backend, engine = workspace.require_backend(), workspace.engine
    recorder, failure = Recorder(), None
    log = None
    if engine.name == "pytorch" and backend.key == "PrivateUse1":
        from opshell.engines.pytorch.replay import CallLog

        log = CallLog()
    with serving_missing_ops(engine, backend):
        with log.recording(recorder) if log else engine.tracing(recorder):
            try:
                call()
            except Exception as error:
                failure = error
        trace = recorder.finish()
        notes = list(trace.notes)
        tally = Tally(_backend_ops(workspace, backend), backend.key, backend.autograd_key, has_builtins=True)
        if not trace.totals or any(total.key in (backend.key, backend.autograd_key) for total in trace.totals):
            tally.add(trace.hops)
        else:
            notes.append(f"the call used no tensor of {backend.name}, so its CPU tensors count as that device's")
            if log:
                for hops, times in log.replay(backend.name):
                    tally.add(hops, times)
                notes += log.notes
            else:
                tally.add(trace.hops, seen_as=_moving_to(engine, backend))
    if failure is not None:
        notes.append("the call failed, so it may need more ops")
    return tally.report(title, notes), failure


@contextmanager
def serving_missing_ops(engine: Engine, backend: Backend) -> Iterator[None]:
    """Turn the CPU fallback on for a while, so that a call gets past the first op that is missing."""
    fallbacks = [kernel for kernel in engine.own_kernels() if not kernel.op and kernel.key == backend.key]
    if backend.key == "CPU" or not has_memory(backend.key) or (fallbacks and not fallbacks[-1].fallthrough):
        yield
        return
    kernel = Kernel(engine.cpu_fallback, "boxed", KernelSource("builtin", label="cpu fallback"))
    with ExitStack() as stack:
        with suppress(UnsupportedError):  # an extension has brought a fallback with its device
            stack.callback(engine.fallback(backend.key, kernel))
        yield


def _backend_ops(workspace: Workspace, backend: Backend) -> BackendOps:
    own = workspace.engine.own_kernels()
    kernels = [kernel for kernel in own if kernel.op and not kernel.fallthrough and kernel.source.origin != "derived"]
    supported = {kernel.op for kernel in kernels if kernel.key == backend.key}
    autograd = {kernel.op for kernel in kernels if kernel.key == backend.autograd_key}
    supported |= listed_ops(workspace, backend) - autograd
    return BackendOps(backend.name, workspace.catalogue, supported, autograd)


def _stock_ops(engine: Engine, backend: Backend) -> list[str]:
    """The ops whose kernels came with the device: its memory and view ops, or all of the CPU's."""
    found = _stock_found.setdefault(engine, {})
    state = (backend, len(sys.modules))  # an import can bring more
    if state not in found:
        found.clear()
        found[state] = [op for op in engine.catalogue.native_names() if _has_stock_kernel(engine, op, backend.key)]
        return found[state]
    return [op for op in found[state] if _has_stock_kernel(engine, op, backend.key)]


def _has_stock_kernel(engine: Engine, op: str, key: str) -> bool:
    if op in OVERRIDEABLE or op not in engine.overloads(op.partition(".")[0]):
        return False
    kernels = engine.describe(op).registrations
    return any(kernel.key == key and kernel.source.is_stock for kernel in kernels)


def _moving_to(engine: Engine, backend: Backend) -> Callable[[Hop], Hop]:
    """Read a hop on the CPU as the one that the backend's table gives."""
    keys = {"CPU": backend.key, "AutogradCPU": backend.autograd_key}

    @cache
    def moved_site(op: str, key: str) -> Site:
        entry = engine.table(op).entries[key]
        return Site(op, key, (key,), entry.served_from, entry.source)

    def moved(hop: Hop) -> Hop:
        if hop.site.key not in keys:
            return hop
        site = moved_site(hop.site.op, keys[hop.site.key])
        children: Sequence[Hop] = () if hop.site.served_from == "CPU" else hop.children  # the CPU's own business
        return hop._replace(site=site, children=children)

    return moved
