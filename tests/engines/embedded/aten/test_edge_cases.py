"""Values and arguments that PyTorch's samples leave out, and where numpy's own answer is not PyTorch's."""

import numpy as np
import pytest
from support.twinned import embedded_names, torch_names

SETUP = """
nan, inf = float("nan"), float("inf")
HALVES = tensor([6e4, 6e4]).half()
IMAGE_WITH_NAN = tensor([[[[nan, 1], [2, 3]]]])

def gradient(function, x, order=1):
    x = x.requires_grad_()
    y = function(x)
    for _ in range(order):
        x.grad = None
        y.backward(ones(y.shape, dtype=y.dtype), create_graph=order > 1)
        y = x.grad
    return y
"""
AGREEING = """
    aten.sum.IntList_out(HALVES, [0], out=tensor(0.0))
    aten.sum.IntList_out(tensor([2**62, 2**62]), [0], out=tensor(0.0))
    aten.sum.IntList_out(tensor([1.5, 1.5]), [0], out=tensor(0))
    aten.cumsum.out(HALVES, 0, out=zeros(2))
    aten.prod.int_out(tensor([1e30, 1e30]), 0, out=tensor(0.0).double())
    aten.linalg_vector_norm(tensor([[1e30], [1e-30]]), 2, [1])
    ones(0).var(correction=-1)
    aten.einsum("i->", [tensor([100, 100], dtype=int8)])
    aten.addmm(*[tensor([[3]], dtype=uint8)] * 3, alpha=-1)
    tensor([1, 2]).index_put([tensor([True, False])], tensor(7.7))
    aten.searchsorted(tensor([[16777217]]), tensor([[16777216.0]]), right=True)
    aten.stack(arange(6).hsplit(2))
    aten.stack(arange(6).view(6, 1).vsplit(3))
    full([1], 1e5, dtype=float16)
    full([2], -255, dtype=uint8)
    aten.linspace(0, 1j, 3)
    aten.logspace(2.5, 3, 1, dtype=int32)
    tensor([3e38 + 3e38j, complex(nan, inf)]).isinf()
    tensor([3e38 + 3e38j, complex(nan, 1)]).isfinite()
    tensor([complex(nan, 1), 0, 3 + 4j]).sgn()
    tensor([1e-10 + 1e-10j, 1e-6 + 1e-6j, -3]).log1p()
    aten.tanh_backward(tensor([1 + 2j]), tensor([0.5 + 0.3j]))
    aten.sigmoid_backward(tensor([1 + 2j]), tensor([0.5 + 0.3j]))
    gradient(aten.tanh, tensor([0.5 + 0.3j]), order=2)
    gradient(lambda x: x.amax(1), tensor([[nan, 1], [2, 2]]))
    gradient(lambda x: x.max(), tensor([nan, 1, nan]))
    gradient(lambda x: x.logit(0.1), tensor([nan, 0.05, 0.5]))
    gradient(lambda low: ones(1).clamp(low), tensor([inf]))
    aten.native_batch_norm(ones(2, 1), None, None, None, None, True, 0.1, 0.0)[0]
    aten.grid_sampler(IMAGE_WITH_NAN, tensor([[[[5.0, 5], [1, 1]]]]), 0, 0, False)
    aten.grid_sampler(IMAGE_WITH_NAN, tensor([[[[5.0, 5], [0.9, 0.9]]]]), 1, 0, False)
    aten.grid_sampler(arange(4.0).view(1, 1, 2, 2), tensor([[[[nan, 0.5]]]]), 0, 1, False)
    gradient(lambda grid: aten.grid_sampler(IMAGE_WITH_NAN, grid, 0, 0, False), tensor([[[[1.0, 1]]]]))
    aten.hardsigmoid_backward(ones(2, 3).t(), ones(2, 3).t()).t().view(-1)
    aten.cat(aten._foreach_add([tensor([1]), tensor([2])], [tensor([3]), tensor([4])], alpha=3))
    aten.cat(aten._foreach_addcdiv([ones(1)] * 2, [ones(1)] * 2, [tensor([4.0])] * 2, [3, 5]))
"""
# docs/differences.md lists these. Each has the embedded engine's result.
DIFFERING = {
    "aten.upsample_linear1d(tensor([[[1, inf]]]), [3], True)[0, 0, 0]": 1,
    "aten.embedding_bag(tensor([[nan], [1]]), tensor([1, 0]), tensor([0]), False, 2)[0].isnan()": [[True]],
    "gradient(lambda x: aten.mse_loss(x, zeros(4)), ones(2, 1))": [[1], [1]],
    "gradient(lambda x: x.var([]), tensor([1.0, 3]))": [-2, 2],
    "gradient(lambda x: ones(1).scatter_reduce(0, tensor([0]), x, 'amax', include_self=False), ones(1))": [1],
    "gradient(lambda x: aten.upsample_nearest1d(x, [3], 1.3), ones(1, 1, 3))": [[[2, 1, 0]]],
    "gradient(lambda x: aten.embedding_bag(x, tensor([0, 0, 1]), tensor([0, 2]), True)[0], ones(2, 1))": [[1], [1]],
}

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.fixture(scope="module")
def run_on_both(torch):
    sides = embedded_names(), torch_names(torch)
    for names in sides:
        exec(SETUP, names)
    return lambda expression: [eval(expression, names) for names in sides]


@pytest.mark.parametrize("expression", [line.strip() for line in AGREEING.strip().splitlines()])
def test_an_edge_case_gives_what_pytorch_gives(run_on_both, expression):
    ours, theirs = run_on_both(expression)
    assert (f"torch.{ours.dtype}", ours.shape) == (str(theirs.dtype), theirs.shape)
    np.testing.assert_allclose(np.array(ours.tolist(), complex), np.array(theirs.tolist(), complex), rtol=1e-5)


@pytest.mark.parametrize("expression", DIFFERING)
def test_a_listed_difference_still_holds(run_on_both, expression):
    ours, theirs = run_on_both(expression)
    assert ours.tolist() == DIFFERING[expression] != theirs.tolist()
