"""The hops that a program's calls would take on a device.

A device gets other ops than the CPU does: attention is one fused op on the CPU, and a dozen on a device. So the
program's outermost calls are noted while it runs as it is, and each kind of call is made once more on the device
afterwards. Where the program differentiated a call, so does the replay, and the CPU's own formula is passed over.
"""

from __future__ import annotations

import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

from opshell.core import keys as key_bits
from opshell.core.records import Hop
from opshell.core.trees import leaves
from opshell.engines.pytorch import printing, private
from opshell.engines.pytorch.private import torch
from opshell.engines.pytorch.samples import NotDenseError, Sampler, TensorSample, signature
from opshell.engines.pytorch.tracing import tracing
from opshell.engines.pytorch.tracing.hooks import unobserved
from opshell.engines.pytorch.tracing.numbers import TensorSlots
from opshell.engines.pytorch.tracing.outermost import Invocation, OutermostCalls
from opshell.engines.recorder import Recorder

# Past this many kinds of call, those that differ only in their sizes count as one.
MAX_KINDS = 5000

# These keys turn a call into other calls, and it is those that a device gets.
_REWRITING = key_bits.AUTOCAST | key_bits.bits_of(
    *("Python", "PythonTLSSnapshot", "PreDispatch", "Functionalize", "Batched", "FuncTorchBatched"),
    *("FuncTorchGradWrapper", "FuncTorchDynamicLayerFrontMode", "FuncTorchDynamicLayerBackMode"),
)
_NO_PASS = -1


@dataclass
class _Kind:
    """Calls that take the same hops."""

    op: str
    args: list[Any]
    kwargs: dict[str, Any]
    differentiable: bool
    calls: int = 0
    backward_calls: int = 0


class Replayed(NamedTuple):
    hops: Sequence[Hop]
    times: int  # how often the program would have taken them


class _Formula(threading.local):
    running_in = _NO_PASS  # the backward pass in which a noted call's derivative is being computed


