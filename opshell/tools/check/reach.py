"""Kernels that no call reaches, and calls that reach no kernel. The table alone shows both."""

from __future__ import annotations

from opshell.core.precedence import EXPLICIT, IMPLICIT
from opshell.engines.protocol import CPU, Backend
from opshell.tools.check.subject import Fault, Subject


def without_dispatch_argument(subject: Subject) -> Fault | None:
    """For a call that has no tensor."""
    chooses_backend = any(key == "BackendSelect" or key.startswith("Composite") for key in subject.keys)
    if chooses_backend or not subject.keys or subject.is_aten:
        return None
    keys = sorted(subject.keys - {"Meta"}) or ["Meta"]
    message = (
        f"{subject.op} gets no tensor to take a backend from, so no call reaches its kernel for {' or '.join(keys)}"
    )
    hint = (
        f"attach the kernel where no key is needed, and return a Tensor: impl {subject.short_name} {EXPLICIT} CALLABLE"
    )
    return Fault("no-dispatch-argument", "", message, hint, keys[0])


def without_backend_kernel(subject: Subject, backend: Backend, *, is_asked_for: bool) -> Fault | None:
    """A backend `is_asked_for` if the user named it, or gave a call."""
    falls_to_nothing = subject.falls_back_to_cpu(backend.key) and not subject.serves("CPU")
    if subject.serves(backend.key) and not falls_to_nothing:
        return None
    name = "CPU" if backend == CPU else backend.name
    hint = f"give it one: impl {subject.short_name} {name} CALLABLE"
    if not subject.has_own_kernel(backend.autograd_key):
        fault = Fault("no-backend-kernel", name, f"{subject.op} has no kernel for {name}", hint)
        if is_asked_for or not subject.is_in_library:
            return fault
        hint = "its library may register kernels only where their device, or its compiled part, is present"
        return fault._replace(hint=hint, severity="warning")
    key = subject.entries[backend.autograd_key].served_from
    message = (
        f"{subject.op} has a kernel at {key} but none for {name}, so it fails in inference mode, which skips {key}"
    )
    hint += f"; if it only calls other ops, move it from {key} to {IMPLICIT}"
    return Fault("no-backend-kernel", name, message, hint, backend.autograd_key)
