"""Derivatives of matrix and vector products."""

from __future__ import annotations

from typing import Any

from opshell.engines.embedded.aten.formulas import derivative, holomorphic
from opshell.engines.embedded.tensor.tensor import Tensor


def _scaled(gradient: Tensor, factor: complex) -> Any:
    return gradient if factor == 1 else gradient * factor


def _of_addend(grad: Tensor, beta: complex) -> Any:
    return _scaled(grad, beta)


holomorphic("mm", self=lambda grad, mat2: grad.mm(mat2.t()), mat2=lambda grad, self: self.t().mm(grad))
holomorphic(
    "bmm",
    self=lambda grad, mat2: grad.bmm(mat2.transpose(1, 2)),
    mat2=lambda grad, self: self.transpose(1, 2).bmm(grad),
)
holomorphic("mv", self=lambda grad, vec: grad.outer(vec), vec=lambda grad, self: self.t().mv(grad))
holomorphic("dot", self=lambda grad, tensor: grad * tensor, tensor=lambda grad, self: grad * self)
derivative("vdot", self=lambda grad, other: grad.conj() * other, other=lambda grad, self: grad * self)
holomorphic(
    "addmm",
    self=_of_addend,
    mat1=lambda grad, mat2, alpha: _scaled(grad.mm(mat2.t()), alpha),
    mat2=lambda grad, mat1, alpha: _scaled(mat1.t().mm(grad), alpha),
)
holomorphic(
    "addmv",
    self=_of_addend,
    mat=lambda grad, vec, alpha: _scaled(grad.outer(vec), alpha),
    vec=lambda grad, mat, alpha: _scaled(mat.t().mv(grad), alpha),
)
holomorphic(
    "baddbmm",
    self=_of_addend,
    batch1=lambda grad, batch2, alpha: _scaled(grad.bmm(batch2.transpose(1, 2)), alpha),
    batch2=lambda grad, batch1, alpha: _scaled(batch1.transpose(1, 2).bmm(grad), alpha),
)
holomorphic(
    "addbmm",
    self=_of_addend,
    batch1=lambda grad, batch2, alpha: _scaled(grad.expand([len(batch2), -1, -1]).bmm(batch2.transpose(1, 2)), alpha),
    batch2=lambda grad, batch1, alpha: _scaled(batch1.transpose(1, 2).bmm(grad.expand([len(batch1), -1, -1])), alpha),
)
