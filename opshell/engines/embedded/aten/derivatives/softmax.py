"""Derivatives of softmax and log_softmax, and of their backward ops."""

from opshell.engines.embedded.aten.formulas import Calling, derivative

derivative("_softmax", "_safe_softmax", self=Calling("_softmax_backward_data", "grad result dim self_dtype"))
derivative("_log_softmax", self=Calling("_log_softmax_backward_data", "grad result dim self_dtype"))
derivative(
    "_softmax_backward_data",
    grad_output=lambda aten, grad, output, dim: aten._softmax_backward_data(grad, output, dim, output.dtype),
    output=lambda grad, grad_output, output, dim: (
        grad * (grad_output - (grad_output * output).sum(dim, True)) - grad_output * (grad * output).sum(dim, True)
    ),
)
derivative(
    "_log_softmax_backward_data",
    grad_output=lambda grad, output, dim: grad - (grad * output.exp()).sum(dim, True),
    output=lambda grad, grad_output, output, dim: -grad * output.exp() * grad_output.sum(dim, True),
)
