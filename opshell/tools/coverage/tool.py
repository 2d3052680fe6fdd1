"""What a call, or recorded programs, need of a backend.

A device gets other ops than the CPU does. So each distinct call that a program made on the CPU is made once more on
the device, and is differentiated there if the program differentiated it.
"""

from __future__ import annotations

import io
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, redirect_stdout, suppress
from typing import Any, NamedTuple

import numpy as np

from opshell.core.catalogue.facts import FUSED_ATTENTION
from opshell.core.errors import UnsupportedError
from opshell.core.kernel_source import KernelSource
from opshell.core.keys import has_memory
from opshell.core.op_names import FALLBACK
from opshell.core.tensor_spec import Constant, StoredCall, TensorSpec
from opshell.core.trees import leaves, map_leaves
from opshell.engines.protocol import Backend, Engine, Kernel
from opshell.engines.stored_calls import make_arguments, split_arguments
from opshell.tools.check.running import keeping_random_state
from opshell.tools.coverage.report import BackendOps, CoverageReport
from opshell.tools.coverage.tally import Tally
from opshell.tools.record.recorder import CallRecorder
from opshell.tools.record.samples import Samples, Use


class Request(NamedTuple):
    ops: BackendOps
    backend: Backend  # the device on which calls are made
    has_builtins: bool = True  # whether the kernels that this device comes with count as the backend's
    shapes: bool = False


def of_call(
    engine: Engine, request: Request, call: Callable[[], object], title: str = "the call"
) -> tuple[CoverageReport, Exception | None]:
    """What a call needs, and the error that ended it early, if one did."""
    tally, recorder, failure = _tally(engine, request), CallRecorder(engine), None
    with _serving_missing_ops(engine, request):
        with tally.watching(), recorder.watching():
            try:
                call()
            except Exception as error:
                failure = error
        samples, notes = recorder.samples(), []
        if samples.calls and not tally.has_hops:
            name = request.backend.name
            notes.append(f"the call used no tensor of {name}, so its CPU tensors count as that device's")
            notes += [*samples.notes, *_replay(engine, request.backend, tally, samples)]
    if failure is not None:
        notes.append("the call failed, so it may need more ops")
    return tally.report(title, notes), failure


def of_samples(
    engine: Engine, request: Request, programs: Mapping[str, Samples], progress: Callable[[int], None] | None = None
) -> CoverageReport:
    """What recorded programs need. `programs` has the samples of each under its name."""
    tally, notes, needs = _tally(engine, request), [], {}
    with _serving_missing_ops(engine, request):
        for name, samples in programs.items():
            before = tally.needed()
            if samples.only:
                notes.append(f"{name} holds only the ops that match {' or '.join(samples.only)}")
            notes += [*samples.notes, *_replay(engine, request.backend, tally, samples, progress)]
            needs[name] = dict((tally.needed() - before).most_common())
    return tally.report(", ".join(programs), notes)._replace(programs=needs)


def _tally(engine: Engine, request: Request) -> Tally:
    return Tally(engine, request.ops, request.backend, has_builtins=request.has_builtins, shapes=request.shapes)


@contextmanager
def _serving_missing_ops(engine: Engine, request: Request) -> Iterator[None]:
    """Turn the CPU fallback on for a while, so that a call gets past the first op that is missing."""
    key = request.backend.key
    kernel = Kernel(engine.cpu_fallback, "boxed", KernelSource("builtin", label="cpu fallback"))
    fallbacks = [each for each in engine.own_kernels() if each.op == FALLBACK and each.key == key]
    with ExitStack() as stack:
        if key != "CPU" and has_memory(key):
            if not fallbacks or fallbacks[-1].fallthrough:
                with suppress(UnsupportedError):  # an extension has brought a fallback with its device
                    stack.callback(engine.fallback(key, kernel))
            # Attention calls the fused op only on a device that has a kernel for it.
            is_listed = FUSED_ATTENTION in request.ops.supported and engine.overloads(FUSED_ATTENTION)
            if is_listed and engine.table(FUSED_ATTENTION).entries[key].served_from != key:
                for op in (FUSED_ATTENTION, f"{FUSED_ATTENTION}_backward"):
                    stack.callback(engine.impl(op, key, kernel))
        yield