class CallLog:
    def __init__(self) -> None:
        self.notes: dict[str, None] = {}
        self._kinds: dict[object, _Kind] = {}
        self._sampler = Sampler()
        self._formula = _Formula()

    def recording(self, recorder: Recorder) -> AbstractContextManager[None]:
        """Note the outermost calls, while the recorder gets the hops that they really take."""
        return tracing(recorder, lambda recorder: OutermostCalls(recorder, self._note_and_run, _REWRITING))

    def replay(self, device: str, progress: Callable[[int], None] | None = None) -> list[Replayed]:
        """The device must have a fallback."""
        recorder = Recorder(progress=progress)
        roots = recorder.lane().roots
        spans: list[tuple[int, int, int]] = []
        causes: dict[str, str] = {}  # of each op's first failure

        @contextmanager
        def counted(times: int) -> Iterator[None]:
            start = len(roots)
            try:
                yield
            finally:
                spans.append((start, len(roots), times))

        with torch.random.fork_rng(devices=[], device_type="cpu"), warnings.catch_warnings(), tracing(recorder):
            warnings.simplefilter("ignore")
            for kind in self._kinds.values():
                try:
                    if kind.calls > 1:  # a first call is slow, and its time is about to be multiplied
                        with suppress(Exception), private.DisablePythonDispatcher():
                            _call_on(torch.device(device), kind, lambda times: nullcontext())
                    _call_on(torch.device(device), kind, counted)
                except Exception as error:
                    cause = str(error).strip().partition("\n")[0][:120]
                    causes.setdefault(kind.op, cause)
        for cause in dict.fromkeys(causes.values()):
            first, *others = (op for op in causes if causes[op] == cause)
            ops = f"{first} and {len(others)} more" if others else first
            self.notes[f"{ops} failed on the device, so more ops may be needed: {cause}"] = None
        hops = recorder.finish().hops
        return [Replayed(hops[start:end], times) for start, end, times in spans]

    def _note_and_run(self, invocation: Invocation) -> Any:
        running_in = self._formula.running_in
        if running_in != _NO_PASS and running_in == private.backward_pass_id():
            return invocation.run()
        if printing.state.formatting:
            self.notes["left out: the ops that format a tensor, since a device can print a copy on the CPU"] = None
            return invocation.run()
        with unobserved():
            kind = self._kind_of(invocation)
        first_node = private.next_node_number()
        result = invocation.run()
        if kind is not None:
            kind.calls += 1
            if private.next_node_number() != first_node:
                self._watch_derivative(kind, result, range(first_node, private.next_node_number()))
        return result

    def _kind_of(self, invocation: Invocation) -> _Kind | None:
        op, keys, args, kwargs, _ = invocation
        if op.startswith(("profiler::", "aten::set_.source_Storage")):  # no kernel's work, and a storage cannot move
            return None
        differentiable = torch.is_grad_enabled() and bool(keys.raw_repr() & key_bits.AUTOGRAD)
        try:
            arguments = signature((args, *kwargs.items()), coarse=len(self._kinds) >= MAX_KINDS)
        except NotDenseError:
            self.notes["left out: calls with sparse, quantized or nested tensors, which have keys of their own"] = None
            return None
        kind = self._kinds.get((op, differentiable, arguments))
        if kind is None:
            keywords = {name: self._sampler.sample(value) for name, value in kwargs.items()}
            kind = _Kind(op, self._sampler.sample(list(args)), keywords, differentiable)
            self._kinds[op, differentiable, arguments] = kind
        return kind

    def _watch_derivative(self, kind: _Kind, result: Any, new_nodes: range) -> None:
        """Hook the graph nodes that a call has made, to count its backward passes and to know the CPU's formula."""
        last_pass = _NO_PASS

        def enter(_: object) -> None:
            nonlocal last_pass
            self._formula.running_in = this_pass = private.backward_pass_id()
            kind.backward_calls += this_pass != last_pass
            last_pass = this_pass

        def leave(*_: object) -> None:
            self._formula.running_in = _NO_PASS

        with private.DisableTorchFunction(), private.DisablePythonDispatcher():
            pending = [tensor.grad_fn for tensor in leaves(result, torch.Tensor)]
        seen = set()
        while pending:
            node = pending.pop()
            number = None if node is None else private.node_number(node)
            if number is not None and number in new_nodes and number not in seen:
                seen.add(number)
                node.register_prehook(enter)
                node.register_hook(leave)
                pending.extend(parent for parent, _ in node.next_functions)


def _call_on(device: Any, kind: _Kind, counted: Callable[[int], AbstractContextManager[None]]) -> None:
    schema = private.schema_of(kind.op)
    inputs = []

    def rebuild(value: Any) -> Any:
        if isinstance(value, list):
            return [rebuild(item) for item in value]
        if not isinstance(value, TensorSample):
            return device if isinstance(value, torch.device) else value
        tensor = value.on(device)
        if not (kind.differentiable and value.requires_grad):
            return tensor
        inputs.append(tensor.requires_grad_())
        return tensor.clone() if schema.is_mutable else tensor  # a leaf may not be written to

    with torch.set_grad_enabled(kind.differentiable), torch.autograd.set_multithreading_enabled(False):
        with private.DisablePythonDispatcher():
            kwargs = {name: rebuild(value) for name, value in kind.kwargs.items()}
            args, kwargs = TensorSlots(schema).wrap_arguments(tuple(rebuild(kind.args)), kwargs)
            if any(argument.name == "device" and argument.kwarg_only for argument in schema.arguments):
                kwargs["device"] = device
        with counted(kind.calls):
            result = private.overload(kind.op)(*args, **kwargs)
        outputs = [tensor for tensor in leaves(result, torch.Tensor) if tensor.requires_grad]
        if kind.backward_calls and outputs:
            with private.DisablePythonDispatcher():
                gradients = [
                    torch.ones(tensor.shape, dtype=tensor.dtype, device="cpu").to(device) for tensor in outputs
                ]
            with counted(kind.backward_calls):
                torch.autograd.grad(outputs, inputs, gradients, allow_unused=True)
