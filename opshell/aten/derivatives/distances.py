"""Derivatives of distances between rows."""

from opshell.aten.formulas import derivative

derivative(
    "_cdist_forward",
    x1=lambda aten, grad, x1, x2, p, result: aten._cdist_backward(grad, x1, x2, p, result),
    x2=lambda aten, grad, x1, x2, p, result: aten._cdist_backward(grad.mT, x2, x1, p, result.mT),
)
derivative("_pdist_forward", self=lambda aten, grad, self, p, result: aten._pdist_backward(grad, self, p, result))
