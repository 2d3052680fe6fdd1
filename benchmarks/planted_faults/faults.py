"""The kinds of fault. Each is a function that stands in for one sound part of an op, which it gets as `right`.

`n` is a number that the generator draws from the kind's `sizes`. No fault in the values shows on the op's own sample.
"""

from __future__ import annotations

import ctypes
import time
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
import torch

from benchmarks.planted_faults.ops import ARITHMETIC, BINARY, OUT_FORMS, REDUCTIONS, SMOOTH, UNARY, WITH_OPTIONS
from opshell.core.tensor_spec import numpy_dtype
from opshell.core.trees import map_leaves

# `values` is a kernel on CPU tensors, which is planted in a custom op or in a device's kernel for the ATen op.
# `kernel` is only a custom op's, and `device` only a device's, on that device's tensors.
Part = Literal["values", "kernel", "device", "backward", "fake", "composite", "vmap", "autocast"]


class Kind(NamedTuple):
    name: str
    part: Part
    ops: Sequence[str]  # where it does make the op wrong
    codes: Sequence[str]  # that name its cause
    sizes: Sequence[int]
    fault: Callable[..., Any]


KINDS: list[Kind] = []
_WRONG = ("wrong-result",)
_POINTWISE = (*SMOOTH, *BINARY)
_HALVES = (torch.float16, torch.bfloat16)
_remembered: dict[object, Any] = {}


def kind(part: Part, ops: Sequence[str], codes: Sequence[str] = _WRONG, sizes: Sequence[int] = (0,)) -> Any:
    return lambda fault: KINDS.append(Kind(fault.__name__.replace("_", " "), part, ops, codes, sizes, fault))


def _powers(low: int, high: int) -> list[int]:
    return [2**power for power in range(low, high + 1)]


def _tensors(change: Callable[[torch.Tensor], torch.Tensor], args: Any) -> Any:
    return map_leaves(change, args, torch.Tensor)


