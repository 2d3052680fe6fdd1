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
    admit, keep, news, emit = (_biased(from_input, input_bias) + _biased(from_hidden, hidden_bias)).chunk(4, dim=1)
    admit, keep, news, emit = admit.sigmoid(), keep.sigmoid(), news.tanh(), emit.sigmoid()
    new_cell = keep * cell + admit * news
    return emit * new_cell.tanh(), new_cell, torch.cat([admit, keep, news, emit], dim=1)


def _lstm_cell_backward(grad_hidden: Any, grad_cell: Any, cell: Any, new_cell: Any, gates: Any, has_bias: bool) -> Any:
    admit, keep, news, emit = gates.chunk(4, dim=1)
    grad_hidden = torch.zeros_like(cell) if grad_hidden is None else grad_hidden
    squashed = new_cell.tanh()
    total = _biased(aten.tanh_backward(grad_hidden * emit, squashed), grad_cell)
    parts = [
        aten.sigmoid_backward(total * news, admit),
        aten.sigmoid_backward(total * cell, keep),
        aten.tanh_backward(total * admit, news),
        aten.sigmoid_backward(grad_hidden * squashed, emit),
    ]
    grad_gates = torch.cat(parts, dim=1)
    return grad_gates, total * keep, grad_gates.sum(0) if has_bias else None


def _gru_cell(from_input: Any, from_hidden: Any, hidden: Any, input_bias: Any = None, hidden_bias: Any = None) -> Any:
    input_reset, input_keep, input_news = _biased(from_input, input_bias).chunk(3, dim=1)
    hidden_reset, hidden_keep, hidden_news = _biased(from_hidden, hidden_bias).chunk(3, dim=1)
    reset, keep = (input_reset + hidden_reset).sigmoid(), (input_keep + hidden_keep).sigmoid()
    news = (input_news + reset * hidden_news).tanh()
    return news + keep * (hidden - news), torch.cat([reset, keep, news, hidden, hidden_news], dim=1)


def _gru_cell_backward(grad: Any, workspace: Any, has_bias: bool) -> Any:
    reset, keep, news, hidden, hidden_news = workspace.chunk(5, dim=1)
    grad_news = aten.tanh_backward(grad * (1 - keep), news)
    grad_keep = aten.sigmoid_backward(grad * (hidden - news), keep)
    grad_reset = aten.sigmoid_backward(grad_news * hidden_news, reset)
    to_input = torch.cat([grad_reset, grad_keep, grad_news], dim=1)
    to_hidden = torch.cat([grad_reset, grad_keep, grad_news * reset], dim=1)
    biases = (to_input.sum(0), to_hidden.sum(0)) if has_bias else (None, None)
    return to_input, to_hidden, grad * keep, *biases


SUBSTITUTES: dict[str, Callable[..., Any]] = {
    "aten::convolution_overrideable": aten.convolution,
    "aten::convolution_backward_overrideable": _convolution_backward,
    "aten::_thnn_fused_lstm_cell": _lstm_cell,
    "aten::_thnn_fused_lstm_cell_backward_impl": _lstm_cell_backward,
    "aten::_thnn_fused_gru_cell": _gru_cell,
    "aten::_thnn_fused_gru_cell_backward": _gru_cell_backward,
    "aten::_efficientzerotensor": aten.zeros,  # the CPU's has no memory to copy
}
