"""Bringing an output folder up to date with a plan."""

from __future__ import annotations

import os
from typing import NamedTuple

from opshell.core.errors import OpshellError
from opshell.core.files import write_atomically
from opshell.tools.stubs import sources
from opshell.tools.stubs.plan import Plan


class Output(NamedTuple):
    changed: dict[str, str]  # the text of each file to write
    unchanged: list[str]
    warnings: list[str]


def prepare(plan: Plan, folder: str, *, as_project: bool) -> Output:
    """Works out what to write, and writes nothing."""
    files = sources.stub_files(plan)
    # An earlier run's registrations would call kernels that are no longer declared.
    earlier = sources.file_name(plan.autograd)
    if earlier not in files and b"opshell stubs" in _content(os.path.join(folder, earlier))[:100]:
        files[earlier] = sources.registration_file(plan, plan.autograd)
    kept: list[str] = []
    warnings: list[str] = []
    if as_project:
        project_files, kept, warnings = _prepare_project(plan, folder)
        files |= project_files
    changed = {name: text for name, text in files.items() if _content(os.path.join(folder, name)) != text.encode()}
    return Output(changed, [name for name in (*files, *kept) if name not in changed], warnings)


def write(output: Output, folder: str) -> None:
    try:
        os.makedirs(folder, exist_ok=True)
    except OSError as error:
        cause = "a file is in the way" if isinstance(error, FileExistsError) else error.strerror
        raise OpshellError(f"cannot make the folder {folder}: {cause}") from None
    for name, text in output.changed.items():
        write_atomically(os.path.join(folder, name), text)


def _prepare_project(plan: Plan, folder: str) -> Output:
    from opshell.tools.stubs import definitions, project

    starting = project.starting_files(plan)
    kept = [name for name in starting if os.path.lexists(os.path.join(folder, name))]
    files = {name: text for name, text in starting.items() if name not in kept}
    mismatches = []
    if project.KERNEL_FILE in kept:
        mismatches = definitions.mismatches(plan, _users_sources(folder, skipping=project.UNWRITTEN_FILE))
    lacking = [mismatch for mismatch in mismatches if mismatch.is_lack]
    files |= project.following_files(plan, [kernel for mismatch in lacking for kernel in mismatch.declared])
    warnings = []
    if names := ", ".join(mismatch.name for mismatch in lacking):
        warnings.append(f"{project.KERNEL_FILE} lacks {names}; {project.UNWRITTEN_FILE} stands in, to be copied from")
    if names := ", ".join(mismatch.name for mismatch in mismatches if not mismatch.is_lack):
        warnings.append(f"the project defines kernels that the yaml does not list, and so will not build: {names}")
    return Output(files, kept, warnings)


def _users_sources(folder: str, skipping: str) -> str:
    """The Makefile builds every .cpp file, so the kernels may have been spread over several."""
    names = sorted(name for name in os.listdir(folder) if name.endswith(".cpp") and name != skipping)
    return "\n".join(_content(os.path.join(folder, name)).decode(errors="replace") for name in names)


def _content(path: str) -> bytes:
    """No bytes for a file that cannot be read: writing it then says why."""
    try:
        with open(path, "rb") as file:
            return file.read()
    except OSError:
        return b""
