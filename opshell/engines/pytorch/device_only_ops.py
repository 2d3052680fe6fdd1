"""What the CPU fallback runs for the ops that PyTorch calls on a device but never on the CPU."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from opshell.core.catalogue.facts import FUSED_ATTENTION
from opshell.core.errors import UnsupportedError
from opshell.engines.pytorch.private import torch

aten = torch.ops.aten


def _convolution_backward(grad: Any, input: Any, weight: Any, *options: Any) -> Any:
    bias_sizes = [grad.shape[1]]
    return aten.convolution_backward(grad, input, weight, bias_sizes, *options)


def _biased(gates: Any, bias: Any) -> Any:
    return gates if bias is None else gates + bias


def _lstm_cell(from_input: Any, from_hidden: Any, cell: Any, input_bias: Any = None, hidden_bias: Any = None) -> Any:
    """The third result is what the backward op gets as its workspace."""
    gates = (_biased(from_input, input_bias) + _biased(from_hidden, hidden_bias)).chunk(4, dim=1)
    input_gate, forget_gate = gates[0].sigmoid(), gates[1].sigmoid()
    cell_gate, output_gate = gates[2].tanh(), gates[3].sigmoid()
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
    workspace = torch.cat([reset, update, candidate, hidden, hidden_candidate], dim=1)
    return candidate + update * (hidden - candidate), workspace


def _gru_cell_backward(grad: Any, workspace: Any, has_bias: bool) -> Any:
    reset, update, candidate, hidden, hidden_candidate = workspace.chunk(5, dim=1)
    grad_candidate = aten.tanh_backward(grad * (1 - update), candidate)
    grad_update = aten.sigmoid_backward(grad * (hidden - candidate), update)
    grad_reset = aten.sigmoid_backward(grad_candidate * hidden_candidate, reset)
    to_input = torch.cat([grad_reset, grad_update, grad_candidate], dim=1)
    to_hidden = torch.cat([grad_reset, grad_update, grad_candidate * reset], dim=1)
    biases = (to_input.sum(0), to_hidden.sum(0)) if has_bias else (None, None)
    return to_input, to_hidden, grad * update, *biases


def _wide(tensor: Any) -> Any:
    return tensor.to(torch.promote_types(tensor.dtype, torch.float32))


def _for_each_query_head(tensor: Any, query: Any) -> Any:
    """In grouped-query attention, several heads of the query share one of the key and the value."""
    is_grouped = min(tensor.dim(), query.dim()) > 2 and 1 < tensor.shape[-3] < query.shape[-3]
    return _wide(tensor.repeat_interleave(query.shape[-3] // tensor.shape[-3], -3) if is_grouped else tensor)


def _summed_like(grad: Any, tensor: Any) -> Any:
    """The gradient in the shape, the dtype and the strides of its tensor."""
    if tensor.dim() > 2 and 1 < tensor.shape[-3] < grad.shape[-3]:
        grad = grad.unflatten(-3, (tensor.shape[-3], -1)).sum(-3)
    return torch.empty_like(tensor).copy_(grad.sum_to_size(tensor.shape))


def _scale(query: Any, scale: float | None) -> float:
    return float(query.shape[-1] ** -0.5) if scale is None else scale


def _scores(query: Any, key: Any, bias: Any, is_causal: bool, scale: float | None) -> Any:
    scores = _wide(query) @ _for_each_query_head(key, query).mT * _scale(query, scale)
    is_mask = bias is not None and bias.dtype == torch.bool
    scores = scores.masked_fill(~bias, -torch.inf) if is_mask else _biased(scores, bias)
    if is_causal:
        scores = scores.masked_fill(~torch.ones(scores.shape[-2:], dtype=torch.bool).tril(), -torch.inf)
    return scores


def _weights(scores: Any) -> Any:
    """A query that may attend to nothing gets zeros, where softmax gives NaN."""
    return scores.softmax(-1).masked_fill(scores.isneginf().all(-1, keepdim=True), 0)


def _dropout_factors(weights: Any, probability: float, generator: Any) -> Any:
    """Drawn as `dropout` draws them, so that a seed gives what unfused attention gives."""
    if probability in (0, 1):
        return 1 - probability
    return torch.empty_like(weights).bernoulli_(1 - probability, generator=generator) / (1 - probability)


def _attention(
    query: Any,
    key: Any,
    value: Any,
    attn_bias: Any = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    return_debug_mask: bool = False,
    *,
    scale: float | None = None,
) -> Any:
    """With dropout, the result `philox_seed` is the generator's state, from which the backward op draws again."""
    scores = _scores(query, key, attn_bias, is_causal, scale)
    seed = torch.get_rng_state() if dropout_p else torch.zeros((), dtype=torch.int64)
    weights = _weights(scores) * _dropout_factors(scores, dropout_p, None)
    output = (weights @ _for_each_query_head(value, query)).to(query.dtype)
    if output.shape == query.shape:  # torch.compile counts on the query's strides
        output = torch.empty_like(query).copy_(output)
    lengths = (None, None, query.shape[-2], key.shape[-2])
    return output, scores.logsumexp(-1).float(), *lengths, seed, torch.zeros((), dtype=torch.int64), None


def _attention_backward(
    grad: Any, query: Any, key: Any, value: Any, bias: Any, wanted: list[bool], *saved: Any, scale: float | None = None
) -> Any:
    *_, dropout_p, is_causal, seed, _ = saved
    generator = torch.Generator()
    if dropout_p:
        if seed is None or seed.dtype != torch.uint8:
            raise UnsupportedError(
                "the CPU cannot tell which weights the device's attention kernel dropped",
                hint="give _scaled_dot_product_fused_attention_overrideable_backward a kernel too",
            )
        generator.set_state(seed)
    grad, weights = _wide(grad), _weights(_scores(query, key, bias, is_causal, scale))
    kept = _dropout_factors(weights, dropout_p, generator)
    grad_weights = grad @ _for_each_query_head(value, query).mT * kept
    grad_scores = weights * (grad_weights - (grad_weights * weights).sum(-1, keepdim=True))
    scaled = grad_scores * _scale(query, scale)
    grads = (
        scaled @ _for_each_query_head(key, query),
        scaled.mT @ _wide(query),
        (weights * kept).mT @ grad,
        grad_scores,
    )
    inputs = (query, key, value, bias)
    return tuple(
        _summed_like(each, input) if is_wanted else None
        for each, input, is_wanted in zip(grads, inputs, wanted, strict=True)
    )


DEVICE_ONLY_OPS: dict[str, Callable[..., Any]] = {
    "aten::convolution_overrideable": aten.convolution,
    "aten::convolution_backward_overrideable": _convolution_backward,
    "aten::_thnn_fused_lstm_cell": _lstm_cell,
    "aten::_thnn_fused_lstm_cell_backward_impl": _lstm_cell_backward,
    "aten::_thnn_fused_gru_cell": _gru_cell,
    "aten::_thnn_fused_gru_cell_backward": _gru_cell_backward,
    FUSED_ATTENTION: _attention,
    f"{FUSED_ATTENTION}_backward": _attention_backward,
    "aten::_efficientzerotensor": aten.zeros,  # the CPU's has no memory to copy
}
