"""Valid calls are found for ATen's ops, and good enough to catch a kernel that is slightly off."""

import pytest
from support.checking import findings
from support.shell import start

OPS = [
    "bmm",
    "_log_softmax",
    "max.dim",
    "topk",
    "convolution",
    "convolution_backward",
    "native_layer_norm",
    "native_layer_norm_backward",
    "native_batch_norm",
    "max_pool2d_with_indices",
    "max_pool2d_with_indices_backward",
    "nll_loss_forward",
    "nll_loss_backward",
    "_softmax_backward_data",
    "threshold_backward",
    "embedding",
    "embedding_dense_backward",
    "index.Tensor",
    "index_put",
    "gather",
    "where.self",
    "masked_fill_.Scalar",
    "clamp.out",
    "mm.out",
    "full",
    "arange.start_step",
]


@pytest.mark.parametrize("op", OPS)
def test_a_right_kernel_passes_and_a_wrong_one_fails(op):
    session = start("backend toy")
    handle = session.workspace.engine.handle(f"aten::{op}")

    def right(*args, **kwargs):
        return session.cpu_fallback(handle, *args, **kwargs)

    def slightly_off(*args, **kwargs):
        result = right(*args, **kwargs)
        first = result[0] if isinstance(result, tuple) else result
        first.copy_(first.cpu() * 1.01 if first.is_floating_point() else first.cpu() + 1)
        return result

    session.impl(op, "toy", right, tensors=True)
    assert findings(session, "--quick") == ([], True)
    session.impl(op, "toy", slightly_off, tensors=True)
    assert [problem["code"] for problem in findings(session, "--quick")[0]] == ["wrong-result"]


@pytest.mark.parametrize("op", ["add.Tensor", "softmax.int", "transpose.int", "reshape", "empty_like", "randn"])
def test_built_in_kernels_pass(op):
    assert findings(start(), f"--quick {op}") == ([], True)
