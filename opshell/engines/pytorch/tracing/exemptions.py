"""The few things that fail with the Python hook in their way, and so run untraced."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from typing import Any

from opshell.engines.pytorch import private
from opshell.engines.pytorch.private import torch
from opshell.engines.pytorch.tracing import notes
from opshell.engines.pytorch.tracing.below_transforms import hook_only_below_transforms
from opshell.engines.pytorch.tracing.hooks import HOOK_KEY
from opshell.engines.pytorch.tracing.layers import note, thread_state
from opshell.engines.pytorch.tracing.patches import wrapped_by


def python_hook_exemptions() -> Iterator[AbstractContextManager[None]]:
    # A transform's graph saves numbers in wrappers without memory, which PyTorch fails to pass to Python.
    yield _exempt(private.RUN_BACKWARD, notes.TRANSFORM, _come_from_a_transform, hook_only_below_transforms)
    # A tensor that has been through Python is a plain Tensor there for good.
    yield _exempt((torch.Tensor, "__new__"), notes.SUBCLASS_CONSTRUCTOR, lambda kind: kind is not torch.Tensor)
    # It would record the hook's look at a shape.
    for place in private.JIT_TRACERS:
        yield _exempt(place, notes.JIT_TRACE, lambda _: True)


def _exempt(
    place: tuple[Any, str],
    line: str,
    when: Callable[[Any], bool],
    without_hook: Callable[[], AbstractContextManager[None]] = private.DisablePythonDispatcher,
) -> AbstractContextManager[None]:
    def run(original: Callable[..., Any], first: Any, /, *args: Any, **kwargs: Any) -> Any:
        if thread_state.asides or not private.is_key_included(HOOK_KEY) or not when(first):
            return original(first, *args, **kwargs)
        note(line)
        with without_hook():
            return original(first, *args, **kwargs)

    return wrapped_by(*place, run)


def _come_from_a_transform(outputs: Any) -> bool:
    return any(isinstance(output, torch.Tensor) and private.is_grad_wrapper(output) for output in outputs)


private.hide_from_compiler(_come_from_a_transform, note)
