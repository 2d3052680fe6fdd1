"""The results of ATen ops that only serve the op's own backward pass.

A kernel may lay such a result out as it likes, and may leave a part of it unwritten. So neither `verify` nor `compare`
looks at it.
"""

from __future__ import annotations

import re

from opshell.core.op_names import op_name

# By the op's name, how many of its results mean the same everywhere.
_PUBLIC_RESULTS = (
    (re.compile(r"_scaled_dot_product_\w+(?<!backward)|_(flash|efficient|cudnn)_attention_forward"), 1),
    (re.compile(r"log_sigmoid_forward|_embedding_bag(_forward_only)?|_thnn_fused_gru_cell|_ctc_loss"), 1),
    (re.compile(r"multilabel_margin_loss_forward"), 1),
    (re.compile(r"_thnn_fused_lstm_cell"), 2),
    (re.compile(r"mkldnn_rnn_layer"), 3),
    (re.compile(r"_linalg_(det|solve_ex)"), 1),
)


def is_workspace(op: str, position: int) -> bool:
    namespace, name, _ = op_name(op)
    return namespace == "aten" and any(position >= count and names.fullmatch(name) for names, count in _PUBLIC_RESULTS)
