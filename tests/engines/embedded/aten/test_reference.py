"""The comparison with PyTorch must notice each kind of fault."""

from unittest.mock import patch

import numpy as np
import pytest
from support.calls import Call, session, torch
from support.reference import check_refusals, fault_of
from support.twinned import assert_same_as_torch


@pytest.fixture
def library():
    library = session()["Library"]("aten", "IMPL")
    yield library
    library._destroy()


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
def test_a_wrong_kernel_is_noticed(library, key, kernel, fault):
    call = Call.of("flip", (torch.arange(6.0).view(2, 3).requires_grad_(), [0]), {})
    assert fault_of(call) is None
    library.impl("flip", lambda x, dims: kernel(x), key)
    assert fault in fault_of(call)


@pytest.mark.parametrize(
    ("form", "kernel"), [("neg_", lambda x: x), ("neg.out", lambda x, out: out.resize_(x.shape).copy_(x))]
)
def test_a_wrong_in_place_or_out_form_is_noticed(library, form, kernel):
    library.impl(form, kernel, "CPU")
    assert fault_of(Call.of("neg", (torch.ones(3),), {})).startswith(f"as {form}, result 0 has 1.0")


def test_a_small_bfloat16_value_does_not_pass_for_zero(library):
    library.impl("neg", lambda x: x * 0, "CPU")
    assert "result 0 has" in fault_of(Call.of("neg", (torch.tensor([0.015]).bfloat16(),), {}))


def test_an_unexpected_error_in_pytorchs_gradient_is_reported():
    call = Call.of("neg", (torch.ones(2, requires_grad=True),), {})
    with patch.object(torch.autograd, "grad", side_effect=RuntimeError("a fault of the test")):
        assert fault_of(call) == "in the gradient, RuntimeError: a fault of the test"


def test_refusals_need_a_call_to_check():
    with pytest.raises(AssertionError, match="no call that these ops refuse"):
        check_refusals("sin")


def test_a_misspelled_method_is_not_the_same_refusal_on_both_engines():
    with pytest.raises(AssertionError, match="no_such_method"):
        assert_same_as_torch(torch, "ones(2).no_such_method()")
