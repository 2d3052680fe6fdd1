"""What the Ops and Backend panes show, gathered on the session's thread from the commands' own functions."""

from __future__ import annotations

from typing import NamedTuple

from opshell.core.errors import OpshellError
from opshell.core.files import TextFile
from opshell.core.records import Problem
from opshell.engines.protocol import CPU, Backend
from opshell.shell.workspace.state import Workspace
from opshell.tools.coverage.report import CoverageReport


class Overview(NamedTuple):
    state: object = None  # the overview holds while this stays equal
    ops: tuple[str, ...] = ()  # the session's own first
    own: frozenset[str] = frozenset()
    backend: Backend | None = None
    coverage: CoverageReport | None = None
    kinds: dict[str, str] | None = None  # of each op on the backend, or else on the CPU: native, composite or missing
    yaml: str = ""
    problems: tuple[Problem, ...] = ()


def overview(workspace: Workspace, last: Overview) -> Overview:
    from opshell.shell.commands.coverage import of_aten  # it is slow to import, and a saved trace does without

    engine, backend = workspace.engine, workspace.backend
    names, defined, kernels = engine.op_names(), tuple(engine.own_ops()), tuple(engine.own_kernels())
    state = (len(names), defined, kernels, backend, id(workspace.loaded_yaml))
    if state == last.state:
        return last
    given = [kernel.op for kernel in kernels if kernel.op and kernel.source.is_authored]
    own = dict.fromkeys([*reversed(defined), *reversed(given)])
    others = sorted(
        (op for op in names if op not in own), key=lambda op: (not op.startswith("aten::"), "::_" in op, op)
    )
    found = Overview(state, (*own, *others), frozenset(own), backend)
    if not last.ops:  # the names are there at once, and their marks follow
        return found._replace(state=None)
    marked = backend or CPU
    coverage = of_aten(workspace, marked)
    kinds = {op: kind for kind in ("native", "composite", "missing") for op in getattr(coverage, kind)}
    kinds |= {op: _kind(workspace, op, marked.key) for op in own if op not in kinds}
    if backend is None:
        return found._replace(kinds=kinds)
    return _with_yaml(found._replace(coverage=coverage, kinds=kinds), workspace, f"{backend.name}.yaml")


def _kind(workspace: Workspace, op: str, key: str) -> str:
    served_from = workspace.engine.table(op).entries[key].served_from or ""
    return "native" if served_from == key else "composite" if served_from.startswith("Composite") else "missing"


def _with_yaml(found: Overview, workspace: Workspace, name: str) -> Overview:
    from opshell.shell.commands.export_yaml import yaml_text
    from opshell.tools.backend_yaml.lint import lint
    from opshell.tools.backend_yaml.reader import parse_backend_yaml

    try:
        found = found._replace(yaml=yaml_text(workspace))
        problems = lint(parse_backend_yaml(TextFile(found.yaml), name), workspace.catalogue)
    except OpshellError as error:
        problems = [Problem("export", "error", error.message, error.hint, place=error.place)]
    return found._replace(problems=tuple(problems))
