"""The neural network ops against PyTorch's, on its own samples and on the calls that those leave out."""

import itertools
import math

import pytest
from support.calls import torch
from support.reference import check_call, check_op, check_refusals

PLAIN = """mm bmm addmm baddbmm addbmm mv addmv dot vdot matmul outer inner einsum tensordot softmax log_softmax
    _softmax_backward_data native_batch_norm _native_batch_norm_legit native_dropout_backward bernoulli
    fft.fft fft.ifft fft.rfft fft.irfft fft.fft2 fft.irfft2 fft.fftn fft.ifftn fft.rfftn fft.irfftn"""
FUNCTIONAL = """linear gelu silu mish elu selu celu leaky_relu hardtanh relu6 hardswish hardshrink softshrink softplus
    threshold logsigmoid glu prelu layer_norm group_norm rms_norm batch_norm instance_norm conv1d conv2d conv3d
    conv_transpose1d conv_transpose2d conv_transpose3d unfold avg_pool1d avg_pool2d avg_pool3d adaptive_avg_pool1d
    adaptive_avg_pool2d adaptive_avg_pool3d adaptive_max_pool1d adaptive_max_pool2d adaptive_max_pool3d
    interpolate.nearest interpolate.linear interpolate.bilinear interpolate.trilinear pad embedding embedding_bag
    mse_loss l1_loss smooth_l1_loss huber_loss nll_loss cross_entropy binary_cross_entropy
    binary_cross_entropy_with_logits kl_div cosine_similarity scaled_dot_product_attention dropout dropout2d pdist
    pairwise_distance margin_ranking_loss hinge_embedding_loss cosine_embedding_loss triplet_margin_loss
    poisson_nll_loss bilinear"""


def random(*shape, dtype=torch.float64):
    generator = torch.Generator().manual_seed(math.prod(shape))
    return torch.randn(shape, dtype=dtype, generator=generator, requires_grad=True)


NAMES = [*PLAIN.split(), *(f"nn.functional.{name}" for name in FUNCTIONAL.split())]


@pytest.mark.parametrize("name", NAMES)
def test_samples(name):
    check_op(name)


def test_refusals():
    assert check_refusals(*NAMES) > 50


def test_native_layer_norm():
    check_op("native_layer_norm", tolerance=10)  # one sample has two nearly equal features, and so few good digits


def test_hardsigmoid():
    check_op("nn.functional.hardsigmoid", dtypes=("float32", "float16", "bfloat16"))
    check_op("nn.functional.hardsigmoid", dtypes=("float64",), tolerance=100)  # PyTorch's 1/6 is always a float32


def test_cdist():
    def has_no_pairs(call):  # PyTorch then does not broadcast the gradient, as it does otherwise
        return call.name == "_cdist_backward" and 0 in call.args[0].shape + call.args[1].shape

    check_op("cdist", skip=has_no_pairs)


@pytest.mark.parametrize("name", ["max_pool1d", "max_pool2d", "max_pool3d"])
def test_max_pools_refuse_what_pytorch_does(name):
    assert check_refusals(f"nn.functional.{name}")


@pytest.mark.parametrize("count", [1, 2, 3])
def test_max_pools(count):
    """PyTorch's own samples of these number thousands."""
    for batch, stride, padding, dilation, ceil_mode in itertools.product([(), (2,)], [[], [2]], [0, 1], [1, 2], [0, 1]):
        options = [3] * count, stride * count, [padding] * count, [dilation] * count, bool(ceil_mode)
        for suffix in "", "_with_indices":
            check_call(f"max_pool{count}d{suffix}", random(*batch, 2, *(6, 7, 5)[:count]), *options)


