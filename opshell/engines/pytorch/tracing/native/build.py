"""Compiling the native hook, once for each PyTorch build."""

from __future__ import annotations

import ctypes
import hashlib
import os
import shlex
import shutil
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from ctypes import c_char_p, c_int, c_int64, c_ulong, c_void_p, py_object
from pathlib import Path

from opshell.core.errors import UnsupportedError
from opshell.core.files import cache_folder
from opshell.engines.pytorch import compat
from opshell.engines.pytorch.private import TORCH_FOLDER, torch

_SOURCES = Path(__file__).parent
_BUILD_TIME_LIMIT = 900  # seconds
_FUNCTIONS = {  # each with its result and its arguments
    "start": (c_void_p, c_void_p, py_object, c_ulong, c_void_p),
    "enter": (c_void_p, c_void_p),
    "leave": (None, c_void_p),
    "discount": (None, c_int64),
    "count": (c_int64, c_void_p),
    "passed_filters": (c_int64, c_void_p),
    "stop": (None, c_void_p),
    "running": (None, c_void_p),
    "with_deadline": (c_void_p, c_void_p, c_int),
    "dtype_name": (c_char_p, c_int),
    "device_name": (c_char_p, c_int),
}
_outcome: ctypes.PyDLL | str | None = None  # the library, or why there is none


class NoNativeHookError(UnsupportedError):
    pass


def native_library(notice: Callable[[str], None], retry: bool = False) -> ctypes.PyDLL:
    """A build that has failed, in this process or an earlier one, is tried again only with `retry`."""
    global _outcome
    if _outcome is None or (retry and isinstance(_outcome, str)):
        try:
            _outcome = _find_or_build(notice, retry)
        except NoNativeHookError as error:
            _outcome = error.message
        except OSError as error:
            _outcome = f"the native hook cannot be kept in the cache ({error})"
    if isinstance(_outcome, str):
        raise NoNativeHookError(_outcome)
    return _outcome


def _find_or_build(notice: Callable[[str], None], retry: bool) -> ctypes.PyDLL:
    if os.name != "posix":
        raise NoNativeHookError("the native hook needs Linux or macOS")
    import fcntl

    folder = Path(cache_folder(), "hook", f"{torch.__version__}-{_fingerprint()}")
    library = folder / "hook.so"
    if (loaded := _try_to_load(library)) is not None:
        return loaded
    compiler = _find_compiler()
    log = folder / f"failed-{hashlib.sha256(repr(compiler).encode()).hexdigest()[:8]}.log"
    folder.mkdir(parents=True, exist_ok=True)
    with open(folder / "lock", "w") as lock:
        with suppress(OSError):  # on a file system without locks each rank builds, which is only slower
            fcntl.flock(lock, fcntl.LOCK_EX)  # one rank builds, and the others find its library
        if (loaded := _try_to_load(library)) is not None:
            return loaded
        if retry or not log.exists():
            notice(f"compiling opshell's native hook for PyTorch {torch.__version__}, once; it takes 10 to 20 seconds")
            try:
                return _build(compiler, library)
            except (OSError, AttributeError, subprocess.SubprocessError) as error:
                log.write_text(f"{error}\n{getattr(error, 'output', None) or ''}")
            if not retry:
                notice(f"that failed (see {log}), so traces use the Python hook; OPSHELL_HOOK=native tries again")
    raise NoNativeHookError(f"the native hook could not be built (see {log})")


def _find_compiler() -> list[str]:
    named = shlex.split(os.environ.get("CXX", ""))
    for command in [named] if named else (["c++"], ["g++"], ["clang++"]):
        if path := shutil.which(command[0]):
            return [path, *command[1:]]
    raise NoNativeHookError("the native hook needs a C++ compiler, and none was found")


def _flags() -> list[str]:
    return [
        *("-std=c++20" if compat.VERSION >= (2, 11) else "-std=c++17", "-O2", "-DNDEBUG", "-w", "-fno-access-control"),
        *("-shared", "-fPIC", f"-D_GLIBCXX_USE_CXX11_ABI={int(torch.compiled_with_cxx11_abi())}"),
        *(f"-I{TORCH_FOLDER}include", f"-L{TORCH_FOLDER}lib", f"-Wl,-rpath,{TORCH_FOLDER}lib", "-lc10", "-ltorch_cpu"),
        *(("-undefined", "dynamic_lookup") if sys.platform == "darwin" else ()),  # for Python's functions
    ]


def _fingerprint() -> str:
    """It changes with the hook's source, and with any new build of PyTorch, even one under the same version."""
    sources = [path.read_bytes() for path in sorted(_SOURCES.iterdir()) if path.suffix in (".cpp", ".h")]
    libraries = [path.stat() for path in sorted(Path(TORCH_FOLDER, "lib").glob("libtorch_cpu.*"))]
    facts = (sources, _flags(), torch.version.git_version, [(stat.st_size, stat.st_mtime) for stat in libraries])
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:16]


def _build(compiler: list[str], library: Path) -> ctypes.PyDLL:
    unfinished = library.with_suffix(f".{os.urandom(6).hex()}.tmp")
    try:
        subprocess.run(
            [*compiler, str(_SOURCES / "hook.cpp"), "-o", str(unfinished), *_flags()],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
            timeout=_BUILD_TIME_LIMIT,
            check=True,
        )
        _checksum_file(library, unfinished.read_bytes()).touch()
        unfinished.replace(library)
    finally:
        unfinished.unlink(missing_ok=True)
    return _load(library)


def _try_to_load(library: Path) -> ctypes.PyDLL | None:
    try:
        return _load(library) if _checksum_file(library, library.read_bytes()).exists() else None
    except (OSError, AttributeError):
        return None


def _checksum_file(library: Path, content: bytes) -> Path:
    """An empty file that is named for a whole library. Loading one that was cut short would crash the process."""
    return library.with_suffix(f".{hashlib.sha256(content).hexdigest()[:16]}.ok")


def _load(path: Path) -> ctypes.PyDLL:
    library = ctypes.PyDLL(str(path))
    for name, (result, *arguments) in _FUNCTIONS.items():
        function = getattr(library, f"opshell_{name}")
        function.restype, function.argtypes = result, arguments
    return library
