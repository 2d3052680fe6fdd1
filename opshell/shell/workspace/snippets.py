"""Python that the user typed, compiled so that tracebacks and `inspect.getsource` find its true lines."""

from __future__ import annotations

import ast
import linecache
import re
from collections.abc import Callable, Iterable
from functools import partial
from types import CodeType
from typing import Any, NamedTuple

from opshell.core.errors import CommandError, Place


class Snippet(NamedTuple):
    """Some code and where it starts. A block's text is its indented lines, and its place is the first of them."""

    text: str
    place: Place
    is_block: bool = False

    @property
    def title(self) -> str:
        """The code on one line."""
        lines = [line.strip() for line in self.text.strip().split("\n")]
        return f"{lines[0]} …" if self.is_block and len(lines) > 1 else " ".join(lines)


def remember_source(file: str, text: str) -> None:
    # Without a modification time, linecache never drops the entry or reads the file again.
    lines = [line + "\n" for line in text.split("\n")]
    linecache.cache[file] = (len(text), None, lines, file)


def keep_sources(error: BaseException, files: Iterable[str]) -> None:
    """Let the error's report quote these files as they are now."""
    vars(error)["_opshell_sources"] = {file: linecache.getlines(file) for file in files}


def source_line(error: BaseException, file: str, line: int) -> str:
    lines = getattr(error, "_opshell_sources", {}).get(file)
    return (linecache.getline(file, line) if lines is None else "".join(lines[line - 1 : line])).rstrip()


def parse(snippet: Snippet) -> list[ast.stmt]:
    if not snippet.is_block:
        return _parse_at(snippet.text, snippet.place).body
    wrapper = _parse_at("if True:\n" + snippet.text, _line_above(snippet.place)).body[0]
    assert isinstance(wrapper, ast.If)
    return wrapper.body


def prepare_each(snippet: Snippet, namespace: dict[str, Any]) -> list[Callable[[], Any]]:
    """For each statement of the code, a function that runs it in the namespace. An expression's gives its value."""
    file = snippet.place.file
    return [partial(eval, _compile_statement(node, file, namespace), namespace) for node in parse(snippet)]


def prepare(snippet: Snippet, namespace: dict[str, Any]) -> Callable[[], Any]:
    """A function that runs the code, and gives the value of its last line if that is an expression."""
    steps = prepare_each(snippet, namespace)
    if len(steps) == 1:
        return steps[0]

    def run() -> Any:
        value = None
        for step in steps:
            value = step()
        return value

    return run


def function_from_block(name: str, parameters: str, block: Snippet, namespace: dict[str, Any]) -> Callable[..., Any]:
    """A function whose body is the block. Its `def` takes the place of the command's line in the kept source."""
    header = f"def {name}({parameters}):\n"
    place = _line_above(block.place)
    made: dict[str, Any] = {}
    exec(_compile_statement(_parse_at(header + block.text, place).body[0], place.file, namespace), namespace, made)
    lines = linecache.getlines(place.file)
    if place.line <= len(lines):
        lines[place.line - 1] = header
    function: Callable[..., Any] = made[name]
    return function


def _line_above(place: Place) -> Place:
    return Place(place.file, place.line - 1)


def _compile_statement(node: ast.stmt, file: str, namespace: dict[str, Any]) -> CodeType:
    # `from __future__ import annotations` was a statement of its own, and has left only this name behind.
    flags = annotations.compiler_flag if namespace.get("annotations") is annotations else 0
    tree = ast.Expression(node.value) if isinstance(node, ast.Expr) else ast.Module([node], [])
    mode = "eval" if isinstance(tree, ast.Expression) else "exec"
    try:
        code: CodeType = compile(tree, file, mode, flags, dont_inherit=True)
    except RecursionError:
        raise _too_deep(Place(file, node.lineno)) from None
    return code


def _too_deep(place: Place) -> CommandError:
    return CommandError("this is nested too deeply for Python to compile", hint="break it up", place=place)


def _parse_at(text: str, place: Place) -> ast.Module:
    lines_above, indent = max(place.line - 1, 0), max(place.column - 1, 0)
    try:
        # Under its real name, the parser would quote the file's own line of that number.
        tree = ast.parse(text, "<typed>")
    except SyntaxError as error:
        _move_error(error, place.file, lines_above, indent)
        raise
    except (MemoryError, RecursionError):
        raise _too_deep(place) from None
    if indent:
        _indent_first_line(tree, len(place.text[:indent].encode()))
    return ast.increment_lineno(tree, lines_above) if lines_above else tree


def _move_error(error: SyntaxError, file: str, lines_above: int, indent: int) -> None:
    line = error.lineno or 1
    if line == 1:
        error.offset = (error.offset or 1) + indent
        error.end_offset = error.end_offset and error.end_offset + indent
    error.filename, error.lineno = file, line + lines_above
    error.end_lineno = (error.end_lineno or line) + lines_above
    error.text = linecache.getline(file, error.lineno) or error.text
    error.msg = re.sub(r"(?<=\bline )\d+", lambda number: str(int(number[0]) + lines_above), error.msg)


def _indent_first_line(tree: ast.Module, indent: int) -> None:
    for node in ast.walk(tree):
        if isinstance(node, ast.expr | ast.stmt | ast.arg | ast.keyword):
            if node.lineno == 1:
                node.col_offset += indent
            if node.end_lineno == 1 and node.end_col_offset is not None:
                node.end_col_offset += indent
