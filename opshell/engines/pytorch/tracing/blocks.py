"""Putting a layer on the stack for the length of a `with` block, with the patches that both hooks need."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager
from multiprocessing.process import BaseProcess

from opshell.engines.pytorch import private
from opshell.engines.pytorch.tracing import notes
from opshell.engines.pytorch.tracing.hooks import HOOK_KEY
from opshell.engines.pytorch.tracing.key_sharing import stepping_aside
from opshell.engines.pytorch.tracing.layers import Layer, current_layers, lent_layers, note, thread_state
from opshell.engines.pytorch.tracing.locations import locator
from opshell.engines.pytorch.tracing.patches import SharedPatches, postponing_ctrl_c, wrapped_by
from opshell.engines.pytorch.tracing.threads import older_threads, start_traced, submit_traced, using_layers


@contextmanager
def stacked(layer: Layer, *set_up: AbstractContextManager[object]) -> Iterator[None]:
    """Send the hops of this thread, and of those that it starts, through the layer."""
    is_foreign_key = private.is_key_included(HOOK_KEY) and not thread_state.has_key and not lent_layers
    if is_foreign_key or thread_state.asides:
        layer.note(notes.PYTHON_DISPATCHER)
        yield
        return
    if names := older_threads():
        layer.note(notes.OLDER_THREADS.format(", ".join(names)))
    layers = (layer, *(current_layers() if private.is_key_included(HOOK_KEY) else ()))
    installed = ExitStack()
    try:
        with postponing_ctrl_c():
            lent_layers.append(layers)
            installed.callback(lent_layers.remove, layers)
            for context in (_patches.applied(), using_layers(layers), layer.key_turned_on(), *set_up):
                installed.enter_context(context)
        yield
    finally:
        with postponing_ctrl_c():
            installed.close()


def _make_patches() -> Iterator[AbstractContextManager[object]]:
    forget = ExitStack()
    forget.callback(locator.forget)
    yield forget
    yield stepping_aside.applied()
    yield wrapped_by(threading.Thread, "start", start_traced)
    yield wrapped_by(ThreadPoolExecutor, "submit", submit_traced)
    yield wrapped_by(BaseProcess, "start", _start_process)
    yield wrapped_by(*private.RUN_BACKWARD, locator.run_backward)


def _start_process(start: Callable[[BaseProcess], None], process: BaseProcess) -> None:
    """A fork is noticed by itself, but not a process that is spawned."""
    note(notes.CHILD_PROCESSES)
    start(process)


_patches = SharedPatches(_make_patches)