@pytest.mark.parametrize("filler", [0.0, math.nan, -math.inf, math.inf])
def test_pools_with_ties_and_values_that_are_not_finite(filler):
    images = random(2, 6, 7).detach()
    images = images.masked_fill(images < 0.5, filler).requires_grad_()
    check_call("max_pool2d_with_indices", images, [3, 3], [2, 2], [1, 1], [1, 1], True)
    check_call("adaptive_max_pool2d", images, [4, 3])
    check_call("avg_pool2d", images, [2, 2], [2, 2], [1, 1], True, False)
    check_call("_adaptive_avg_pool2d", images, [4, 3])


@pytest.mark.parametrize("options", list(itertools.product(range(3), range(3), [False, True])), ids=str)
def test_grid_sampler(options):
    check_call("grid_sampler", random(2, 3, 5, 6), random(2, 4, 7, 2), *options)
    check_call("grid_sampler_2d", random(1, 2, 1, 4, dtype=torch.float32), random(1, 3, 3, 2).float(), *options)


def test_col2im():
    check_call("col2im", random(2, 12, 12), [5, 6], [2, 3], [2, 1], [1, 0], [2, 1])
    check_call("col2im", random(8, 9), [4, 4], [2, 2], [1, 1], [0, 0], [1, 1])


@pytest.mark.parametrize("normalization", range(3))
def test_fourier_gradients(normalization):
    for length in 5, 6:
        spectrum = torch.fft.rfftn(random(3, length)).detach().requires_grad_()
        check_call("_fft_c2r", spectrum, [0, 1], normalization, length)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_16_bit_norms_take_float32_parameters(dtype):
    images, parameter = random(2, 4, 3, dtype=dtype), random(4, dtype=torch.float32).detach().abs()
    check_call("native_batch_norm", images, parameter, parameter, parameter, parameter, True, 0.1, 1e-5)
    check_call("native_group_norm", images, parameter, parameter, 2, 4, 3, 2, 1e-5)
    check_call("native_layer_norm", images.mT, [4], parameter, parameter, 1e-5)


def test_batch_norms_for_graphs():
    arguments = random(3, 4, 2), random(4), random(4), random(4).detach(), random(4).detach().abs()
    check_call("_native_batch_norm_legit_no_training", *arguments, 0.1, 1e-5)
    check_call("_native_batch_norm_legit_functional", *arguments, True, 0.1, 1e-5)
    check_call("_native_batch_norm_legit.no_stats", *arguments[:3], True, 0.1, 1e-5)


def test_attention_with_shared_heads_and_a_row_masked_out():
    allowed = random(5, 6) > 0
    allowed[2] = False
    operands = random(2, 4, 5, 8), random(2, 2, 6, 8), random(2, 2, 6, 3)
    check_call("scaled_dot_product_attention", *operands, allowed, scale=-0.3, enable_gqa=True)


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("bii->b", [(2, 3, 3)]),
        ("iii", [(3, 3, 3)]),
        ("...ij,...jk", [(2, 1, 3, 4), (5, 4, 2)]),
        ("ij,jk,kl->li", [(2, 3), (3, 4), (4, 5)]),
        ("ij,ij,j->", [(2, 1), (1, 3), (3,)]),
        ("a...b, b -> ...", [(2, 3, 4, 5), (5,)]),
        (",i", [(), (3,)]),
        ("ij,jk", [(2, 0), (0, 3)]),
    ],
)
def test_einsum(equation, shapes):
    check_call("einsum", equation, [random(*shape) for shape in shapes])


@pytest.mark.parametrize("name", ["mm", "addmm", "baddbmm", "addmv", "dot", "vdot", "matmul"])
def test_complex_products(name):
    check_op(name, dtypes=("complex128",))


@pytest.mark.parametrize("count", [1, 2, 3])
@pytest.mark.parametrize("scale", [0.7, 1.3, 2.2])
def test_nearest_with_a_scale_that_is_not_the_ratio_of_the_sizes(count, scale):
    check_call(f"upsample_nearest{count}d.vec", random(1, 2, *[3] * count).detach(), None, [scale] * count)
