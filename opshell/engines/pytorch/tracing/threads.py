"""The key is a thread's own, so a thread is traced only if it turns the key on as it starts, or takes up a task."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from opshell.engines.pytorch import private
from opshell.engines.pytorch.tracing.hooks import HOOK_KEY
from opshell.engines.pytorch.tracing.layers import Layers, current_layers, thread_state

_INTERFACE_PACKAGES = ("opshell", "prompt_toolkit", "rich", "textual", "tqdm")
# A pool's threads are traced task by task, and those of a multiprocessing queue, as in a DataLoader, only send data.
_NO_NEWS = (*_INTERFACE_PACKAGES, "concurrent", "multiprocessing.queues")
_STARTED_BY_CPP = "Dummy-"
_MAX_NAMES = 3


@contextmanager
def using_layers(layers: Layers) -> Iterator[None]:
    outer = thread_state.layers, thread_state.location
    try:
        thread_state.layers, thread_state.location = layers, None
        yield
    finally:
        thread_state.layers, thread_state.location = outer


def start_traced(start: Callable[[threading.Thread], None], thread: threading.Thread) -> None:
    """In the place of `Thread.start`: a traced thread's children are traced."""
    if _is_traced() and not _is_from(thread, _INTERFACE_PACKAGES) and thread.ident is None:
        run = _with_these_layers(thread.run)

        def run_traced() -> None:
            del vars(thread)["run"]
            run()

        vars(thread)["run"] = run_traced
    start(thread)


def submit_traced(submit: Callable[..., Any], pool: Any, task: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """In the place of `ThreadPoolExecutor.submit`: a traced thread's tasks are traced, however old the pool is."""
    return submit(pool, _with_these_layers(task) if _is_traced() else task, *args, **kwargs)


def _with_these_layers(work: Callable[..., Any]) -> Callable[..., Any]:
    layers = current_layers()

    def run_traced(*args: Any, **kwargs: Any) -> Any:
        with using_layers(layers), ExitStack() as stack:
            for layer in reversed(layers):
                stack.enter_context(layer.key_turned_on())
            return work(*args, **kwargs)

    return run_traced


def _is_traced() -> bool:
    return bool(private.is_key_included(HOOK_KEY)) and not thread_state.asides


def older_threads() -> list[str]:
    """The names of the first few other threads that might call ops unseen."""
    ours = (threading.current_thread(), threading.main_thread())
    names = [
        thread.name
        for thread in threading.enumerate()
        if thread not in ours and not _is_from(thread, _NO_NEWS) and not thread.name.startswith(_STARTED_BY_CPP)
    ]
    return names if len(names) <= _MAX_NAMES else [*names[:_MAX_NAMES], "…"]


def _is_from(thread: threading.Thread, packages: tuple[str, ...]) -> bool:
    module = str(getattr(getattr(thread, "_target", None) or type(thread), "__module__", ""))
    return any(f"{module}.".startswith(f"{package}.") for package in packages)
