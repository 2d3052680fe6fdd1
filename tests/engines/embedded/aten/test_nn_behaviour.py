"""What a comparison with PyTorch's samples cannot show: random ops, and shapes too large to compute."""

import math

import numpy as np
import pytest

from opshell import Session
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


def test_batch_norms_out_form_updates_the_running_statistics(names):
    x, mean, variance = names["tensor"]([[1.0], [3.0]]), names["zeros"](1), names["ones"](1)
    outs = {name: names["empty"](0) for name in ("out", "save_mean", "save_invstd")}
    names["aten"]._native_batch_norm_legit.out(x, None, None, mean, variance, True, 0.5, 0.0, **outs)
    assert [out.tolist() for out in outs.values()] == [[[-1.0], [1.0]], [2.0], [1.0]]
    assert (mean.tolist(), variance.tolist()) == ([1.0], [1.5])
