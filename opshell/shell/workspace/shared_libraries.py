"""The user's compiled libraries. A process cannot unload one, so a rebuilt one takes a new process."""

from __future__ import annotations

import contextlib
import ctypes
import mmap
import os
import re
import signal
import sys
import warnings
from collections.abc import Callable, Iterator
from importlib.machinery import ExtensionFileLoader, ModuleSpec

from opshell.core.errors import CommandError
from opshell.shell.workspace.patching import calling_first
from opshell.shell.workspace.user_imports import is_reserved, is_users_file

SUFFIXES = (".so", ".dylib", ".dll", ".pyd")
RESTART_HINT = "`restart` replays this session in a new process, which loads the new build"

_Forget = Callable[[], object]
_TRIAL_SECONDS = 30
_CLASH = re.compile(
    r"Only a single TORCH_LIBRARY can be used to register the namespace (\w+)|operator \(([\w:.]+).*times"
)


class SharedLibraries:
    def __init__(self) -> None:
        self._builds: dict[str, object] = {}  # by real path, the build that is loaded
        self._announced: dict[str, object] = {}

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        """`torch.ops.load_library` goes through ctypes, and `import` through the other."""
        with (
            calling_first(ctypes.CDLL, "__init__", self._opening),
            calling_first(ExtensionFileLoader, "create_module", self._importing),
        ):
            yield

    def is_loaded(self, path: str) -> bool:
        return os.path.realpath(path) in self._builds

    def rebuilt(self) -> list[str]:
        return [path for path, build in self._builds.items() if _build_of(path) not in (build, None)]

    def newly_rebuilt(self) -> list[str]:
        """Those that were rebuilt since this was last asked."""
        found = [path for path in self.rebuilt() if self._announced.get(path) != _build_of(path)]
        self._announced.update((path, _build_of(path)) for path in found)
        return found

    def _opening(self, _: object, name: object = None, *args: object, **kwargs: object) -> _Forget | None:
        if isinstance(name, str | os.PathLike) and os.path.dirname(name):  # a bare name is one of the system's
            return self._loading(os.path.realpath(name))
        return None

    def _importing(self, _: object, spec: ModuleSpec) -> _Forget | None:
        return self._loading(os.path.realpath(spec.origin)) if spec.origin and not is_reserved(spec.name) else None

    def _loading(self, path: str) -> _Forget | None:
        """Note the build. Gives the way to forget it, since one that fails to load is not in the process."""
        is_users = is_users_file(path)
        # `pip install .` puts a new build in the place of an installed one.
        if path in self._builds or not os.path.isfile(path) or not (is_users or _links_to_pytorch(path)):
            return None
        if is_users and "torch" in sys.modules and (clash := _CLASH.search(_trial_load(path))):
            raise CommandError(
                f"{os.path.basename(path)} defines {clash[1] or clash[2]}, which this process has already, "
                "and loading it would abort the process",
                hint="`restart` loads the new build if it replaces the old file, or if the session's code builds it",
            )
        self._builds[path] = _build_of(path)
        return lambda: self._builds.pop(path)


def rebuilt_message(path: str) -> str:
    return f"{os.path.basename(path)} was rebuilt, but a process cannot load it twice: its old kernels still run"


def _links_to_pytorch(path: str) -> bool:
    if "torch" not in sys.modules:
        return False
    try:
        with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
            return content.find(b"torch_cpu.") >= 0
    except (OSError, ValueError):
        return False


def _build_of(path: str) -> object:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_mtime_ns, status.st_size, status.st_ino


def _trial_load(path: str) -> str:
    """What a copy of this process prints as it loads the library. PyTorch aborts if an op is defined twice."""
    if sys.platform == "win32":
        return ""
    import _ctypes
    import faulthandler
    import resource

    reader, writer = os.pipe()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # about threads; the alarm ends a copy that is stuck
        child = os.fork()
    if not child:
        try:
            for stream in (1, 2):
                os.dup2(writer, stream)
            faulthandler.disable()
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(_TRIAL_SECONDS)
            _ctypes.dlopen(path, os.RTLD_LOCAL)
        finally:
            os._exit(0)
    os.close(writer)
    with open(reader, encoding="utf-8", errors="replace") as printed:
        text = printed.read()
    return text if os.waitpid(child, 0)[1] else ""
