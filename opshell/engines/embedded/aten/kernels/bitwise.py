"""Logic on whole elements, and on their bits."""

from __future__ import annotations

from typing import Any

import numpy as np

from opshell.core.errors import OpRuntimeError
from opshell.engines.embedded.aten.composing import synonym, with_number
from opshell.engines.embedded.aten.pointwise import pointwise, ufunc
from opshell.engines.embedded.tensor.dtypes import Array
from opshell.engines.embedded.tensor.promotion import is_integral

ufunc(np.logical_and, "logical_and", result="own")
ufunc(np.logical_or, "logical_or", result="own")
ufunc(np.logical_xor, "logical_xor", result="own")
ufunc(np.logical_not, "logical_not", result="own")


def _on_integers(function: np.ufunc, *names: str) -> None:
    @pointwise(*names, operands=function.nin)
    def on_bits(self: Array, *other: Array) -> Any:
        if not is_integral(self.dtype):
            raise OpRuntimeError(f"aten::{names[0]} takes integers and bools, not floating point numbers")
        return function(self, *other)


_on_integers(np.invert, "bitwise_not")
_on_integers(np.bitwise_and, "bitwise_and.Tensor")
_on_integers(np.bitwise_or, "bitwise_or.Tensor")
_on_integers(np.bitwise_xor, "bitwise_xor.Tensor")
_on_integers(np.left_shift, "bitwise_left_shift.Tensor", "__lshift__.Tensor", "__lshift__.Scalar")
_on_integers(np.right_shift, "bitwise_right_shift.Tensor", "__rshift__.Tensor", "__rshift__.Scalar")
_on_integers(np.gcd, "gcd")
_on_integers(np.lcm, "lcm")

for _logic in ("and", "or", "xor"):
    with_number(f"bitwise_{_logic}.Scalar", f"bitwise_{_logic}.Tensor")
    with_number(f"bitwise_{_logic}.Scalar_Tensor", f"bitwise_{_logic}.Tensor")
    synonym(f"__{_logic}__.Tensor", f"bitwise_{_logic}.Tensor")
    synonym(f"__{_logic}__.Scalar", f"bitwise_{_logic}.Scalar")

for _shift in ("bitwise_left_shift", "bitwise_right_shift"):
    with_number(f"{_shift}.Tensor_Scalar", f"{_shift}.Tensor")
    with_number(f"{_shift}.Scalar_Tensor", f"{_shift}.Tensor")
