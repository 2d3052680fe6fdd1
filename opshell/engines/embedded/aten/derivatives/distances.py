"""Derivatives of distances between rows."""

from opshell.engines.embedded.aten.formulas import Calling, derivative

derivative(
    "_cdist_forward",
    x1=Calling("_cdist_backward", "grad x1 x2 p result"),
    x2=lambda aten, grad, x1, x2, p, result: aten._cdist_backward(grad.mT, x2, x1, p, result.mT),
)
derivative("_pdist_forward", self=Calling("_pdist_backward", "grad self p result"))
