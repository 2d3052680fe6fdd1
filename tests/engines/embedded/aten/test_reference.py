"""The comparison with PyTorch must notice each kind of fault."""

import numpy as np
import pytest
from support.calls import Call, session, torch
from support.reference import fault_of


def _writes_its_input(x):
    result = np.flip(x.numpy(), 0).copy()
    x.numpy()[...] = 0
    return session()["from_numpy"](result)


def _reads_memory_in_order(x):
    return x.as_strided(x.shape, (3, 1))[[1, 0]]


@pytest.mark.parametrize(
    ("key", "kernel", "fault"),
    [
        ("CPU", lambda x: x[[1, 0]] * 1.001, "result 0 has"),
        ("CPU", lambda x: x[[1, 0]].double(), "is float64[2, 3], not float32[2, 3]"),
        ("CPU", lambda x: x[[1, 0]][None], "is float32[1, 2, 3]"),
        ("CPU", lambda x: x, "is an alias of input 0"),
        ("CPU", lambda x: x[[1, 0]].t().contiguous().t(), "is not contiguous"),
        ("CPU", lambda x: _writes_its_input(x.detach()), "input 0 afterwards"),
        ("CPU", _reads_memory_in_order, "on scattered memory"),
        ("Meta", lambda x: x.new_empty(3, 2), "on meta"),
        ("XLA", lambda x: x.clone(), "on a device"),
        ("Autograd", lambda x: x[[1, 0]].detach() + (x - x.detach()), "in the gradient"),
    ],
)
def test_a_wrong_kernel_is_noticed(key, kernel, fault):
    call = Call.of("flip", (torch.arange(6.0).view(2, 3).requires_grad_(), [0]), {})
    assert fault_of(call) is None
    library = session()["Library"]("aten", "IMPL")
    try:
        library.impl("flip", lambda x, dims: kernel(x), key)
        assert fault in fault_of(call)
    finally:
        library._destroy()
