"""Where an op is tested: the devices that have a kernel for it and are present, and the ways to run it there."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from opshell.engines.protocol import CPU, Backend
from opshell.tools.check import reach
from opshell.tools.check.isolation import Crash
from opshell.tools.check.numbers import made_up
from opshell.tools.check.request import Request
from opshell.tools.check.running import Runner
from opshell.tools.check.subject import Fault, Target


class Unforkable(Exception):
    """A device that the op needs does not work in a forked process."""


class Plan(NamedTuple):
    targets: Sequence[Target]
    absent: Sequence[Backend]  # they have a kernel, and this machine lacks them
    unserved: Sequence[tuple[Fault, Backend]]
    judges: Sequence[Target]  # a call is valid if one of these takes it; the reference comes first


def plan(runner: Runner, request: Request) -> Plan:
    subject, current = runner.subject, request.backend
    wanted = [request.device] if request.device else subject.own_backends()
    absent = [backend for backend in wanted if not _is_usable(runner, backend)]
    backends = [backend for backend in wanted if backend not in absent]
    if request.device is None:
        called = (subject.engine.find_backend(name) for name in dict.fromkeys(call.device for call in request.samples))
        backends += [each for each in called if each and each.key != "Meta" and _is_usable(runner, each)]
        backends = [CPU] * (subject.serves("CPU") or not (backends or absent)) + backends
    targets, unserved = [], []
    for backend in dict.fromkeys(backends):
        if fault := reach.without_backend_kernel(
            subject, backend, is_asked_for=bool(request.device or request.samples)
        ):
            unserved.append((fault, backend))
        if subject.has_own_kernel(backend.autograd_key):
            # It may hide the backend's kernel, and may take another path when gradients are needed.
            is_hiding = backend.key in subject.own_keys and not fault and not subject.made_by(backend.autograd_key)
            targets += [Target(backend), *[Target(backend, "inference")] * is_hiding, Target(backend, "training")]
        elif fault is None:
            targets.append(Target(backend))
    # A composite runs the backend's kernels of other ops.
    if current and not request.device and current.key != "Meta" and targets and subject.takes_tensors:
        targets += [Target(current)] * ("Composite" in (subject.entries[current.key].served_from or ""))
    judges = [subject.reference, *targets] if subject.reference else targets
    return Plan(list(dict.fromkeys(targets)), absent, unserved, list(dict.fromkeys(judges)))


def _is_usable(runner: Runner, backend: Backend) -> bool:
    try:
        with runner.guard(("device", backend.key), 20):
            runner.access.values(runner.tensor(made_up(()), backend.name))
    except Exception as error:  # PyTorch takes kernels for devices that its build lacks
        if isinstance(error, Crash) or "fork" in str(error):
            raise Unforkable(backend.name) from None
        return False
    return True