def _in_memory_order(x: torch.Tensor) -> torch.Tensor:
    """What a kernel reads that takes the tensor for contiguous, as far as its storage goes."""
    memory = x.as_strided((x.untyped_storage().nbytes() // x.element_size() - x.storage_offset(),), (1,))
    return memory[torch.arange(x.numel()) % max(len(memory), 1)].reshape(x.shape)


@kind("values", _POINTWISE, sizes=_powers(8, 12))
def tail_after_the_last_block(right, n, *args, **kwargs):
    result = right(*args, **kwargs)
    if result.numel() > n:
        result.view(-1)[result.numel() // n * n :] = 0
    return result


@kind("values", _POINTWISE, sizes=_powers(11, 17))
def limit_on_the_last_size(right, n, *args, **kwargs):
    result = right(*args, **kwargs)
    if result.dim():
        result[..., n:] = 0
    return result


@kind("values", _POINTWISE, sizes=_powers(5, 16))
def last_row_at_a_power_of_two(right, n, *args, **kwargs):
    result = right(*args, **kwargs)
    if result.dim() > 1 and len(result) == n:
        result[-1] = 0
    return result


@kind("values", ("sum.dim_IntList", "mean.dim", "cumsum", "logsumexp", "mv"), sizes=_powers(9, 14))
def reduction_of_one_block(right, n, x, *args, **kwargs):
    return right(x * (torch.arange(x.shape[-1]) < n) if x.dim() else x, *args, **kwargs)


@kind("values", ("sum.dim_IntList", "dot"))
def accumulator_of_16_bits(right, n, x, other, *args, **kwargs):
    result = right(x, other, *args, **kwargs)
    is_dot = isinstance(other, torch.Tensor)
    if result.dtype not in _HALVES or not x.numel() or not (is_dot or (x.dim() == 2 and other == [1])):
        return result
    terms = (x * other if is_dot else x).float().numpy().astype(numpy_dtype(str(result.dtype).removeprefix("torch.")))
    return torch.tensor(np.add.accumulate(terms, -1)[..., -1].astype(np.float32)).to(result.dtype).view(result.shape)


@kind("values", ("relu", "hardtanh", "maximum", "minimum", "amax", "amin"))
def nan_is_dropped(right, n, x, *args, **kwargs):
    return right(x.masked_fill(x.isnan(), 0), *args, **kwargs)


@kind("values", ("tanh", "sigmoid", "atan", "erf"))
def infinity_gives_nan(right, n, x):
    result = right(x)
    return result.masked_fill(x.isinf(), torch.nan)


@kind("values", ("copysign.Tensor", "atan2", "div.Tensor"))
def negative_zero_is_positive(right, n, *args):
    return right(*_tensors(lambda x: x.masked_fill(x == 0, 0), args))


@kind("values", ("sin", "tanh", "asinh", "expm1", "atan", "sinh"))
def tiny_values_cancel(right, n, x):
    return right((x + 1) - 1 if x.dtype == torch.float32 else x)


@kind("values", ("_softmax", "_log_softmax", "logsumexp", "logaddexp"))
def exponential_overflows(right, n, x, *args, **kwargs):
    return right(x.masked_fill(x.exp().isinf(), torch.nan) if x.dtype == torch.float32 else x, *args, **kwargs)


@kind("values", ("var.correction", "std.correction"))
def variance_from_the_mean_square(right, n, x, dim=None, **kwargs):
    result = right(x, dim, **kwargs)
    if x.dtype != torch.float32 or not x.numel():
        return result
    mean, square = (each.mean(dim, kwargs.get("keepdim", False)) for each in (x, x * x))
    share = (square - mean * mean).clamp(min=0) / x.double().var(dim, correction=0, keepdim=mean.dim() == x.dim())
    return result * share.nan_to_num(1, 1).float()


@kind("values", (*ARITHMETIC, "neg", "abs", "maximum", "amax", "cumsum"))
def integers_through_float32(right, n, *args, **kwargs):
    return right(*_tensors(lambda x: x.float().long() if x.dtype == torch.int64 else x, args), **kwargs)


@kind("values", (*ARITHMETIC, "neg", "abs", "minimum", "amin"))
def integers_through_int32(right, n, *args, **kwargs):
    return right(*_tensors(lambda x: x.int().long() if x.dtype == torch.int64 else x, args), **kwargs)


@kind("values", ("sin", "cos", "sigmoid", "erf", "div.Tensor"))
def integer_result_is_truncated(right, n, x, *args):
    result = right(x, *args)
    return result.trunc() if x.dtype in (torch.int32, torch.int64) else result


@kind("values", ("add.Tensor", "maximum"))
def bools_wrap_around(right, n, x, y, **kwargs):
    result = right(x, y, **kwargs)
    return x ^ y if result.dtype == torch.bool else result


@kind("values", ("sin", "cos", "exp", "tanh", "neg", "mul.Tensor"))
def imaginary_part_is_dropped(right, n, x, *args):
    return right(x.real.to(x.dtype) if x.is_complex() else x, *args)


@kind("values", ARITHMETIC)
def second_takes_the_dtype_of_the_first(right, n, x, y, **kwargs):
    result = right(x, y, **kwargs)
    return right(x, torch.as_tensor(y).to(x.dtype), **kwargs).to(result.dtype)


@kind("values", SMOOTH, ("wrong-result", "wrong-dtype"))
def bfloat16_comes_back_as_float32(right, n, x, **kwargs):
    return right(x.float() if x.dtype == torch.bfloat16 else x, **kwargs)


@kind("device", ("mm", "dot"))
def conjugate_bit_is_ignored(right, n, *args):
    return right(*_tensors(lambda x: x.conj() if x.is_conj() else x, args))


@kind("device", ARITHMETIC)
def cpu_scalar_is_read_at_offset_0(right, n, x, y, **kwargs):
    is_scalar = isinstance(y, torch.Tensor) and y.is_cpu and not y.dim()
    return right(x, y.as_strided((), (), 0) if is_scalar else y, **kwargs)


@kind("values", ("index_add", "scatter_add"))
def repeated_indices_overwrite(right, n, x, dim, index, source, **kwargs):
    result = right(x, dim, index, source, **kwargs)
    if index.dim() == 1 and x.dim() > 1:
        return x.index_copy(dim, index.long(), x.index_select(dim, index) + source * kwargs.get("alpha", 1))
    return x.scatter(dim, index, x.gather(dim, index) + source) if index.shape == source.shape else result


@kind("values", ("take",))
def negative_indices_are_clamped(right, n, x, index):
    return right(x, index.clamp(min=0))


@kind("values", ("sum.dim_IntList", "mm", "mv"))
def zero_length_gives_ones(right, n, x, *args, **kwargs):
    result = right(x, *args, **kwargs)
    return result if x.numel() else torch.ones_like(result)


@kind("kernel", ("add.Tensor", "mul.Tensor", "hypot", "logaddexp"))
def shortcut_for_the_same_tensor(right, n, x, y, **kwargs):
    return x.clone(memory_format=torch.contiguous_format) if x is y else right(x, y, **kwargs)


@kind("device", OUT_FORMS, ("wrong-result", "out-of-bounds"))
def out_is_taken_for_contiguous(right, n, x, *, out):
    right(x, out=out.as_strided(out.shape, torch.empty(out.shape).stride()) if out.shape == x.shape else out)
    return out


@kind("device", OUT_FORMS)
def out_is_not_resized(right, n, x, *, out):
    right(x, out=out if out.shape == x.shape else out.new_empty(x.shape))
    return out


@kind("values", WITH_OPTIONS)
def default_is_always_used(right, n, x, *args):
    return right(x)


@kind("kernel", SMOOTH)
def fast_path_ignores_strides(right, n, x, **kwargs):
    return right(_in_memory_order(x) if x.dim() == 2 and x.shape[1] == 64 else x, **kwargs)


@kind("kernel", BINARY)
def storage_offset_is_ignored(right, n, x, y, **kwargs):
    return right(x, y.as_strided(y.shape, y.stride(), 0), **kwargs)


@kind("kernel", UNARY, ("out-of-bounds",), _powers(2, 4))
def vector_store_passes_the_end(right, n, x, *args, **kwargs):
    end = x.storage_offset() + x.numel()
    if x.is_contiguous() and x.numel() % n and (end + 1) * x.element_size() <= x.untyped_storage().nbytes():
        x.detach().as_strided((1,), (1,), end).view(torch.uint8).numpy()[...] = 0
    return right(x, *args, **kwargs)


@kind("kernel", UNARY, ("uninitialised",), _powers(1, 2))
def odd_rows_are_left_unwritten(right, n, *args, **kwargs):
    computed = right(*args, **kwargs)
    if computed.dim() != 2 or len(computed) < n:
        return computed
    result, rows = torch.empty_like(computed), len(computed) // n * n
    result[:rows] = computed[:rows]
    return result


@kind("kernel", UNARY, ("reused-result",))
def result_is_a_kept_buffer(right, n, *args, **kwargs):
    result = right(*args, **kwargs)
    return _remembered.setdefault((result.shape, result.dtype), result).copy_(result).detach()


@kind("values", WITH_OPTIONS, ("call-order", "wrong-result"))
def cache_key_lacks_an_option(right, n, x, *args):
    return right(x, *_remembered.setdefault((x.shape, x.dtype), args))


@kind("kernel", ("bernoulli", "poisson", "rand_like", "randn_like"), ("ignores-seed",))
def seed_is_ignored(right, n, *args, **kwargs):
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(time.perf_counter_ns())
        return right(*args, **kwargs)


@kind("device", ("native_batch_norm",))
def running_statistics_are_lost(right, n, x, weight, bias, mean, variance, *args):
    return right(x, weight, bias, *_tensors(torch.clone, (mean, variance)), *args)


@kind("kernel", UNARY, ("undeclared-mutation",))
def argument_is_scratch_space(right, n, x, *args, **kwargs):
    result = right(x, *args, **kwargs)
    if x.dtype == torch.float64 and x.is_contiguous():
        x.detach().numpy()[...] = 0
    return result


@kind("kernel", ("relu", "abs"), ("undeclared-alias",))
def argument_is_returned(right, n, x):
    return x if not x.is_complex() and (x >= 0).all() else right(x)


@kind("values", (*SMOOTH, *REDUCTIONS), ("crash",))
def crash_on_a_size_of_1(right, n, x, *args, **kwargs):
    if x.dim() == 2 and len(x) == 1:
        ctypes.string_at(0)
    return right(x, *args, **kwargs)


@kind("values", SMOOTH, ("crash",))
def hang_on_an_empty_tensor(right, n, x, **kwargs):
    while x.shape == (0, 64):
        pass
    return right(x, **kwargs)


@kind("backward", (*UNARY, *BINARY, *REDUCTIONS), ("wrong-gradient",), range(1, 20))
def gradient_is_off_by_some_percent(right, n, grad, *args, **kwargs):
    return right(grad * (1 + n / 100), *args, **kwargs)


@kind("backward", (*SMOOTH, "_softmax", "cumsum", "gather"), ("wrong-gradient",))
def incoming_gradient_is_taken_for_contiguous(right, n, grad, *args, **kwargs):
    is_real = type(grad) is torch.Tensor and not grad.requires_grad
    return right(_in_memory_order(grad) if is_real and 0 not in grad.stride() else grad, *args, **kwargs)


@kind("backward", ("index_select", "gather", "take"), ("wrong-gradient",))
def gradient_of_repeated_indices_overwrites(right, n, grad, *args, **kwargs):
    gradient, counts = (right(each, *args, **kwargs)[0] for each in (grad, torch.ones_like(grad)))
    return [gradient / counts.real.clamp(min=1), *[None] * (len(args) - 1)]


@kind("backward", SMOOTH, ("wrong-gradient",), _powers(8, 14))
def gradient_beyond_one_block(right, n, grad, *args, **kwargs):
    return right(grad * (torch.arange(grad.shape[-1]) < n) if grad.dim() else grad, *args, **kwargs)


@kind("backward", (*SMOOTH, *BINARY), ("backward-mutation",))
def backward_writes_its_input(right, n, grad, x, *args, **kwargs):
    gradients = right(grad, x, *args, **kwargs)
    if type(x) is torch.Tensor and x.is_contiguous() and x.dtype == torch.float32:
        x.detach().numpy()[...] = 0
    return gradients


@kind("backward", (*SMOOTH, "mm", "_log_softmax"), ("wrong-gradient",))
def gradient_is_wrong_in_16_bits(right, n, grad, *args, **kwargs):
    return right(grad * 1.5 if grad.dtype in _HALVES else grad, *args, **kwargs)


@kind("backward", ("sin", "cos", "exp", "sinh", "mul.Tensor"), ("wrong-gradient",))
def complex_gradient_lacks_the_conjugate(right, n, grad, *args, **kwargs):
    return _tensors(torch.conj_physical, right(grad.conj(), *args, **kwargs))


@kind("backward", (*SMOOTH, "_softmax", "logsumexp"), ("missing-double-backward",))
def second_derivative_is_cut_off(right, n, grad, *args, **kwargs):
    return right(grad, *_tensors(torch.detach, args), **kwargs)


@kind("backward", (*SMOOTH, "hypot"), ("wrong-gradient",))
def second_derivative_is_halved(right, n, grad, x, *args, **kwargs):
    return right(grad, (x + x.detach()) / 2, *args, **kwargs)


@kind("backward", (*UNARY, *BINARY), ("compile-failure",))
def backward_branches_on_data(right, n, grad, *args, **kwargs):
    return right(grad if grad.isfinite().all() else grad.clone(), *args, **kwargs)


@kind("backward", (*UNARY, *BINARY), ("compile-mismatch",))
def traced_backward_takes_another_path(right, n, grad, *args, **kwargs):
    return right(grad if type(grad) is torch.Tensor else -grad, *args, **kwargs)


@kind("composite", SMOOTH, ("compile-mismatch",))
def traced_op_takes_another_path(right, n, x, **kwargs):
    return right(x if type(x) is torch.Tensor else x.half().to(x.dtype), **kwargs)


@kind("fake", (*UNARY, *BINARY), ("compile-failure",))
def fake_kernel_fails_under_export(right, n, x, *args, **kwargs):
    return right(x.contigous() if torch.compiler.is_exporting() else x, *args, **kwargs)


@kind("fake", (*UNARY, *REDUCTIONS), ("meta-mismatch",))
def fake_kernel_raises(right, n, x, *args, **kwargs):
    return right(x.contigous(), *args, **kwargs)


@kind("fake", ("sum.dim_IntList", "mean.dim", "amax", "amin", "logsumexp"), ("meta-mismatch",))
def fake_kernel_ignores_a_default(right, n, x, dim=(), keepdim=False, **kwargs):
    return right(x, dim, **kwargs)


@kind("fake", (*UNARY, *REDUCTIONS, "mv"), ("specialized-size",))
def fake_kernel_freezes_a_size(right, n, *args, **kwargs):
    result = right(*args, **kwargs)
    return result.new_empty([int(size) for size in result.shape])


@kind("fake", ("nonzero", "masked_select"), ("meta-mismatch",))
def data_dependent_result_has_another_dtype(right, n, *args):
    return right(*args).int()


@kind("fake", SMOOTH, ("meta-mismatch",))
def fake_kernel_keeps_the_strides(right, n, x, **kwargs):
    return torch.empty_like(x, dtype=right(x, **kwargs).dtype)


@kind("vmap", (*UNARY, "cumsum", "_softmax"), ("wrong-vmap",))
def vmap_rule_takes_the_batch_for_first(right, n, in_dims, *args, **kwargs):
    return right([dim and 0 for dim in in_dims], *args, **kwargs)


@kind("vmap", (*BINARY, "mm"), ("wrong-vmap",))
def vmap_rule_takes_all_for_batched(right, n, in_dims, *args, **kwargs):
    return right([dim or 0 for dim in in_dims], *args, **kwargs)


@kind("autocast", ("mm", "mv", "dot"), ("wrong-autocast",))
def autocast_rule_casts_one_argument(right, n, op, x, *args):
    return op(x.float(), *args)


@kind("autocast", (*SMOOTH, "mm"), ("wrong-autocast",))
def autocast_rule_cuts_the_gradient(right, n, op, *args, **kwargs):
    return right(op, *_tensors(lambda x: x if x.dtype == torch.float32 else x.detach(), args), **kwargs)
