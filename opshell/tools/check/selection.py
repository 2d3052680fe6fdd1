"""Which ops are meant by a glob, by a backend, and by a file of samples."""

from __future__ import annotations

from collections.abc import Sequence

from opshell.core.errors import CommandError, UnknownOpError
from opshell.core.op_names import op_matcher, op_name
from opshell.core.records import Registration
from opshell.core.suggest import did_you_mean, nearest_ops
from opshell.engines.protocol import Backend, Engine
from opshell.tools.check.subject import is_own


def ops_matching(engine: Engine, glob: str, device: Backend | None = None) -> list[str]:
    """Of ATen's thousands, a glob means those with a kernel to test, if it matches any."""
    wanted = glob.removeprefix("torch.")
    wanted = wanted.removeprefix("ops.").replace(".", "::", 1) if wanted.startswith(("ops.", "aten.")) else wanted
    matches = op_matcher(wanted.lower())
    ops = sorted(op for op in engine.op_names() if matches(op.lower()))
    if not ops:
        hint = did_you_mean(nearest_ops(glob, engine.op_names())) or "import the module that registers them first"
        raise UnknownOpError(f"no op matches {glob}", hint=hint)
    own = [op for op in ops if has_kernel_to_test(engine, op) or is_own(engine.describe(op).source)]
    return [op for op in own if device is None or engine.table(op).entries[device.key].served_from] or own or ops


def ops_with_kernels(engine: Engine, device: Backend | None) -> list[str]:
    """The ops that have a kernel for a device, whoever registered it. Without a device, those of the session."""
    known = engine.op_names()
    kernels = [each.registration for each in engine.own_kernels() if each.op in known and each.source.is_authored]
    if device is None:
        return sorted({each.op for each in kernels})
    empty = engine.table("aten::empty.memory_format").entries[device.key].source
    if is_own(empty) and empty is not None and not empty.is_authored:  # the device itself comes from an extension
        return ops_to_test(engine, device)
    return sorted(
        {each.op for each in kernels if each.key in (device.key, device.autograd_key) and not each.fallthrough}
    )


def ops_to_test(engine: Engine, device: Backend | None) -> list[str]:
    """Every op with a kernel that came neither with PyTorch nor with opshell."""
    ops = (op for op in engine.op_names() if not op_name(op).is_prototype)  # those are tested through their own ops
    kernels = (each for op in ops for each in engine.describe(op).registrations if _is_tested(each))
    return sorted({each.op for each in kernels if device is None or each.key in (device.key, device.autograd_key)})


def overloads_meant(engine: Engine, overloads: Sequence[str]) -> Sequence[str]:
    """Of an ATen name's many overloads, those with a kernel to test, if there are any."""
    return [op for op in overloads if op not in engine.catalogue or has_kernel_to_test(engine, op)] or overloads


def has_kernel_to_test(engine: Engine, op: str) -> bool:
    return any(map(_is_tested, engine.describe(op).registrations))


def _is_tested(registration: Registration) -> bool:
    return is_own(registration.source) and registration.source.origin not in ("stand-in", "derived")


def backend_named(engine: Engine, name: str | None) -> Backend | None:
    backend = engine.find_backend(name) if name else None
    if name and backend is None:
        raise CommandError(f"there is no device {name}", hint="import the module that registers it first")
    return backend
