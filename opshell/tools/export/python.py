"""What `export FILE.py` writes: the session's ops, and for each key the kernel that serves it now."""

from __future__ import annotations

import keyword
from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from opshell.core import keys
from opshell.core.errors import CommandError
from opshell.core.kernel_source import AttachedKernel, Via
from opshell.core.wording import count
from opshell.tools.backend_yaml.wording import op_list
from opshell.tools.export.backend_yaml import kernels_with_schemas, without_schemas
from opshell.tools.export.module import ExportedKernel, ExportedOp, Prototypes, write_module

if TYPE_CHECKING:
    from opshell.engines.protocol import Engine, Kernel


class SessionCode(NamedTuple):
    """What a session knows of its kernels besides what the engine does."""

    engine_names: Mapping[str, Any]  # the names that it started with
    namespace: dict[str, Any]
    kernels: Mapping[str, Sequence[tuple[str, Kernel]]]  # by op, each `impl` with its key, the oldest first


class ForProject(NamedTuple):
    """How the module differs when it is a project's prototype.py."""

    prototypes: Prototypes
    served: Collection[tuple[str, str]]  # by op and key, the kernels that the project's C++ has in their place


class SessionModule(NamedTuple):
    text: str
    summary: str
    warnings: list[str]


class NothingToExport(CommandError):
    pass


def session_module(engine: Engine, code: SessionCode, project: ForProject | None = None) -> SessionModule:
    """What plugins added is written too, unless it needs opshell. Then the user's own work goes without it."""
    ops = engine.own_ops()
    registrations = kernels_with_schemas(engine)
    if project:
        registrations = [found for found in registrations if (found.op, found.key) not in project.served]
    try:
        return _module_of(engine, code, ops, registrations, project)
    except CommandError:
        plugins_ops = {op for op in ops if engine.describe(op).source.origin == "plugin"}
        users_ops = [op for op in ops if op not in plugins_ops]
        users = [found for found in registrations if found.source.origin != "plugin" and found.op not in plugins_ops]
        if len(users) == len(registrations):
            raise
    if not users_ops and not any(found.source.is_authored for found in users):
        raise NothingToExport(
            "the session has only a plugin's kernels, and they need opshell",
            hint="`export FILE.yaml` lists a backend's ops, and `save FILE.ops` keeps a session as it is",
        )
    module = _module_of(engine, code, users_ops, users, project)
    left_out = [found.op or f"the {found.key} fallback" for found in registrations if found not in users]
    warning = f"what plugins added needs opshell, and is left out: {op_list(sorted(set(left_out)), limit=5)}"
    return module._replace(warnings=[*module.warnings, warning])


def _module_of(
    engine: Engine,
    code: SessionCode,
    names: Sequence[str],
    registrations: Sequence[AttachedKernel],
    project: ForProject | None,
) -> SessionModule:
    ops = [ExportedOp(engine.schema(op), engine.describe(op).tags) for op in names]
    serving = {(found.op, found.key): found for found in registrations}
    exported = (_exported(engine, code, found, serving) for found in serving.values())
    kernels = [kernel for kernel in exported if kernel]
    if not ops and not kernels:
        raise NothingToExport(
            "the session has no ops or kernels of its own to export", hint="`define` and `impl` make them"
        )
    module = write_module(ops, kernels, code.engine_names, code.namespace, project.prototypes if project else None)
    summary = f"{count(len(ops), 'op')} and {count(len(kernels), 'kernel')}"
    cautions = _warnings(engine, list(serving.values()), kernels) if project is None else []
    return SessionModule(module.text, summary, [*module.warnings, *cautions])


def _exported(
    engine: Engine, code: SessionCode, found: AttachedKernel, serving: dict[tuple[str, str], AttachedKernel]
) -> ExportedKernel | None:
    source = found.code
    kernel = ExportedKernel(engine.schema(found.op) if found.op else None, found.key, "tensors", source.function)
    if source.origin == "derived":
        facts = engine.catalogue.get(found.op)
        provider = serving.get((facts.functional or "", found.key)) if facts and keys.has_memory(found.key) else None
        # From an out= kernel, PyTorch derives the rest of a structured group by itself.
        is_wanted = provider is not None and provider.source.is_authored
        return kernel._replace(kind="through functional", other_op=provider.op) if provider and is_wanted else None
    if not found.source.is_authored:
        return None
    if found.fallthrough:
        return kernel._replace(kind="fallthrough")
    if via := source.via:
        if via.api == "Library":
            return kernel._replace(kind="library", with_keyset=via.with_keyset)
        if via.api == "register_functional_op":
            return _of_twin(kernel, via, serving)
        if source.function is None:
            return None  # one of those that `custom_op` adds by itself
        if via.api == "register_autograd":
            return kernel._replace(kind="autograd", setup_context=via.setup_context)
        return kernel._replace(kind="fake" if via.api == "register_fake" else "custom_op")
    if source.function is None:
        return kernel._replace(kind="cpu fallback")
    history = reversed(code.kernels.get(found.op, ()))
    attached = next((each for key, each in history if key == found.key and each.source is source), None)
    if attached is None or kernel.schema is None:
        return kernel
    if attached.function is not source.function:
        names = (argument.name for argument in kernel.schema.arguments if argument.kwarg_only)
        kernel = kernel._replace(python_names=tuple(filter(keyword.iskeyword, names)))
    return kernel._replace(kind="arrays") if attached.style == "arrays" else kernel


def _of_twin(kernel: ExportedKernel, via: Via, serving: dict[tuple[str, str], AttachedKernel]) -> ExportedKernel | None:
    """`register_functional_op` gives the twin a kernel and no backward, and the mutating op a way to its twin."""
    if kernel.key == "Autograd":
        return kernel._replace(kind="no backward")
    if kernel.key != "Functionalize":
        return kernel._replace(kind="functional twin", other_op=via.op)
    twins = [found.op for found in serving.values() if found.code.via == via and found.op != via.op]
    return kernel._replace(kind="through twin", other_op=twins[-1]) if twins else None


def _warnings(engine: Engine, serving: list[AttachedKernel], kernels: list[ExportedKernel]) -> list[str]:
    cautions = [caution.text for caution in without_schemas(engine)]
    if left_out := sorted({found.op for found in serving if found.source.origin == "stand-in"}):
        cautions.append(f"stand-ins are no kernels, and are left out: {op_list(left_out, limit=5)}")
    own = set(engine.own_ops())
    foreign = sorted(op for op in {each.op for each in kernels} - own if op and op not in engine.catalogue)
    if foreign:
        cautions.append(f"the module does not define {op_list(foreign)}: import what does before it")
    devices = sorted({each.key for each in kernels if each.key.startswith("PrivateUse")})
    if devices:
        cautions.append(
            f"the module has kernels for {', '.join(devices)}, but does not make the device; `export --project` does"
        )
    return cautions