def _replay(
    engine: Engine, backend: Backend, tally: Tally, samples: Samples, progress: Callable[[int], None] | None = None
) -> list[str]:
    """Gives a note for each way in which calls failed."""
    direct = [(call, use) for call, use in zip(samples.calls, samples.uses, strict=True) if use.direct]
    # If the program uses a device already, its calls on the CPU would stay on the CPU with any other device too.
    on_device = [(call, use) for call, use in direct if call.device != "cpu" or _asks_for_device(call)]
    causes: dict[str, str] = {}  # of each op's first failure
    with ExitStack() as stack:
        for context in (keeping_random_state(engine.tensor_access()), warnings.catch_warnings(), tally.watching()):
            stack.enter_context(context)
        stack.enter_context(redirect_stdout(io.StringIO()))
        warnings.simplefilter("ignore")
        for done, (call, use) in enumerate(on_device or direct, 1):
            try:
                if use.direct > 1:  # a first call is slow, and its time is about to be multiplied
                    with suppress(Exception):
                        _make_call(engine, backend, tally, call, Use(), moves=not on_device)
                _make_call(engine, backend, tally, call, use, moves=not on_device)
            except Exception as error:
                causes.setdefault(call.op, str(error).strip().partition("\n")[0][:120])
            if progress:
                progress(done)
    notes = []
    for cause in dict.fromkeys(causes.values()):
        first, *others = (op for op in causes if causes[op] == cause)
        ops = f"{first} and {len(others)} more" if others else first
        notes.append(f"{ops} failed on the device, so more ops may be needed: {cause}")
    return notes


def _asks_for_device(call: StoredCall) -> bool:
    return any(each.kind == "device" and each.name not in ("cpu", "meta") for each in leaves(call.arguments, Constant))


def _make_call(engine: Engine, backend: Backend, tally: Tally, call: StoredCall, use: Use, *, moves: bool) -> None:
    """With `moves`, the call's CPU tensors go to the device."""

    def on_device(leaf: object) -> object:
        is_other = isinstance(leaf, Constant) and leaf.kind == "device" and leaf.name not in ("cpu", "meta")
        return Constant("device", "") if is_other else leaf

    tally.times = 0
    access, schema = engine.tensor_access(), engine.schema(call.op)
    stored = map_leaves(on_device, call.arguments)
    if moves and any(argument.name == "device" and argument.kwarg_only for argument in schema.arguments):
        stored["device"] = Constant("device", "")
    arguments = make_arguments(access, stored, backend.name, home=call.device if moves or call.device != "cpu" else "")
    specs, inputs = iter(call.tensors), []

    def differentiable(tensor: Any) -> Any:
        if not next(specs).requires_grad:
            return tensor
        # A tensor that is passed twice becomes two: the sum of their gradients is a recorded call of its own.
        inputs.append(tensor.detach().requires_grad_())
        return inputs[-1].clone() if schema.is_mutable else inputs[-1]  # a leaf may not be written to

    arguments = map_leaves(differentiable, arguments, access.tensor_type)
    args, kwargs = split_arguments(schema, arguments)
    tally.times = use.direct
    result = engine.handle(call.op)(*args, **kwargs)
    tally.times = 0
    outputs = [tensor for tensor in leaves(result, access.tensor_type) if tensor.requires_grad]
    if use.differentiated and outputs:
        ones = [TensorSpec.of(np.ones(tuple(each.shape), access.numpy_dtype(each.dtype))) for each in outputs]
        gradients = make_arguments(access, {"ones": ones}, backend.name)["ones"]
        tally.times = use.differentiated
        access.replay().differentiate(outputs, inputs, gradients)
