"""`coverage [CALL]`"""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

from opshell.core.catalogue.facts import OVERRIDEABLE
from opshell.core.errors import CommandError
from opshell.core.op_names import op_name
from opshell.engines.protocol import Backend, Engine
from opshell.shell.commands.load_yaml import listed_ops, yaml_catalogue
from opshell.tools.coverage.report import BackendOps, CoverageReport, against_aten
from opshell.tools.results import Failed

if TYPE_CHECKING:
    from opshell.shell.commands.invocation import Invocation
    from opshell.shell.workspace.state import Workspace

# Looking through all of ATen is slow, and the workbench asks after every change.
_stock_found: WeakKeyDictionary[Engine, dict[tuple[Backend, int], list[str]]] = WeakKeyDictionary()


def run(workspace: Workspace, invocation: Invocation) -> CoverageReport | Failed:
    code, files, backend = invocation.code, invocation.words("--samples"), workspace.require_backend()
    if code is None and not files:
        if invocation.has("--shapes"):
            raise CommandError("--shapes needs calls to take the shapes from", hint="give a CALL, or --samples FILE")
        workspace.notice(yaml_catalogue(workspace).notice)
        return of_aten(workspace)
    if code is not None and files:
        raise CommandError("coverage takes CALL or --samples, not both", hint="`record FILE CALL` makes samples of it")

    from opshell.tools.coverage.tool import Request, of_call, of_samples
    from opshell.tools.record.file import read_samples

    request = Request(_backend_ops(workspace, backend), backend, shapes=invocation.has("--shapes"))
    if code is None:
        programs = {name: read_samples(workspace.input_path(name)) for name in files}
        with workspace.output.progress("replaying on the device, calls") as advance:
            return of_samples(workspace.engine, request, programs, advance)
    report, error = of_call(workspace.engine, request, workspace.prepare(code), code.title)
    if error is not None and not (report.native or report.composite or report.missing):
        raise error
    return report if error is None else Failed(report, error)


def of_aten(workspace: Workspace, backend: Backend | None = None) -> CoverageReport:
    backend, engine = backend or workspace.require_backend(), workspace.engine
    ops = _backend_ops(workspace, backend)
    supported = {*ops.supported, *_stock_ops(engine, backend)}
    return against_aten(ops._replace(catalogue=yaml_catalogue(workspace), supported=supported))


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
    if op in OVERRIDEABLE or op not in engine.overloads(op_name(op).packet):
        return False
    kernels = engine.describe(op).registrations
    return any(kernel.key == key and kernel.source.is_stock for kernel in kernels)
