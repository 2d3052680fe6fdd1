"""The source of functions, lambdas and classes, whether it stands in a file, a script or at the prompt."""

from __future__ import annotations
import __future__

import ast
import dis
import inspect
import linecache
import re
import sys
import tokenize
import warnings
from collections.abc import Collection, Iterable, Iterator, Sequence
from types import CodeType
from typing import NamedTuple

_LONGEST_LAMBDA = 200  # lines
_NEUTRAL = frozenset(("EXTENDED_ARG", "NOP", "PUSH_NULL", "RESUME", "COPY_FREE_VARS"))


class CannotCarry(Exception):
    """Something that cannot be written into a module. The text says what it is, as in "an open file"."""


class Definition(NamedTuple):
    text: str  # not indented
    node: ast.FunctionDef | ast.ClassDef


def function_source(code: CodeType) -> Definition:
    """A `def` without its decorators. A lambda is made into one."""
    lines = linecache.getlines(code.co_filename)[code.co_firstlineno - 1 :]
    if not lines:
        raise CannotCarry("a function whose source is not known")
    if code.co_flags & (inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR):
        raise CannotCarry("an async function")
    for text in _lambdas(lines) if code.co_name == "<lambda>" else _defs(lines):
        if compiles_to(text, code, code.co_freevars):
            return _as_def(text) if code.co_name == "<lambda>" else _definition(text)
    if code.co_filename == "<string>":  # Python 3.13 keeps the text of `-c` under the name that `eval` uses too
        raise CannotCarry("a function whose source is not known")
    raise CannotCarry(f"a function whose source in {code.co_filename} has changed since it was defined")


def class_source(name: str, methods: Sequence[CodeType], files: Iterable[str]) -> Definition:
    """The class around these methods; for one with none, the only class of that name in the files."""
    header = re.compile(rf"\s*class\s+{re.escape(name)}\b")
    found = []
    for file in [methods[0].co_filename] if methods else files:
        lines = linecache.getlines(file)
        starts = [number for number, line in enumerate(lines) if header.match(line)]
        if methods:
            starts = [number for number in starts if number < methods[0].co_firstlineno][-1:]
        for start in starts:
            while start and lines[start - 1].lstrip().startswith("@"):
                start -= 1
            found.append(_block(lines[start:]))
    if len(set(found)) != 1 or not found[0]:
        raise CannotCarry("a class whose source is not known")
    return _definition(found[0])


def code_objects(code: CodeType) -> Iterator[CodeType]:
    """The code, and that of every function, class and comprehension in it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from code_objects(constant)


def names_in(code: CodeType, *operations: str) -> list[str]:
    """What these bytecode operations name, in order of first use."""
    return list(dict.fromkeys(step.argval for step in dis.get_instructions(code) if step.opname in operations))


def compile_quietly(text: str, flags: int = 0) -> CodeType:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the user has seen them once
        code: CodeType = compile(text, "<export>", "exec", flags, dont_inherit=True)
    return code


def _parse(text: str) -> ast.stmt:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return ast.parse(text).body[0]


def _definition(text: str) -> Definition:
    node = _parse(text)
    assert isinstance(node, ast.FunctionDef | ast.ClassDef)
    return Definition(text, node)


def _as_def(text: str) -> Definition:
    statement = _parse(text)
    assert isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Lambda)
    return _definition(f"def _({ast.unparse(statement.value.args)}):\n    return {ast.unparse(statement.value.body)}")


def _defs(lines: Sequence[str]) -> Iterator[str]:
    text = _block(lines)
    node = _parse(text) if text else None
    if isinstance(node, ast.FunctionDef):
        yield "\n".join(text.split("\n")[node.lineno - 1 :])


def _block(lines: Sequence[str]) -> str:
    """The statement that these lines start with, moved to the margin; no text if there is none."""
    try:
        block = inspect.getblock(list(lines))
        text = "".join(_shifted(block, "", remove=len(block[0]) - len(block[0].lstrip()))).rstrip()
        _parse(text)
    except (SyntaxError, tokenize.TokenError, IndexError):
        return ""
    return text


def _shifted(lines: Sequence[str], margin: str, remove: int = 0) -> Iterator[str]:
    """The lines with another indentation, but for those inside a string, whose text would change."""
    in_string: set[int] = set()
    for token in tokenize.generate_tokens(iter(lines).__next__):
        in_string.update(range(token.start[0] + 1, token.end[0] + 1))
    for number, line in enumerate(lines, 1):
        yield line if number in in_string else margin + line[:remove].lstrip(" \t") + line[remove:]


def _lambdas(lines: Sequence[str]) -> Iterator[str]:
    """Every text that could be a lambda which starts on the first line, in brackets, the shortest first.

    The line may be a command, which is no Python. So it is read from each `lambda` on.
    """
    for keyword in re.finditer(r"\blambda\b", lines[0]):
        rest = ["(" + lines[0][keyword.start() :], *lines[1:_LONGEST_LAMBDA]]
        depth = 0
        try:
            for token in tokenize.generate_tokens(iter(rest).__next__):
                if token.type == tokenize.OP:
                    depth += (token.string in "([{") - (token.string in ")]}")
                if depth == 0:
                    break
                if depth == 1 and token.type not in (tokenize.COMMENT, tokenize.NL):
                    row, column = token.end
                    yield "".join(rest[: row - 1]) + rest[row - 1][:column] + ")"
        except (SyntaxError, tokenize.TokenError):
            continue


def compiles_to(text: str, code: CodeType, cells: Collection[str]) -> bool:
    """Whether the text holds this code's source. A file may have been edited, and a line may hold several lambdas."""
    # `nonlocal` needs an enclosing function; a lambda in a statement of its own would be optimised away.
    statement = f"return {text}" if text.startswith("(") else text
    if code.co_name.isidentifier() and code.co_name not in cells:
        statement = f"global {code.co_name}\n{statement}"  # it may call itself
    try:
        body = "".join(_shifted([line + "\n" for line in statement.split("\n")], "\t" if "\n\t" in text else " "))
        flags = code.co_flags & __future__.annotations.compiler_flag
        module = compile_quietly(f"def outer({', '.join(cells)}):\n{body}", flags)
    except (SyntaxError, tokenize.TokenError):
        return False
    if text.startswith("(") and not isinstance(getattr(_parse(text), "value", None), ast.Lambda):
        return False
    candidates = (found for found in code_objects(module) if found.co_name == code.co_name)
    return any(_behaviour(candidate) == _behaviour(code) for candidate in candidates)


def _behaviour(code: CodeType) -> list[object]:
    """What the code does, without the details that depend on what was compiled together with it."""
    steps: list[object] = [code.co_varnames]
    for step in dis.get_instructions(code):
        if step.opname == "MAKE_FUNCTION" and sys.version_info < (3, 11):
            steps.pop()  # the function's qualified name, which tells what it was compiled in
        if isinstance(step.argval, CodeType):
            is_function = step.argval.co_flags & inspect.CO_NEWLOCALS
            steps.append(_behaviour(step.argval) if is_function else step.argval.co_name)
        elif step.opname not in _NEUTRAL:
            argument = None if step.opcode in dis.hasjrel else step.argval
            constant = argument if isinstance(argument, frozenset) else repr(argument)
            steps.append((step.opname.replace("METHOD", "ATTR"), constant))
    return steps
