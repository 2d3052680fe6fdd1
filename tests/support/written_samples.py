"""Samples for the overloads and cases that none of PyTorch's OpInfos reach."""

import functools
import itertools

from support.calls import Call, torch
from support.reference import DTYPES, fault_of, pytorch_refuses

COMPARISONS = ("not_equal", "less", "less_equal", "greater", "greater_equal")
SHIFTS = ("bitwise_left_shift", "bitwise_right_shift")
INVERSES = ("arcsin", "arccos", "arctan", "arcsinh", "arccosh", "arctanh")


def _calls(dtype):
    generator = torch.Generator().manual_seed(0)

    def make(*shape, low=-4, high=4, gradient=dtype.is_floating_point):
        values = low + (high - low) * torch.rand(shape, generator=generator)
        return (values > 0 if dtype is torch.bool else values.to(dtype)).requires_grad_(gradient)

    def each(names, *args, **kwargs):
        return [Call.of(name, args, kwargs) for name in (names.split() if isinstance(names, str) else names)]

    for shape in [(), (0, 3), (5,), (2, 3, 4)]:
        x, y, positive, plain = make(*shape), make(*shape), make(*shape, low=1), make(*shape, gradient=False)
        mask = make(*shape) > 0
        yield each("alias detach detach_copy lift_fresh_copy contiguous conj _conj_physical zero where", x)
        yield each([*INVERSES, "negative", "absolute", "fix", "special_expit"], x)
        yield each("sym_numel sym_storage_offset sym_is_contiguous random random_ squeeze_ t_", plain)
        if dtype.is_floating_point:
            yield each("rand_like uniform normal_functional exponential", plain)
            yield each("normal.float_Tensor", 1.0, positive)
        yield each("random.to random_.to", plain, 2) + each("random.from random_.from", plain, -3, 2)
        yield each("sym_size.int sym_stride.int size.int stride.int squeeze_.dim unsqueeze_", plain, -1)
        yield each("_unique2", plain, True, True, True) + each("_unique2", plain)
        yield each("subtract.Tensor multiply.Tensor divide.Tensor arctan2 result_type.Tensor is_same_size", x, y)
        yield each([f"{name}.Tensor" for name in (*COMPARISONS, "__and__", "__or__", "__xor__")], x, y)
        yield each("__lshift__.Tensor __rshift__.Tensor divide.Tensor", x, positive)
        yield each("divide.Tensor_mode", x, positive, rounding_mode="floor")
        yield each("atan2.out", plain, positive.detach(), out=make(0, gradient=False))
        yield each("copy", x, y) + each("copy", x, make().double()) + each("copy_", plain, make(gradient=False))
        yield each("fill.Tensor", x, make()) + each("fill_.Tensor", plain, make(gradient=False))
        yield each("type_as to.other", x, make().double()) + each("to.dtype_layout", x, dtype=torch.float32)
        yield each("clamp clip", x, -1, 2.5) + each("clamp", x, None, 1) + each("clamp", x, 2, -2)
        yield each("clip.Tensor", x, y, positive) + each("where.Scalar", mask, 1, 2.5)
        if x.numel():  # for an empty tensor, PyTorch's mask is not of bools
            yield each("native_dropout", x, 0.0, True) + each("native_dropout", x, 0.5, False)
            yield each("native_dropout", x, 0.5, True) + each("native_dropout", x, 1.0, True)
        for number in (0, 2, 3, -1, 0.5, -0.5, 2.5, True):
            yield each("pow.Tensor_Scalar", positive, number) + each("pow.Scalar", number, x)
            yield each("pow.Tensor_Scalar clamp_min clamp_max result_type.Scalar isin.Tensor_Scalar", x, number)
            yield each("where.ScalarOther", mask, x, number) + each("where.ScalarSelf", mask, number, x)
        for number in (3, 1.5):
            yield each("floor_divide.Scalar subtract.Scalar multiply.Scalar divide.Scalar", x, number)
            yield each([f"{name}.Scalar" for name in (*COMPARISONS, "__and__", "__or__", "__xor__")], x, number)
            yield each(
                [*(f"{name}.Tensor_Scalar" for name in SHIFTS), "__lshift__.Scalar", "__rshift__.Scalar"], x, number
            )
            yield each([f"{name}.Scalar_Tensor" for name in (*SHIFTS, "remainder", "result_type")], number, positive)
            yield each(
                [f"{name}.Scalar_Tensor" for name in ("bitwise_and", "bitwise_or", "bitwise_xor", "isin")], number, x
            )
            yield each("xlogy.Scalar_Self", number, positive) + each("xlogy.Scalar_Other norm.Scalar", x, number)
            yield each("divide.Scalar_mode", x, number, rounding_mode="trunc") + each("fill_.Scalar", plain, number)

    x, plain, index = make(2, 3, 4), make(2, 3, 4, gradient=False), torch.tensor([1, 0, 1])
    yield each("_local_scalar_dense is_nonzero", make(gradient=False)) + each("_local_scalar_dense", plain[1, 2, 3:])
    yield each("sym_storage_offset sym_is_contiguous", plain[1, 1:, ::2])
    yield each("select_copy.int movedim.int moveaxis.int swapaxes swapdims split_copy.Tensor unsafe_chunk", x, 2, 1)
    yield each("transpose_ swapaxes_ swapdims_", plain, 0, 2) + each("squeeze_.dims", plain[:1], [0, 1])
    yield each("slice_copy.Tensor", x, 2, 1, None, 2) + each("squeeze_copy.dims", x[:1], [0, 1]) + each("adjoint", x)
    yield each("moveaxis.intlist", x, [0, 1], [2, 0]) + each("split.sizes unsafe_split_with_sizes", x, [1, 3], 2)
    yield each("_unsafe_view", x, [6, -1]) + each("view.dtype view_copy.dtype", plain, torch.int16)
    yield each("_reshape_alias _reshape_alias_copy as_strided_", plain, [6, 4], [4, 1])
    yield each("new_empty_strided", x, [2, 3], [1, 2]) + each("resize", plain, [5, 6])
    yield each("concat concatenate row_stack", [x, make(1, 3, 4)]) + each("meshgrid", [make(2), make(3)])
    yield each("view_as_complex_copy", make(3, 2).float()) + each("result_type.Scalar_Scalar", 1, 2.5)
    yield each("view_as_real view_as_real_copy imag", torch.complex(make(3).float(), make(3).float()))
    yield each("norm.ScalarOpt_dim linalg_norm", x, 3, [1]) + each("linalg_norm.ord_str", x, "fro", [0, 2])
    yield each("norm.ScalarOpt_dim_dtype", x, 1, [1], True, dtype=torch.float64) + each("linalg_norm", x)
    yield each("norm.ScalarOpt_dtype", x, None, dtype=torch.float64) + each(
        "bucketize.Scalar", 1, plain[0, 0].sort()[0]
    )
    yield each("repeat_interleave.Tensor", index) + each("index_select_backward", x, [2, 2, 4], 1, index)
    yield each("gather_backward", make(3), make(2, gradient=False), 0, index, False)
    for indices in ([index], [None, index], [index, None, index], [None, plain[0] > 0], [index[:, None], index]):
        yield each("index.Tensor _unsafe_index.Tensor", x, indices)
        for accumulate in (False, True):
            yield each("index_put _unsafe_index_put _index_put_impl", x, indices, make(), accumulate)
            yield each("index_put_ _index_put_impl_", plain, indices, make(1, gradient=False), accumulate)

    rows = make(2, 100, gradient=False)
    if dtype.is_floating_point:
        rows[0, 40] = torch.nan
    for k, largest in itertools.product((0, 1, 7, 100), (False, True)):
        yield each("topk", rows, k, -1, largest)

    statistics = make(3, gradient=False), make(3, low=1, gradient=False)
    for weight, bias in [(make(3), make(3)), (None, None)]:
        yield each("_native_batch_norm_legit_no_training", x, weight, bias, *statistics, 0.1, 1e-5)
    for count in (0, 1, 7):
        yield each("rand", [count, 2], dtype=dtype) + each("randperm", count, dtype=dtype)


@functools.cache
def written_verdicts():
    """For each overload, its calls in the dtypes that PyTorch takes, each with its fault or None."""
    verdicts = {}
    for dtype in DTYPES:
        for calls in _calls(getattr(torch, dtype)):
            for call in calls:
                verdicts.setdefault(call.name, [])
                if not pytorch_refuses(call):
                    verdicts[call.name].append((call, fault_of(call)))
    return verdicts
