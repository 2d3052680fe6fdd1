"""What a comparison with PyTorch's samples cannot show: random ops, refusals, and shapes too large to compute."""

import math

import numpy as np
import pytest

from opshell import Session
from opshell.core.errors import OpshellError
from opshell.engines.embedded.aten.special import erf, erfc


@pytest.fixture(scope="module")
def names():
    session = Session()
    session.run("backend toy\nfallback toy cpu")
    return session.namespace


@pytest.mark.parametrize(("ours", "reference"), [(erf, math.erf), (erfc, math.erfc)])
def test_the_error_function_has_full_precision(ours, reference):
    points = np.concatenate([np.linspace(-7, 26, 5003), [0, 1e-300, -1e-9, 40, np.inf, -np.inf, np.nan]])
    np.testing.assert_allclose(ours(points), list(map(reference, points)), rtol=2e-15)


@pytest.mark.parametrize("device", ["cpu", "toy"])
def test_dropout_drops_its_share_and_scales_the_rest(names, device):
    names["manual_seed"](0)
    x = names["ones"](10_000, device=device, requires_grad=True)
    dropped = names["aten"].dropout(x, 0.75, True)
    dropped.sum().backward()
    assert set(dropped.tolist()) == {0, 4}
    assert dropped.mean().item() == pytest.approx(1, abs=0.06)
    assert x.grad.tolist() == dropped.tolist()
    assert names["aten"].dropout(x, 0.75, False) is x
    assert not names["aten"].dropout(x, 1.0, True).any()


def test_feature_dropout_drops_whole_channels(names):
    names["manual_seed"](0)
    assert set(names["aten"].feature_dropout(names["ones"](4, 8, 5), 0.5, True).sum(2).flatten().tolist()) == {0, 10}


def test_bernoulli_follows_each_probability_and_the_seed(names):
    chances = names["tensor"]([0.0, 0.2, 1.0]).expand(5000, 3)
    draws = []
    for _ in range(2):
        names["manual_seed"](1)
        draws.append(chances.bernoulli())
    assert draws[0].mean(0).tolist() == [0, pytest.approx(0.2, abs=0.02), 1]
    assert draws[0].tolist() == draws[1].tolist()


def test_a_model_far_too_large_for_memory_runs_on_meta(names):
    aten = names["aten"]
    images = names["empty"](4096, 256, 1024, 1024, device="meta")
    filters = names["empty"](512, 256, 3, 3, device="meta", requires_grad=True)
    features = aten.max_pool2d(aten.group_norm(aten.conv2d(images, filters, padding=1), 8), 2).flatten(2).mT
    attended = aten.scaled_dot_product_attention(features, features, features, dropout_p=0.1, is_causal=True)
    attended.sum().backward()
    assert (attended.shape, filters.grad.shape) == ((4096, 512 * 512, 512), filters.shape)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        ("ones(2, 3) @ ones(4, 5)", "3 columns meet 4 rows"),
        ("ones(2, 3) @ ones(3, 5).double()", "one dtype, not float32 and float64"),
        ("ones(10**6, 1) @ ones(1, 10**6)", "not enough memory"),
        ("ones(10**6, 0) @ ones(0, 10**6)", "not enough memory"),
        ("aten.linear(ones(2, 3), ones(5, 4), ones(5))", "3 columns meet 4 rows"),
        ("aten.linear(ones(2, 3), ones(5, 3), ones(4))", "do not broadcast"),
        ("aten.conv2d(ones(1, 3, 8, 8), ones(4, 2, 3, 3))", "the input has 3 channels"),
        ("aten.conv2d(ones(1, 1, 2, 2), ones(1, 1, 3, 3))", "does not fit in 2 elements"),
        ("aten.conv2d(ones(1, 1, 4, 4), ones(1, 1, 3, 3), stride=0)", "stride must be at least 1"),
        ("aten.conv2d(ones(1, 1, 4, 4), ones(1, 1, 3, 3), groups=0)", "0 groups"),
        ("aten.conv2d(ones(1, 1, 4, 4), ones(1, 1, 3, 3), padding=10**6)", "not enough memory"),
        ("aten.conv2d(ones(1, 1, 4, 4), ones(1, 1, 3, 3), padding='full')", "'valid' or 'same'"),
        ("aten.max_pool2d(ones(4, 4), 2)", "3 or 4 dimensions"),
        ("aten.upsample_nearest2d(ones(1, 1, 2, 2), None, [float('nan'), 2.0])", "cannot be scaled"),
        ("aten.layer_norm(ones(2, 3), [2])", "not the end of the shape"),
        ("aten.batch_norm(ones(2, 3), None, None, None, None, False, 0.1, 1e-5, False)", "running_mean"),
        ("aten.cross_entropy_loss(ones(2, 3), tensor([0, 3]))", "the target 3 is out of range"),
        ("aten.cross_entropy_loss(ones(2, 3), tensor([0, -1]))", "the target -1 is out of range"),
        ("aten.cross_entropy_loss(ones(2, 3), tensor([0.0, 1.0]))", "must be int64"),
        ("aten.mse_loss(ones(2), ones(2), 7)", "reduction must be"),
        ("aten.binary_cross_entropy(tensor([1.5]), ones(1))", "from 0 to 1"),
        ("aten.embedding(ones(3, 2), tensor([3]))", "out of range"),
        ("aten.embedding(ones(3, 2), tensor([-1]))", "out of range"),
        ("aten.softmax(arange(3), 0)", "floating point"),
        ("aten.gelu(arange(3))", "floating point"),
        ("aten.dropout(ones(3), 1.5, True)", "from 0 to 1"),
        ("aten.einsum('ij,jk', [ones(2, 3), ones(4, 2)])", "sizes 3 and 4"),
        ("aten.einsum('ij->k', [ones(2, 3)])", "in an operand too"),
    ],
)
def test_bad_arguments_get_their_cause(names, call, cause):
    with pytest.raises(OpshellError, match=cause):
        eval(call, names)


def test_batch_norms_out_form_updates_the_running_statistics(names):
    x, mean, variance = names["tensor"]([[1.0], [3.0]]), names["zeros"](1), names["ones"](1)
    outs = {name: names["empty"](0) for name in ("out", "save_mean", "save_invstd")}
    names["aten"]._native_batch_norm_legit.out(x, None, None, mean, variance, True, 0.5, 0.0, **outs)
    assert [out.tolist() for out in outs.values()] == [[[-1.0], [1.0]], [2.0], [1.0]]
    assert (mean.tolist(), variance.tolist()) == ([1.0], [1.5])
