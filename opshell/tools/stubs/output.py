"""Bringing an output folder up to date with a plan."""

from __future__ import annotations

import os
import shlex
from collections.abc import Iterator
from typing import NamedTuple

from opshell.core.errors import OpshellError
from opshell.core.files import write_atomically
from opshell.tools.stubs import sources
from opshell.tools.stubs.plan import Plan


class Caution(NamedTuple):
    """A warning for the user."""

    text: str
    hint: str = ""


class Output(NamedTuple):
    changed: dict[str, str]  # the text of each file to write
    unchanged: list[str]
    warnings: list[Caution]


def holds_project(folder: str) -> bool:
    return os.path.isfile(os.path.join(folder, "runtime_ops.inc"))


def has_project_header(folder: str) -> bool:
    return _is_generated(os.path.join(folder, "project.h"))


def is_first_release(folder: str) -> bool:
    """Whether the folder holds a project of opshell 0.1, whose runtime.cpp has the whole device."""
    runtime = _content(os.path.join(folder, "runtime.cpp"))
    return b"C10_REGISTER_GUARD_IMPL" in runtime and not os.path.exists(os.path.join(folder, "device.cpp"))


def prepare(plan: Plan, folder: str, *, as_project: bool) -> Output:
    """Works out what to write, and writes nothing."""
    files = sources.stub_files(plan)
    # An earlier run's registrations would call kernels that are no longer declared.
    earlier = sources.file_name(plan.autograd)
    if earlier not in files and _is_generated(os.path.join(folder, earlier)):
        files[earlier] = sources.registration_file(plan, plan.autograd)
    kept: list[str] = []
    warnings = list(_faults_of_first_release(folder)) if holds_project(folder) else []
    if as_project:
        project_files, kept, mismatches = _prepare_project(plan, folder)
        warnings += mismatches
        files |= project_files
    changed = {name: text for name, text in files.items() if _content(os.path.join(folder, name)) != text.encode()}
    return Output(changed, [name for name in (*files, *kept) if name not in changed], warnings)


def write(output: Output, folder: str) -> None:
    try:
        for each in sorted({folder, *(os.path.dirname(os.path.join(folder, name)) for name in output.changed)}):
            os.makedirs(each, exist_ok=True)
    except OSError as error:
        cause = "a file is in the way" if isinstance(error, FileExistsError) else error.strerror
        raise OpshellError(f"cannot make the folder {error.filename}: {cause}") from None
    for name, text in output.changed.items():
        write_atomically(os.path.join(folder, name), text)


def how_to_install(folder: str, plan: Plan) -> str:
    from opshell.tools.stubs.project import device_name

    path = folder if os.path.isabs(folder) or folder.startswith(".") else os.path.join(".", folder)
    command = f"pip install --no-build-isolation {shlex.quote(path)}"
    return f"install it with `{command}`; `import torch` then finds the device {device_name(plan)}"


def _faults_of_first_release(folder: str) -> Iterator[Caution]:
    fallback = os.path.join(folder, "fallback.cpp")
    text = _content(fallback)
    if b"at::native::cpu_fallback(" in text and b"running_mean" not in text:  # else the user has mended it
        yield Caution(
            f"{fallback} gives wrong results: BatchNorm's running statistics are never updated, so a trained model "
            "evaluates badly, and calls that mix the CPU with the device succeed",
            "rename it to fallback.cpp.old, run `opshell stubs` again with --project, and carry over your edits",
        )
    if is_first_release(folder):
        yield Caution(
            "this project is of opshell 0.1: pip cannot install it, its device has no generator, autocast or memory "
            "statistics, and its copy_ does not refuse tensors that overlap",
            "to get those, move runtime.h, runtime.cpp, fallback.h, fallback.cpp, Makefile and loader.py out of the "
            "folder, and run `opshell stubs` again with --project; kernels.cpp can stay",
        )


def _prepare_project(plan: Plan, folder: str) -> Output:
    from opshell.tools.stubs import definitions, project

    is_old = is_first_release(folder)
    starting = project.starting_files(plan, is_first_release=is_old)
    kept = [name for name in starting if os.path.lexists(os.path.join(folder, name))]
    files = {name: text for name, text in starting.items() if name not in kept}
    mismatches = []
    if project.KERNEL_FILE in kept:
        mismatches = definitions.mismatches(plan, _users_sources(folder, skipping=project.UNWRITTEN_FILE))
    lacking = [mismatch for mismatch in mismatches if mismatch.is_lack]
    unwritten = [kernel for mismatch in lacking for kernel in mismatch.declared]
    generated = project.generated_files(plan, unwritten, is_first_release=is_old)
    for path in () if holds_project(folder) else (os.path.join(folder, name) for name in generated):
        if os.path.lexists(path) and not _is_generated(path):
            hint = "move it away, or name another folder"
            raise OpshellError(f"a project would replace {path}, which opshell did not write", hint=hint)
    files |= generated
    warnings = []
    if names := ", ".join(mismatch.name for mismatch in lacking):
        warnings.append(
            f"{project.KERNEL_FILE} lacks {names}; {project.UNWRITTEN_FILE} has first bodies, to be copied from"
        )
    if names := ", ".join(mismatch.name for mismatch in mismatches if not mismatch.is_lack):
        warnings.append(f"the project defines kernels that the yaml does not list, and so will not build: {names}")
    return Output(files, kept, list(map(Caution, warnings)))


def _users_sources(folder: str, skipping: str) -> str:
    """The Makefile builds every .cpp file, so the kernels may have been spread over several."""
    names = sorted(name for name in os.listdir(folder) if name.endswith(".cpp") and name != skipping)
    return "\n".join(_content(os.path.join(folder, name)).decode(errors="replace") for name in names)


def _is_generated(path: str) -> bool:
    return b"opshell stubs" in _content(path)[:100]


def _content(path: str) -> bytes:
    """No bytes for a file that cannot be read: writing it then says why."""
    try:
        with open(path, "rb") as file:
            return file.read()
    except OSError:
        return b""
