"""Which of the declared kernels a C++ file defines, judged by their names as the compiler is not at hand."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from opshell.core.errors import Place
from opshell.core.records import Problem
from opshell.core.wording import count
from opshell.tools.stubs.plan import Kernel, Plan

_COMMENT_OR_LITERAL = re.compile(r"""//[^\n]*|/\*.*?(?:\*/|\Z)|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])'""", re.DOTALL)
_ENDS_IN_TYPE = re.compile(r"(?:\b(?!return\b|else\b|throw\b)\w+\s|[^&]&|[^-]>)\s*(?:::)?(?:\w+::)*\Z")
_LONGEST_TYPE_END = 120


class Mismatch(NamedTuple):
    """A name with more or fewer definitions than declarations."""

    name: str
    declared: list[Kernel]
    defined: int

    @property
    def is_lack(self) -> bool:
        return self.defined < len(self.declared)


def count_definitions(source: str, class_name: str) -> Counter[str]:
    code = _COMMENT_OR_LITERAL.sub(" ", source)
    return Counter(
        use[1]
        for use in re.finditer(rf"\b{class_name}\s*::\s*(\w+)\s*\(", code)
        if _ENDS_IN_TYPE.search(code, max(use.start() - _LONGEST_TYPE_END, 0), use.start())  # so it is no call
    )


def mismatches(plan: Plan, source: str) -> list[Mismatch]:
    defined = count_definitions(source, plan.class_name)
    declared: dict[str, list[Kernel]] = {}
    for kernel in plan.declarations().values():
        declared.setdefault(kernel.name, []).append(kernel)
    found = (Mismatch(name, declared.get(name, []), defined[name]) for name in sorted({*declared, *defined}))
    return [mismatch for mismatch in found if mismatch.defined != len(mismatch.declared)]


def definition_problems(plan: Plan, source: str, path: str) -> Iterator[Problem]:
    """Errors for the listed kernels that would not link. As in torchgen, a name that is not listed is no error."""
    for name, declared, defined in mismatches(plan, source):
        if declared:
            expected = "; ".join(kernel.signature(f"{plan.class_name}::") for kernel in declared)
            message = (
                f"{plan.class_name}::{name} has {count(defined, 'definition')}, and the yaml asks for {len(declared)}"
            )
            code = "missing-kernel" if defined < len(declared) else "surplus-kernel"
            yield Problem(code, "error", message, f"define {expected}", declared[0].op.name, Place(path))
