"""The key is a thread's own, so a thread is traced only if it turns the key on as it starts."""

from __future__ import annotations

import threading
from collections.abc import Callable

from opshell.engines.pytorch import private
from opshell.engines.pytorch.tracing.hooks import HOOK_KEY
from opshell.engines.pytorch.tracing.net import net, thread_state

_INTERFACE_PACKAGES = ("opshell", "prompt_toolkit", "rich", "textual", "tqdm")
_NOT_THE_USERS = ("Dummy-", "asyncio_")  # started by C++, and by the event loop of the prompt
_MAX_NAMES = 3


def start_traced(start: Callable[[threading.Thread], None], thread: threading.Thread) -> None:
    """In the place of `Thread.start`: a traced thread's children are traced."""
    if private.is_key_included(HOOK_KEY) and not thread_state.asides and not _draws_the_terminal(thread):
        run = thread.run

        def run_traced() -> None:
            del vars(thread)["run"]
            with net.key_turned_on():
                run()

        if thread.ident is None:
            vars(thread)["run"] = run_traced
    start(thread)


def older_threads() -> list[str]:
    """The names of the first few other threads that might call ops."""
    ours = (threading.current_thread(), threading.main_thread())
    names = [
        thread.name
        for thread in threading.enumerate()
        if thread not in ours and not _draws_the_terminal(thread) and not thread.name.startswith(_NOT_THE_USERS)
    ]
    return names if len(names) <= _MAX_NAMES else [*names[:_MAX_NAMES], "…"]


def _draws_the_terminal(thread: threading.Thread) -> bool:
    module = str(getattr(getattr(thread, "_target", None) or type(thread), "__module__", ""))
    return module.partition(".")[0] in _INTERFACE_PACKAGES
