"""Everyday spellings of tensor methods and operators give what they give in PyTorch."""

import numpy as np
import pytest

from opshell.core.catalogue import bundled
from opshell.engines.embedded.engine import EmbeddedEngine

EXPRESSIONS = """
    1 - x; 2 / x; 7 // x; 7 % x; 2 ** x; x % -2; x // 0.7; -x; +x; abs(x); x ** -2; n ** 2; n / 2; n // -2; n * 0.5
    ~n; n & 3; 3 | n; n ^ n.flip(0); n << 2; n >> 1; (x > 0) & (n < 3); (x > 0) + (n < 3); (x > 0) * 2.5; x == n
    x.sum(); x.sum(1); x.sum((0, 1)); x.sum(dim=-1, keepdim=True); (x > 0).sum(); x.mean(dim=[0]); n.int().sum()
    x.var(); x.var(1); x.var(dim=0, unbiased=False); x.std(1, correction=0); x.std(False); x.prod(0); n.cumsum(1)
    x.norm(); x.norm(1); x.norm(dim=1); x.norm(p=float('inf'), dim=0, keepdim=True); x.logsumexp(1); x.dist(x * 2)
    x.lerp(x * 3, 0.2); x.addcdiv(x, x + 9); x.isclose(x.round()); x.sign(); x.square(); n.float().sqrt()
    x.max(); x.max(1).indices; x.min(dim=0)[0]; x.max(n); x.amax(1); x.argmax(); x.argmin(dim=1, keepdim=True)
    x.sort(descending=True).values; x.argsort(0); x.topk(2, largest=False).indices; x.median(); x.any(1); x.all()
    n.unique(); (n % 2).unique(return_counts=True)[1]; (n % 2).unique(return_inverse=True)[1]; n.count_nonzero()
    x.clamp(min=0); x.clamp(-1, 1); x.clip(max=n); n.clamp(0.5); x.round(decimals=1); x.where(x > 0, 0)
    x.reshape(3, 2); x.reshape(-1); x.flatten(); x.T; x.mT; x.mH; x.real; x.unflatten(1, (3, 1)); x.reshape_as(x.T)
    x.repeat(2, 1); x.tile((2,)); x.repeat_interleave(2, dim=0); x.flip(0, 1); x.roll(1, 1); x.chunk(2, 1)[1]
    x.movedim(0, 1); x.narrow(1, 1, 2); x[None].squeeze(0); x[0].diag(); x.tril(-1); x.expand(2, -1, -1); x.trace()
    x[n > 2]; x[[1, 0], [2, 2]]; x[:, [0, 0]]; x[..., None, [1]]; x[n % 2]; x[[True, False]]; x[[]]; n.nonzero()
    x.masked_fill(n > 2, float('-inf')); x.gather(1, n % 3); x.scatter(1, n % 3, 9); x.index_select(1, n[0] % 3)
    x.add_(n, alpha=2); x.mul_(2).sub_(1).div_(4); x.clamp_(0); x.abs_().sqrt_(); x.gt_(0); x.addcmul_(x, x, value=-1)
    x.masked_fill_(n > 2, 0); x.triu_(); x.pow_(2); x.cumsum_(1); x.neg_().relu_(); n.bitwise_and_(5); x.lerp_(-x, 0.1)
"""


@pytest.fixture(scope="module")
def tensor():
    return EmbeddedEngine(bundled()).names()["tensor"]


@pytest.mark.parametrize(
    "line", [line.strip() for line in EXPRESSIONS.strip().splitlines()], ids=lambda line: line[:20]
)
def test_an_expression_gives_what_pytorch_gives(torch, tensor, line):
    for expression in line.split("; "):
        ours, theirs = (
            eval(expression, {"x": make([[0.51, -1.5, 3.0], [2.25, -0.33, 1.0]]), "n": make([[4, 0, 2], [1, 5, 3]])})
            for make in (tensor, torch.tensor)
        )
        assert (f"torch.{ours.dtype}", ours.shape) == (str(theirs.dtype), theirs.shape), expression
        np.testing.assert_allclose(ours.tolist(), theirs.tolist(), rtol=1e-5, err_msg=expression)
