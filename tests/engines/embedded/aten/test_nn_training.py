"""Whole models train as they do in PyTorch: on the CPU, and on a device that has nothing but the CPU fallback."""

import functools

import numpy as np
import pytest

from opshell import Session
from opshell.core.errors import NoKernelError

STEPS = 12


def convolutional_net(aten, make, rng):
    images, labels = make(rng.normal(size=(12, 3, 10, 10))), make(rng.integers(0, 5, size=12))
    shapes = [(6, 3, 3, 3), (6,), (6,), (8, 3, 3, 3), (8,), (5, 32), (5,)]
    parameters = [make(rng.normal(size=shape) * 0.3).requires_grad_() for shape in shapes]
    statistics = [make(np.zeros(6)), make(np.ones(6))]

    def loss(training=True):
        filters, gain, shift, grouped_filters, offsets, weight, bias = parameters
        x = aten.conv2d(images, filters, padding="same")
        x = aten.batch_norm(x, gain, shift, *statistics, training, 0.1, 1e-5, False)
        x = aten.max_pool2d(aten.relu_(x), [2, 2])
        x = aten.silu(aten.conv2d(x, grouped_filters, offsets, [2, 2], [1, 1], [1, 1], 2))
        x = aten.adaptive_avg_pool2d(x, [2, 2]).flatten(1)
        return aten.cross_entropy_loss(aten.linear(x, weight, bias), labels, label_smoothing=0.1)

    return parameters, loss


def attention_block(aten, make, rng):
    tokens = make(rng.integers(0, 11, size=(4, 7)))
    shapes = [(11, 8), (8,), (8,), (24, 8), (24,), (8, 8), (16, 8), (8, 16)]
    parameters = [make(rng.normal(size=shape) * 0.3).requires_grad_() for shape in shapes]

    def loss(training=True):
        table, gain, shift, into, into_bias, out_of, up, down = parameters
        x = aten.embedding(table, tokens[:, :-1])
        projected = aten.linear(aten.layer_norm(x, [8], gain, shift), into, into_bias)
        heads = [part.view(4, 6, 2, 4).transpose(1, 2) for part in projected.chunk(3, -1)]
        attended = aten.scaled_dot_product_attention(*heads, is_causal=True)
        x = x + aten.linear(attended.transpose(1, 2).reshape(4, 6, 8), out_of)
        x = x + aten.linear(aten.gelu(aten.linear(aten.rms_norm(x, [8]), up)), down)
        return aten.cross_entropy_loss((x @ table.t()).transpose(1, 2), tokens[:, 1:])

    return parameters, loss


def losses_of(model, aten, tensor, no_grad, dtype):
    """Each step's loss, and last the one out of training, which depends on the running statistics."""

    def make(array):
        return tensor(array.astype(dtype) if array.dtype.kind == "f" else array)

    parameters, loss_function = model(aten, make, np.random.default_rng(0))
    losses = []
    for _ in range(STEPS):
        loss = loss_function()
        loss.backward()
        losses.append(loss.item())
        with no_grad():
            for parameter in parameters:
                parameter.sub_(parameter.grad, alpha=0.3)
                parameter.grad = None
    return [*losses, loss_function(training=False).item()]


def losses_in(session, device, model, dtype):
    names = session.namespace
    return losses_of(model, names["aten"], functools.partial(names["tensor"], device=device), names["no_grad"], dtype)


@pytest.mark.parametrize("model", [convolutional_net, attention_block])
@pytest.mark.parametrize("device", ["cpu", "toy"])
@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-9), ("float32", 1e-4)])
def test_losses_are_pytorchs(torch, model, device, dtype, tolerance):
    session = Session()
    session.run("backend toy\nfallback toy cpu")
    expected = losses_of(model, torch.ops.aten, torch.tensor, torch.no_grad, dtype)
    assert expected[STEPS - 1] < 0.9 * expected[0]
    assert losses_in(session, device, model, dtype) == pytest.approx(expected, rel=tolerance)


def test_a_device_without_the_fallback_misses_the_op_that_pytorch_asks_backends_for():
    session = Session()
    session.run("backend toy")
    with pytest.raises(NoKernelError, match="convolution_overrideable"):
        losses_in(session, "toy", convolutional_net, "float32")


def test_a_backends_own_convolution_gets_1d_as_2d_with_every_option_spelled_out():
    session = Session()
    session.run("backend toy")
    seen = []

    def convolve(input, weight, bias, *options):
        seen.append((input.shape, weight.shape, *options))
        return np.zeros((1, 3, 1, 2), np.float32)

    session.impl("convolution_overrideable", "toy", convolve)
    session.run('y = aten.conv1d(ones(2, 5, device="toy"), ones(3, 2, 3, device="toy"), stride=2)')
    assert seen == [((1, 2, 1, 5), (3, 2, 1, 3), [1, 2], [0, 0], [1, 1], False, [0, 0], 1)]
    assert session.namespace["y"].shape == (3, 2)


@pytest.mark.parametrize("model", [convolutional_net, attention_block])
def test_training_under_autocast_stays_near_pytorchs(torch, model):
    def losses(aten, tensor, no_grad, autocast):
        def in_bfloat16(*arguments):
            parameters, loss = model(*arguments)

            def cast_loss(training=True):
                with autocast("cpu"):
                    return loss(training)

            return parameters, cast_loss

        return losses_of(in_bfloat16, aten, tensor, no_grad, "float32")

    names = Session().namespace
    ours = losses(*(names[name] for name in ("aten", "tensor", "no_grad", "autocast")))
    assert ours == pytest.approx(losses(torch.ops.aten, torch.tensor, torch.no_grad, torch.autocast), rel=0.05)
    assert ours != losses_of(model, names["aten"], names["tensor"], names["no_grad"], "float32")
