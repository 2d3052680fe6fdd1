"""A module in the making: its top-level names, and the statements that bind them."""

from __future__ import annotations

import ast
import builtins
import functools
import keyword
import re
import sys
from collections.abc import Collection, Iterable
from importlib import resources

_WORD = re.compile(r"[^\W\d]\w*")
_FIXED_MODULES = {"torch": "torch", "np": "numpy", "ctypes": "ctypes", "threading": "threading", "warnings": "warnings"}
_FIXED_NAMES = {"Any": "typing", "Callable": "collections.abc", "Sequence": "collections.abc"}
_FIXED_NAMES |= {"OrderedDict": "collections"}
_HELPER_FILES = (
    ("opshell.core", "trees.py"),
    ("opshell.engines.pytorch", "private/device_check.py"),
    ("opshell.tools.export", "runtime.py"),
)


@functools.cache
def _runtime() -> dict[str, str]:
    """The text of each helper, with the comment above it, by its name."""
    helpers = {}
    for package, file in _HELPER_FILES:
        text = resources.files(package).joinpath(file).read_text(encoding="utf-8")
        lines = text.split("\n")
        for node in ast.parse(text).body:
            if isinstance(node, ast.FunctionDef | ast.ClassDef | ast.Assign):
                name = ast.unparse(node.targets[0]) if isinstance(node, ast.Assign) else node.name
                start = node.lineno - 1 - lines[node.lineno - 2].startswith("#")
                helpers[name] = "\n".join(lines[start : node.end_lineno])
    return helpers


class Draft:
    def __init__(self) -> None:
        # The helpers rely on the built-in names, so a variable of the user's that hides one gets another name.
        self._taken = {*vars(builtins), *_FIXED_MODULES, *_FIXED_NAMES, *_runtime()}
        self._numbers: dict[str, int] = {}
        self._modules = dict(_FIXED_MODULES)  # by the name that each is bound to
        self._imports = {"import torch"}
        self._from_imports: dict[str, set[str]] = {}
        self._helpers: set[str] = set()
        self._constants: list[str] = []
        self._code: list[str] = []
        self._code_names: set[str] = set()
        self._mentions: dict[str, set[str]] = {}
        self.has_annotations = False

    def claim(self, wish: str, avoid: Collection[str] = ()) -> str:
        """A new top-level name: `wish` if it is free, and otherwise one like it that is not in `avoid`."""
        name = wish = wish if wish.isidentifier() else "_" + re.sub(r"\W", "_", wish, flags=re.ASCII)
        while name in self._taken or keyword.iskeyword(name) or (name != wish and name in avoid):
            self._numbers[wish] = self._numbers.get(wish, 1) + 1
            name = f"{wish}_{self._numbers[wish]}"
        self._taken.add(name)
        return name

    def import_module(self, module: str, wish: str = "") -> str:
        """Import a module, and give the expression for it."""
        package = module.partition(".")[0]
        wish = wish or ("np" if module == "numpy" else package)
        bound = package if wish == package else module
        if self._modules.get(wish) != bound:
            name = next((name for name, known in self._modules.items() if known == module and wish in self._taken), "")
            name = name or self.claim(wish)
            wish, bound = name, bound if name == wish else module
            self._modules[wish] = bound
        plain = wish == bound == package
        self._imports.add(f"import {module}" if plain else f"import {module} as {wish}")
        return module if plain else wish

    def import_from(self, module: str, attribute: str, name: str) -> None:
        self._from_imports.setdefault(module, set()).add(attribute if attribute == name else f"{attribute} as {name}")

    def helper(self, name: str) -> str:
        """Include one of the runtime's helpers, with all that it uses."""
        if name not in self._helpers:
            self._helpers.add(name)
            self.has_annotations = True
            for node in ast.walk(ast.parse(_runtime()[name])):
                if isinstance(node, ast.Name) and node.id in _runtime():
                    self.helper(node.id)
                elif isinstance(node, ast.Name) and node.id in _FIXED_MODULES:
                    self.import_module(_FIXED_MODULES[node.id], node.id)
                elif isinstance(node, ast.Name) and node.id in _FIXED_NAMES:
                    self.import_from(_FIXED_NAMES[node.id], node.id, node.id)
        return name

    def is_fixed(self, module: str, name: str) -> bool:
        """Whether this is one of the names that the helpers import, which the user's code may then share."""
        return _FIXED_NAMES.get(name) == module

    def uses_helper(self, name: str) -> bool:
        return name in self._helpers

    def add(self, name: str, statement: str) -> None:
        """Add a statement that binds or changes a name. All that it needs at once must have been added before."""
        words = set(_WORD.findall(statement))
        self._mentions.setdefault(name, set()).update(words)
        if statement.startswith(("def ", "class ", "@")) or words & self._code_names:
            self._code_names.add(name)
            self._code.append(statement)
        else:
            self._constants.append(statement)

    def postpone(self, word: str) -> None:
        """From now on, a constant that mentions this word stands after the code so far."""
        self._code_names.add(word)

    def reached_from(self, code: str) -> set[str]:
        """The names that the code mentions, those that their statements mention, and so on."""
        seen, pending = set(), _WORD.findall(code)
        while pending:
            name = pending.pop()
            if name not in seen:
                seen.add(name)
                pending += self._mentions.get(name, ())
        return seen

    def import_lines(self) -> str:
        lines = sorted(self._imports)
        lines += [
            f"from {module} import {', '.join(sorted(names))}" for module, names in sorted(self._from_imports.items())
        ]
        standard = [line for line in lines if line.split()[1].partition(".")[0] in sys.stdlib_module_names]
        future = ["from __future__ import annotations"] if self.has_annotations else []
        groups = (future, standard, [line for line in lines if line not in standard])
        return "\n\n".join("\n".join(group) for group in groups if group)

    def helper_blocks(self) -> list[str]:
        return [text for name, text in _runtime().items() if name in self._helpers]

    def user_blocks(self) -> Iterable[str]:
        return filter(None, ["\n".join(self._constants), *self._code])
