"""The CALLABLE, or the block, of `impl` and `fallback`."""

from __future__ import annotations

import ast
import contextlib

from opshell.core.errors import CommandError
from opshell.core.kernel_source import KernelSource
from opshell.shell.commands.invocation import Invocation
from opshell.shell.workspace import registering, snippets
from opshell.shell.workspace.signatures import python_name
from opshell.shell.workspace.state import Workspace


def bare_word(invocation: Invocation) -> str:
    """The code without a comment after it, to be compared with a word such as `fallthrough`."""
    code = invocation.required_code
    return "" if code.is_block else code.text.partition("#")[0].strip()


def kernel_source(workspace: Workspace, invocation: Invocation, name: str, parameters: str) -> KernelSource:
    """The kernel and its place. A block becomes a function with this name and these parameters."""
    code = invocation.required_code
    if code.is_block:
        function = snippets.function_from_block(python_name(name), parameters, code, workspace.namespace)
        return registering.source_of(workspace, function, invocation.place)._replace(label="block")
    if bare_word(invocation) == "fallthrough":
        return registering.source_of(workspace, None, invocation.place)
    statements = snippets.parse(code)
    if len(statements) != 1 or not isinstance(statements[0], ast.Expr):
        hint = "for statements, end the line with a colon and indent them below it"
        raise CommandError("CALLABLE must be one expression", hint=hint, place=code.place)
    value = workspace.evaluate(code)
    if not callable(value):
        raise CommandError(
            f"a kernel must be callable, and this is of type {type(value).__name__}",
            hint=f"write lambda {parameters}: …",
            place=code.place._replace(width=len(code.text.partition("\n")[0])),
        )
    with contextlib.suppress(TypeError):  # not every callable can be a key
        workspace.typed[value] = code.text
    return registering.source_of(workspace, value, invocation.place)
