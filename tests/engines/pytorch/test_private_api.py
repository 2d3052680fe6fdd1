"""All of PyTorch's private API stays in one package."""

import ast
from pathlib import Path

import opshell.engines.pytorch

FOLDER = Path(opshell.engines.pytorch.__file__).parent
PYTHONS = {"_replace", "_asdict", "_getframe", "_target"}


def private_names(source):
    """The private attributes, modules and attribute names in strings that the code uses and does not define."""
    used, defined = set(), set(PYTHONS)
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.FunctionDef):
            defined.add(node.name)
        elif isinstance(node, ast.Attribute):
            is_own = isinstance(node.value, ast.Name) and node.value.id == "self"
            (defined if is_own else used).add(node.attr)
        elif isinstance(node, ast.Import | ast.ImportFrom):
            paths = [getattr(node, "module", None) or "", *(alias.name for alias in node.names)]
            used.update(part for path in paths for part in path.split("."))
        elif isinstance(node, ast.Call) and ast.unparse(node.func) in ("getattr", "hasattr", "setattr"):
            used.update(ast.unparse(name).strip("'") for name in node.args[1:2])
    return {name for name in used - defined if name.startswith("_") and not name.endswith("__")}


def test_the_search_finds_each_way_of_using_one():
    source = "import torch._ops\nfrom torch import _C\nop._schema\ngetattr(op, '_handle')\nself._own.__name__"
    assert private_names(source) == {"_ops", "_C", "_schema", "_handle"}


def test_no_other_module_of_the_engine_uses_one():
    found = {path: private_names(path.read_text(encoding="utf-8")) for path in FOLDER.rglob("*.py")}
    assert {path.parent.name for path, names in found.items() if names} == {"private"}, found
