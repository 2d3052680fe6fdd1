"""Recurrent cells, and the layers that run one over a sequence."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from opshell.core.errors import OpRuntimeError
from opshell.engines.embedded.aten.rules import Aten, composite
from opshell.engines.embedded.tensor.tensor import Tensor

State = list[Tensor]
# A cell gives the next state from the input's linear projection, the state, and the hidden state's linear projection.
Cell = Callable[[Tensor, State, Tensor], State]


def _plain(activation: str, from_input: Tensor, state: State, from_state: Tensor) -> State:
    return [getattr(from_state + from_input, activation)()]


def _lstm(from_input: Tensor, state: State, from_state: Tensor) -> State:
    input_gate, forget_gate, candidate, output_gate = (from_state + from_input).chunk(4, -1)
    cell_state = forget_gate.sigmoid() * state[1] + input_gate.sigmoid() * candidate.tanh()
    return [output_gate.sigmoid() * cell_state.tanh(), cell_state]


def _gru(from_input: Tensor, state: State, from_state: Tensor) -> State:
    input_reset, input_update, input_new = from_input.chunk(3, -1)
    hidden_reset, hidden_update, hidden_new = from_state.chunk(3, -1)
    candidate = (input_new + (input_reset + hidden_reset).sigmoid() * hidden_new).tanh()
    return [(state[0] - candidate) * (input_update + hidden_update).sigmoid() + candidate]


def _step(cell: Cell, aten: Aten, input: Tensor, state: State, *weights: Tensor | None) -> State:
    w_input, w_state, b_input, b_state = weights
    if len(state) != 1 + (cell is _lstm):
        raise OpRuntimeError(f"an LSTM's state is two tensors, not {len(state)}")
    return cell(aten.linear(input, w_input, b_input), state, aten.linear(state[0], w_state, b_state))


def _one_step(cell: Cell, aten: Aten, input: Tensor, state: Any, *weights: Tensor | None) -> Any:
    new = _step(cell, aten, input, state if cell is _lstm else [state], *weights)
    return tuple(new) if cell is _lstm else new[0]


def _layers(
    cell: Cell,
    aten: Aten,
    input: Tensor,
    initial: Any,
    parameters: list[Tensor],
    has_biases: bool,
    layers: int,
    dropout: float,
    train: bool,
    bidirectional: bool,
    batch_first: bool,
) -> Any:
    directions, each = 1 + bidirectional, 4 if has_biases else 2
    if len(parameters) != layers * directions * each:
        raise OpRuntimeError(f"these layers take {layers * directions * each} parameters, not {len(parameters)}")
    sequence = input.transpose(0, 1) if batch_first else input
    if not len(sequence):
        raise OpRuntimeError("the sequence is empty")
    finals: list[State] = []
    for layer in range(layers):
        steps, outputs = aten.dropout(sequence, dropout, train and layer > 0).unbind(0), []
        for order in (1, -1)[:directions]:
            place = len(finals)
            weights = [*parameters[place * each : (place + 1) * each], None, None][:4]
            state, hidden_states = [part[place] for part in (initial if cell is _lstm else [initial])], []
            for step in steps[::order]:
                state = _step(cell, aten, step, state, *weights)
                hidden_states.append(state[0])
            finals.append(state)
            outputs.append(aten.stack(hidden_states[::order]))
        sequence = aten.cat(outputs, -1) if bidirectional else outputs[0]
    output = sequence.transpose(0, 1) if batch_first else sequence
    return output, *(aten.stack(parts) for parts in zip(*finals, strict=True))


def _add(name: str, cell: Cell) -> None:
    @composite(f"{name}_cell")
    def recurrent_cell(aten: Aten, *values: Any) -> Any:
        return _one_step(cell, aten, *values)

    @composite(f"{name}.input")
    def recurrent_layers(aten: Aten, *values: Any) -> Any:
        return _layers(cell, aten, *values)


_add("rnn_tanh", partial(_plain, "tanh"))
_add("rnn_relu", partial(_plain, "relu"))
_add("lstm", _lstm)
_add("gru", _gru)
