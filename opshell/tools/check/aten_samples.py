"""Arguments for the ATen ops that no plain guess satisfies, or for which it would show too little."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from opshell.core.catalogue.forms import base_name
from opshell.core.tensor_spec import Constant, TensorSpec
from opshell.engines.protocol import CPU
from opshell.tools.check import numbers
from opshell.tools.check.outcomes import Seen
from opshell.tools.check.running import Runner
from opshell.tools.check.samples import Sample
from opshell.tools.check.subject import Subject, Target
from opshell.tools.check.trial import Trial

Finder = Callable[[Runner, Target], list[Trial]]


def _floats(*shape: int, seed: int = 0) -> TensorSpec:
    return numbers.made_up(shape, seed=seed + sum(shape))


def _shares(*shape: int, seed: int = 0) -> TensorSpec:
    """Between 0 and 1."""
    return TensorSpec.of(np.asarray(np.abs(_floats(*shape, seed=seed).values) / np.float32(2)))


def _longs(values: Any) -> TensorSpec:
    return TensorSpec.of(np.array(values, np.int64))


def _image(rank: int) -> TensorSpec:
    return _floats(*((2, 2, 5), (2, 2, 4, 5), (1, 2, 3, 4, 4))[rank - 1])


def _convolution(rank: int, **options: Any) -> Sample:
    weight, ones = _floats(2, 2 // options.get("groups", 1), *[2] * rank), [1] * rank
    tensors = {"input": _image(rank), "weight": weight, "bias": _floats(2)}
    plain = {"stride": ones, "padding": [0] * rank, "dilation": ones, "output_padding": [0] * rank}
    return tensors | plain | {"transposed": False, "groups": 1} | options


def _convolutions(rank: int) -> list[Sample]:
    strided = _convolution(rank, stride=[2] * rank, padding=[1] * rank)
    return [_convolution(rank), strided, _convolution(rank, dilation=[2] * rank, groups=2)]


def _by_rank(rank: int) -> Iterator[tuple[str, list[Sample]]]:
    image = {"self": _image(rank), "input": _image(rank)}
    window = image | {"kernel_size": [2] * rank, "stride": [2] * rank, "padding": [0] * rank, "dilation": [1] * rank}
    pools = [window, window | {"kernel_size": [3] * rank, "stride": [1] * rank, "padding": [1] * rank}]
    linear = ("linear", "bilinear", "trilinear")[rank - 1]
    scaled = image | {"output_size": [6, 7, 5][:rank], "scale_factors": None}
    yield f"conv{rank}d conv_transpose{rank}d", _convolutions(rank)
    yield f"avg_pool{rank}d max_pool{rank}d max_pool{rank}d_with_indices", pools
    yield (
        f"adaptive_avg_pool{rank}d _adaptive_avg_pool{rank}d adaptive_max_pool{rank}d",
        [image | {"output_size": [3, 2, 2][:rank]}],
    )
    yield f"reflection_pad{rank}d replication_pad{rank}d", [image | {"padding": [1, 2, 2, 0, 1, 1][: 2 * rank]}]
    yield f"upsample_nearest{rank}d _upsample_nearest_exact{rank}d upsample_{linear}{rank}d", [scaled]
    if rank == 2:
        yield "upsample_bicubic2d _upsample_bilinear2d_aa _upsample_bicubic2d_aa", [scaled]


def _table() -> dict[str, list[Sample]]:
    """By base names. An overload takes the arguments that it has, and the search finds the rest."""
    matrix, cube, square = _floats(2, 3), _floats(2, 3, 4), _floats(3, 3)
    definite = TensorSpec.of(square.values @ square.values.T + np.eye(3, dtype=np.float32))
    affine = {"weight": _floats(3), "bias": _floats(3, seed=1), "eps": 1e-5}
    statistics = {
        "input": cube,
        "running_mean": _floats(3, seed=2),
        "running_var": _shares(3),
        "momentum": 0.25,
    } | affine
    classes = {"self": _floats(3, 4), "target": _longs([1, 3, 0]), "reduction": 1, "ignore_index": -100}
    rows = {"self": _floats(3, 4), "dim": 0, "index": _longs([2, 0]), "source": _floats(2, 4)}
    picks = {"self": _floats(3, 4), "dim": 1, "index": _longs([[2, 0], [1, 3]]), "src": _floats(2, 2)}
    lookup = {"weight": _floats(4, 3), "indices": _longs([[1, 3], [0, 1]])}
    patches = {"kernel_size": [2, 2], "dilation": [1, 1], "padding": [0, 0], "stride": [1, 1]}
    attention = {"query": _floats(1, 2, 3, 4), "key": _floats(1, 2, 3, 4, seed=1), "value": _floats(1, 2, 3, 4, seed=2)}
    spectrum = {"dim": [1], "normalization": 0, "last_dim_size": 4}
    modes = {"interpolation_mode": 0, "padding_mode": 0}
    entries: dict[str, list[Sample]] = {
        "mm matmul": [{"self": matrix, "mat2": _floats(3, 4), "other": _floats(3, 4)}],
        "addmm _addmm_activation": [{"self": _floats(2, 4), "mat1": matrix, "mat2": _floats(3, 4)}],
        "addmv": [{"self": _floats(2), "mat": matrix, "vec": _floats(3)}],
        "addr": [{"self": matrix, "vec1": _floats(2), "vec2": _floats(3)}],
        "baddbmm": [{"self": _floats(2, 3, 5), "batch1": cube, "batch2": _floats(2, 4, 5)}],
        "addbmm": [{"self": _floats(3, 5), "batch1": cube, "batch2": _floats(2, 4, 5)}],
        "linear": [{"input": matrix, "weight": _floats(4, 3), "bias": _floats(4)}],
        "bilinear": [{"input1": matrix, "input2": _floats(2, 4), "weight": cube, "bias": _floats(2)}],
        "einsum": [{"equation": "ij,jk->ik", "tensors": [matrix, _floats(3, 4)]}],
        "tensordot": [{"self": matrix, "other": _floats(3, 4), "dims_self": [1], "dims_other": [0]}],
        "linalg_cholesky linalg_cholesky_ex cholesky linalg_inv linalg_inv_ex inverse": [
            {"self": definite, "A": definite}
        ],
        "convolution _convolution convolution_overrideable": [
            *_convolutions(2),
            _convolution(2, transposed=True, stride=[2, 2]),
        ],
        "im2col": [{"self": _image(2)} | patches],
        "col2im": [{"self": _floats(2, 4, 6), "output_size": [3, 4]} | patches],
        "pixel_shuffle pixel_unshuffle channel_shuffle": [{"self": _floats(1, 4, 2, 4)}],
        "grid_sampler grid_sampler_2d": [{"input": _image(2), "grid": _shares(2, 2, 3, 2)} | modes],
        "grid_sampler_3d": [{"input": _image(3), "grid": _shares(1, 2, 2, 2, 3)} | modes],
        "layer_norm native_layer_norm rms_norm _fused_rms_norm": [{"input": matrix, "normalized_shape": [3]} | affine],
        "group_norm native_group_norm": [
            {"input": cube, "num_groups": groups, "group": groups, "N": 2, "C": 3, "HxW": 4} | affine
            for groups in (1, 3)
        ],
        "batch_norm native_batch_norm _native_batch_norm_legit _native_batch_norm_legit_no_training instance_norm": [
            statistics | {"training": training, "use_input_stats": training} for training in (True, False)
        ],
        "nll_loss nll_loss_forward nll_loss_nd cross_entropy_loss": [
            classes | {"weight": None},
            classes | {"weight": _shares(4), "ignore_index": 3},
        ],
        "nll_loss2d nll_loss2d_forward": [
            classes | {"self": _floats(2, 3, 2, 2), "target": numbers.indices((2, 2, 2), 3), "weight": _shares(3)}
        ],
        "binary_cross_entropy": [{"self": _shares(2, 3), "target": _shares(2, 3, seed=1)}],
        "mse_loss huber_loss smooth_l1_loss soft_margin_loss": [{"reduction": 1, "beta": 1.0, "delta": 1.0}],
        "prelu": [{"self": matrix, "weight": _floats(3)}],
        "glu": [{"self": _floats(3, 4), "dim": 1}],
        "embedding": [lookup | {"padding_idx": -1}],
        "embedding_bag _embedding_bag _embedding_bag_forward_only": [
            lookup | {"indices": _longs([1, 3, 0, 1]), "offsets": _longs([0, 3]), "mode": 0, "padding_idx": -1}
        ],
        "scaled_dot_product_attention _scaled_dot_product_attention_math _scaled_dot_product_flash_attention_for_cpu": [
            attention
        ],
        "index_select index_add index_copy index_fill index_reduce": [rows | {"reduce": "prod"}],
        "gather scatter scatter_add scatter_reduce": [picks],
        "take_along_dim": [picks | {"indices": _longs([[2, 0], [1, 3], [0, 0]])}],
        "take put": [{"self": matrix, "index": _longs([4, 0]), "source": _floats(2)}],
        "index _unsafe_index index_put _index_put_impl _unsafe_index_put": [
            {"self": _floats(3, 4), "indices": [_longs([2, 0])], "values": _floats(2, 4)},
            {"self": _floats(3, 4), "indices": [_longs([2, 0]), _longs([1, 3])], "values": _floats(2)},
        ],
        "cat concat": [{}, {"tensors": [_floats(1, 3), _floats(0, 3), _floats(4, 3)], "dim": 0}],
        "sort argsort": [{"stable": True}],
        "one_hot": [{"self": _longs([2, 0, 1]), "num_classes": 4}],
        "searchsorted bucketize": [
            dict.fromkeys(("sorted_sequence", "boundaries"), TensorSpec.of(np.sort(_floats(4).values)))
        ],
        "bitwise_left_shift bitwise_right_shift __lshift__ __rshift__": [{"self": _longs([[5, 2, 9], [1, 7, 4]])}],
        "select select_copy select_scatter": [{"self": matrix, "dim": 1, "index": 2, "src": _floats(2)}],
        "slice slice_copy slice_scatter": [
            {"self": _floats(3, 5), "dim": 1, "start": 1, "end": 5, "step": 2, "src": _floats(3, 2)}
        ],
        "narrow narrow_copy": [{"self": matrix, "dim": 1, "start": _longs(1), "length": 2}],
        "unfold": [{"self": _floats(2, 5), "dimension": 1, "size": 3, "step": 2}],
        "as_strided as_strided_copy as_strided_scatter": [
            {"self": matrix, "size": [2, 2], "stride": [1, 2], "src": _floats(2, 2)}
        ],
        "_reshape_alias _reshape_alias_copy": [{"self": matrix, "size": [3, 2], "stride": [2, 1]}],
        "empty_strided new_empty_strided": [{"size": [2, 3], "stride": [1, 2]}],
        "view view_copy _unsafe_view reshape": [{"size": [3, 2], "shape": [3, 2]}],
        "expand expand_copy broadcast_to": [{"self": _floats(2, 1), "size": [3, 2, 4]}],
        "permute permute_copy": [{"self": cube, "dims": [2, 0, 1]}],
        "squeeze squeeze_copy": [{"self": _floats(2, 1, 3)}],
        "unflatten": [{"self": _floats(2, 6), "sizes": [2, 3]}],
        "split_with_sizes split_with_sizes_copy unsafe_split_with_sizes": [{"split_sizes": [1, 2], "dim": 1}],
        "constant_pad_nd pad _pad_circular": [{"self": cube, "pad": [1, 2]}],
        "view_as_complex view_as_complex_copy": [{"self": _floats(3, 2)}],
        "_fft_r2c": [spectrum | {"self": _floats(2, 4)}],
        "_fft_c2c _fft_c2r": [spectrum | {"self": numbers.made_up((2, 3), "complex64")}],
        "_cdist_forward _pdist_forward": [{"p": 2.0, "compute_mode": None}],
        "sum mean amax amin var std var_mean std_mean logsumexp nansum": [{}, {"self": cube}],
        "clamp clip": [
            {"min": -0.5, "max": 0.75},
            {"min": _floats(2, 3, seed=1), "max": TensorSpec.of(_shares(2, 3).values + 2)},
        ],
        "dropout native_dropout feature_dropout": [{"p": 0.25, "train": True}],
        "bernoulli multinomial poisson": [{"self": _shares(2, 3)}],
        "arange range linspace logspace": [{"start": 1, "end": 6}],
        "randint random": [{"high": 6, "to": 6}],
    }
    for rank in (1, 2, 3):
        entries.update(_by_rank(rank))
    return {name: samples for names, samples in entries.items() for name in names.split()}


_TABLE = _table()

# A backward op is given the arguments and results of a call of its forward op, whose name is mostly in its own.
_FORWARDS = {
    "_softmax_backward_data": "_softmax",
    "_log_softmax_backward_data": "_log_softmax",
    "nll_loss_backward": "nll_loss_forward",
    "nll_loss2d_backward": "nll_loss2d_forward",
    "log_sigmoid_backward": "log_sigmoid_forward",
    "embedding_dense_backward": "embedding",
    "convolution_backward_overrideable": "convolution",
    "_cdist_backward": "_cdist_forward",
    "_pdist_backward": "_pdist_forward",
    "select_backward": "select.int",
    "slice_backward": "slice.Tensor",
}
_RESULTS = {
    **dict.fromkeys(("output", "result", "out", "cdist", "pdist"), 0),
    **dict.fromkeys(("indices", "mean", "save_mean", "total_weight", "buffer", "mask", "logsumexp", "offset2bag"), 1),
    **dict.fromkeys(("rstd", "save_invstd", "bag_size"), 2),
    "maximum_indices": 3,
}


def known_arguments(runner: Runner, find: Finder) -> list[Sample]:
    """`find` gives valid calls of another op, if there are any."""
    subject = runner.subject
    if not subject.is_aten:
        return []
    name = base_name(subject.schema).removeprefix("aten::")
    forward = f"aten::{_FORWARDS.get(name, name.removesuffix('_backward'))}"
    if "backward" in name and forward in subject.engine.catalogue and "pointwise" not in subject.tags:
        return list(_after_forward(runner, forward, find)) if forward != subject.schema.name else []
    return [{key: value for key, value in each.items() if _fits(subject, key, value)} for each in _TABLE.get(name, ())]


def _fits(subject: Subject, name: str, value: Any) -> bool:
    """Overloads give one name to tensors, to numbers and to words."""
    if name not in subject.arguments or value is None:
        return name in subject.arguments
    type_ = str(subject.arguments[name].type)
    holds_tensors = isinstance(value[0] if isinstance(value, list) else value, TensorSpec)
    return holds_tensors == ("Tensor" in type_) and isinstance(value, str) == type_.startswith("str")


def _after_forward(runner: Runner, forward: str, find: Finder) -> Iterator[Sample]:
    runner = runner.for_op(forward)
    subject = runner.subject
    judge = subject.reference or Target(CPU)
    for trial in find(runner, judge):
        seen = trial.on(judge).results.values()
        results = [each.values for each in seen if isinstance(each, Seen) and each.values is not None]
        if not results:
            continue
        given = subject.defaults | trial.sample
        first = next(value for value in trial.sample.values() if isinstance(value, TensorSpec))
        derived = {
            **{name: TensorSpec.of(results[index]) for name, index in _RESULTS.items() if index < len(results)},
            **dict.fromkeys(("grad", "grad_in", "grad_out", "grad_output"), _floats(*results[0].shape, seed=3)),
            "input_size": list(first.shape),
            "input_sizes": list(first.shape),
            "self_sizes": list(first.shape),
            "dim": given.get("dimension"),
            "input_dtype": Constant("dtype", first.dtype),
            "num_weights": first.shape[0] if first.shape else 1,
            "bias_sizes": list(results[0].shape[1:2]),
            "train": given.get("training"),
        }
        yield derived | given
