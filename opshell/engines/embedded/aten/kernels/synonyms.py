"""Other names for the same ops."""

from __future__ import annotations

from opshell.engines.embedded.aten.composing import synonym

_SAME_OVERLOADS = {
    ("subtract", "sub"): (".Tensor", ".Scalar"),
    ("multiply", "mul"): (".Tensor", ".Scalar"),
    ("divide", "div"): (".Tensor", ".Scalar", ".Tensor_mode", ".Scalar_mode"),
    ("true_divide", "div"): (".Tensor", ".Scalar"),
    ("not_equal", "ne"): (".Tensor", ".Scalar"),
    ("less", "lt"): (".Tensor", ".Scalar"),
    ("less_equal", "le"): (".Tensor", ".Scalar"),
    ("greater", "gt"): (".Tensor", ".Scalar"),
    ("greater_equal", "ge"): (".Tensor", ".Scalar"),
    ("clip", "clamp"): ("", ".Tensor"),
    ("moveaxis", "movedim"): (".int", ".intlist"),
}
_ONE_OVERLOAD = {
    "negative": "neg",
    "absolute": "abs",
    "fix": "trunc",
    "max.other": "maximum",
    "min.other": "minimum",
    "special_expit": "sigmoid",
    "concat": "cat",
    "concatenate": "cat",
    "row_stack": "vstack",
    "swapaxes": "transpose.int",
    "swapdims": "transpose.int",
    "swapaxes_": "transpose_",
    "swapdims_": "transpose_",
    "unsafe_split.Tensor": "split.Tensor",
    "unsafe_split_with_sizes": "split_with_sizes",
    "split.sizes": "split_with_sizes",
    "argwhere": "nonzero",
    "_unsafe_index.Tensor": "index.Tensor",
    **{f"arc{name}": f"a{name}" for name in ("sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh")},
}

for (_name, _target), _overloads in _SAME_OVERLOADS.items():
    for _overload in _overloads:
        synonym(_name + _overload, _target + _overload)

for _name, _target in _ONE_OVERLOAD.items():
    synonym(_name, _target)
