"""The `_foreach_` ops that optimizers use: each calls a plain op for every member of its lists."""

from __future__ import annotations

from typing import Any

from opshell.core.errors import OpRuntimeError
from opshell.engines.embedded.aten.rules import Aten, composite

_UNARY = "abs neg sqrt rsqrt reciprocal exp log sign sigmoid tanh"
_WITH_OPERAND = ("List", "Scalar", "ScalarList")
_OVERLOADS = {
    **dict.fromkeys(_UNARY.split(), ("",)),
    **dict.fromkeys(("add", "mul", "div"), (*_WITH_OPERAND, "Tensor")),
    **dict.fromkeys(("sub", "pow", "clamp_min", "clamp_max", "lerp"), _WITH_OPERAND),
    **dict.fromkeys(("addcmul", "addcdiv"), ("Scalar", "ScalarList")),
}
_KEYWORDS = {"add": "alpha", "sub": "alpha", "addcmul": "value", "addcdiv": "value"}


def _add(method: str, overload: str) -> None:
    keyword = _KEYWORDS.get(method.rstrip("_"))

    @composite(f"_foreach_{method}.{overload}".rstrip("."))
    def for_each(aten: Aten, tensors: list[Any], *operands: Any) -> Any:
        if not tensors or any(type(operand) is list and len(operand) != len(tensors) for operand in operands):
            raise OpRuntimeError(f"the lists of _foreach_{method} must have the same length, and not 0")
        results = []
        for index, tensor in enumerate(tensors):
            args = [operand[index] if type(operand) is list else operand for operand in operands]
            named = {keyword: args.pop()} if keyword and len(args) > 1 else {}
            results.append(getattr(tensor, method)(*args, **named))
        return None if method.endswith("_") else results


for _name, _overloads in _OVERLOADS.items():
    for _overload in _overloads:
        _add(_name, _overload)
        _add(f"{_name}_", _overload)
_add("zero_", "")
_add("copy_", "")
