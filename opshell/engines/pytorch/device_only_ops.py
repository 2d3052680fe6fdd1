"""What the CPU fallback runs for the ops that PyTorch calls on a device but never on the CPU."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from opshell.engines.pytorch.private import torch

aten = torch.ops.aten


def _convolution_backward(grad: Any, input: Any, weight: Any, *options: Any) -> Any:
    bias_sizes = [grad.shape[1]]
    return aten.convolution_backward(grad, input, weight, bias_sizes, *options)


def _biased(gates: Any, bias: Any) -> Any:
    return gates if bias is None else gates + bias


def _lstm_cell(from_input: Any, from_hidden: Any, cell: Any, input_bias: Any = None, hidden_bias: Any = None) -> Any:
    """The third result is what the backward op gets as its workspace."""
    input_gate, forget_gate, cell_gate, output_gate = (
        _biased(from_input, input_bias) + _biased(from_hidden, hidden_bias)
    ).chunk(4, dim=1)
    input_gate, forget_gate, cell_gate, output_gate = (
        input_gate.sigmoid(),
        forget_gate.sigmoid(),
        cell_gate.tanh(),
        output_gate.sigmoid(),
    )
    new_cell = forget_gate * cell + input_gate * cell_gate
    return output_gate * new_cell.tanh(), new_cell, torch.cat([input_gate, forget_gate, cell_gate, output_gate], dim=1)


def _lstm_cell_backward(grad_hidden: Any, grad_cell: Any, cell: Any, new_cell: Any, gates: Any, has_bias: bool) -> Any:
    input_gate, forget_gate, cell_gate, output_gate = gates.chunk(4, dim=1)
    grad_hidden = torch.zeros_like(cell) if grad_hidden is None else grad_hidden
    squashed = new_cell.tanh()
    total = _biased(aten.tanh_backward(grad_hidden * output_gate, squashed), grad_cell)
    parts = [
        aten.sigmoid_backward(total * cell_gate, input_gate),
        aten.sigmoid_backward(total * cell, forget_gate),
        aten.tanh_backward(total * input_gate, cell_gate),
        aten.sigmoid_backward(grad_hidden * squashed, output_gate),
    ]
    grad_gates = torch.cat(parts, dim=1)
    return grad_gates, total * forget_gate, grad_gates.sum(0) if has_bias else None


def _gru_cell(from_input: Any, from_hidden: Any, hidden: Any, input_bias: Any = None, hidden_bias: Any = None) -> Any:
    input_reset, input_update, input_candidate = _biased(from_input, input_bias).chunk(3, dim=1)
    hidden_reset, hidden_update, hidden_candidate = _biased(from_hidden, hidden_bias).chunk(3, dim=1)
    reset, update = (input_reset + hidden_reset).sigmoid(), (input_update + hidden_update).sigmoid()
    candidate = (input_candidate + reset * hidden_candidate).tanh()
    return candidate + update * (hidden - candidate), torch.cat(
        [reset, update, candidate, hidden, hidden_candidate], dim=1
    )


def _gru_cell_backward(grad: Any, workspace: Any, has_bias: bool) -> Any:
    reset, update, candidate, hidden, hidden_candidate = workspace.chunk(5, dim=1)
    grad_candidate = aten.tanh_backward(grad * (1 - update), candidate)
    grad_update = aten.sigmoid_backward(grad * (hidden - candidate), update)
    grad_reset = aten.sigmoid_backward(grad_candidate * hidden_candidate, reset)
    to_input = torch.cat([grad_reset, grad_update, grad_candidate], dim=1)
    to_hidden = torch.cat([grad_reset, grad_update, grad_candidate * reset], dim=1)
    biases = (to_input.sum(0), to_hidden.sum(0)) if has_bias else (None, None)
    return to_input, to_hidden, grad * update, *biases


DEVICE_ONLY_OPS: dict[str, Callable[..., Any]] = {
    "aten::convolution_overrideable": aten.convolution,
    "aten::convolution_backward_overrideable": _convolution_backward,
    "aten::_thnn_fused_lstm_cell": _lstm_cell,
    "aten::_thnn_fused_lstm_cell_backward_impl": _lstm_cell_backward,
    "aten::_thnn_fused_gru_cell": _gru_cell,
    "aten::_thnn_fused_gru_cell_backward": _gru_cell_backward,
    "aten::_efficientzerotensor": aten.zeros,  # the CPU's has no memory to copy
}
