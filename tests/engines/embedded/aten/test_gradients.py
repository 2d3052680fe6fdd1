"""Gradients against finite differences: second derivatives, and places where PyTorch's samples do not go."""

import numpy as np
import pytest

from opshell.core.catalogue import bundled
from opshell.engines.embedded.engine import EmbeddedEngine

STEP = 1e-6
POINT = np.array([[0.3, 0.9, 0.55], [0.7, 0.15, 0.45]])

EXPRESSIONS = """
    x * x.sum(0) / (1 + x) - 2 / x
    x ** x + 2 ** x + x ** 3 % 0.21
    x.exp().log1p().sqrt().tanh().sigmoid().erf()
    x.sin().asin().atan2(x.cos()) + x.rsqrt()
    (x - 0.5).relu() * x.abs().clamp(0.2, 0.8)
    x.maximum(x.flip(0)).lerp(x, x) * x.addcdiv(x, x + 1)
    x.mean(1, True) * x.var(0) + x.std() + x.norm() + x.logsumexp([0])
    x.prod(1)[:, None] * x.cumsum(1) * x.cumprod(0)
    (x - 0.55).prod(1) + (x - 0.9).cumprod(1).sum(1)
    x.amax(0) * x.min(0).values * x.sort().values * x.topk(1).values
    aten.cat([x, x * x]).t().reshape(-1)[1::2].repeat(2).roll(1)
    aten.stack([x, x.exp()])[[1, 1, 0], :, [0, 0, 2]] * x[x > 0.5].sum()
    x.gather(1, tensor([[0, 0], [2, 1]])).index_add(0, tensor([1, 1]), x[:, 1:] ** 2)
    x.scatter_add(0, tensor([[1, 1]]), x * x).masked_fill(x > 0.8, 1).triu()
    x.unfold(1, 2, 1).prod(2).diagonal().diag_embed()
    x.slice_scatter(x[:, :1].exp(), 1, 1, 2).select_scatter(x[0] * x[1], 0, 0)
    (x * 1).as_strided_scatter(x[:, :2].exp(), [2, 2], [1, 2], 1)
    (x * 1).mul_(x).add_(x, alpha=2).index_put_([tensor([0])], x[1].sin()).sigmoid_()
    (x * 1).square_().clip_(0.1, 0.6).masked_fill_(x < 0.2, 3).divide_(x).abs_()
"""


@pytest.fixture(scope="module")
def names():
    return EmbeddedEngine(bundled()).names()


def slopes(function):
    """A function's finite differences at POINT."""
    steps = STEP * np.eye(POINT.size).reshape(-1, *POINT.shape)
    return np.reshape([function(POINT + step) - function(POINT - step) for step in steps], POINT.shape) / (2 * STEP)


@pytest.mark.parametrize("expression", [line.strip() for line in EXPRESSIONS.strip().splitlines()])
def test_first_and_second_derivatives(names, expression):
    def weighted(values):
        return (values * (1 + names["arange"](values.numel()).view(values.shape))).sum()

    def losses(point):
        """A leaf, a loss, and a second loss that is made of the first one's gradient."""
        x = names["tensor"](point, requires_grad=True)
        loss = weighted(eval(expression, names | {"x": x}) ** 2)
        loss.backward(create_graph=True)
        return x, loss, weighted(x.grad)

    x, _, second = losses(POINT)
    np.testing.assert_allclose(x.grad.tolist(), slopes(lambda point: losses(point)[1].item()), 1e-5, 1e-5)
    x.grad = None
    second.backward()
    np.testing.assert_allclose(x.grad.tolist(), slopes(lambda point: losses(point)[2].item()), 1e-5, 1e-4)
