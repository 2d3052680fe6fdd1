"""The embedded engine's ops against the installed PyTorch's. An op's test is `check_op("its OpInfo's name")`.

Every call is compared in values, shapes and dtypes, in what it writes and aliases, and with its own Meta kernel.
Calls in float32 are repeated on scattered memory and on a simulated device, and those in float32 and int64 in their
in-place and out= forms. Gradients are compared in float64 on the CPU, and in float32 on the device.
"""

import contextlib
import functools
import warnings

import numpy as np

from opshell.core.catalogue import bundled
from opshell.core.errors import NoKernelError, OpshellError
from opshell.engines.embedded.aten.rules import find_rule
from opshell.engines.embedded.tensor.geometry import same_layout
from opshell.engines.embedded.tensor.tensor import Tensor
from support.calls import (
    Call,
    Stored,
    infos_named,
    inner_calls,
    members,
    name_of,
    op_infos,
    outer_calls,
    refused_calls,
    samples_of,
    session,
    torch,
)

DTYPES = ("float32", "float64", "int64", "bool", "float16", "bfloat16")
TOLERANCES = {
    "float64": 1e-9,
    "complex128": 1e-9,
    "float32": 1e-5,
    "complex64": 1e-5,
    "float16": 2e-3,
    "bfloat16": 2e-2,
}
# Which of several equal elements these point to is left open.
ANY_OF_TIES = ("sort", "topk", "kthvalue", "median.dim")
SEE_THE_LAYOUT = ("stride", "sym_", "resize", "view", "alias")
# How PyTorch says that it has no gradient to compare with. Any other error of its is a fault of the test.
NO_GRADIENT = (
    *("is not implemented", "does not support automatic differentiation", "is not differentiable with respect"),
    "unknown ivalue tag",  # its formula for pow fails on the base True
    "_unsafe_index found unexpected index type",  # that for _unsafe_index_put fails on a mask
    "Expected a proper Tensor but got None",  # and its second derivative of layer_norm without a weight
)
# PyTorch's out= forms of these neither resize an empty tensor nor refuse it.
NEVER_RESIZE_OUT = ("binary_cross_entropy", "binary_cross_entropy_backward")
MOST_FAULTS_SHOWN = 6


class Fault(AssertionError):
    pass


def check_op(name, *, dtypes=DTYPES, tolerance=1, skip=None):
    """Check all samples of an OpInfo and its variants. `tolerance` is a factor; `skip` takes a `Call`."""
    verdicts = [verdict for dtype in dtypes for verdict in verdicts_of(name, dtype, tolerance)]
    verdicts = [(call, fault) for call, fault in verdicts if not (skip and skip(call))]
    check_verdicts(verdicts)


def check_call(name, /, *args, tolerance=1, **kwargs):
    """Check one call of an overload, such as `add.Tensor`, on PyTorch's tensors."""
    call = Call.of(name, args, kwargs)
    fault = fault_of(call, tolerance)
    assert not fault, f"{call}: {fault}"


def check_verdicts(verdicts):
    """Fail with the first few faults among these pairs of a call and its fault or None."""
    assert verdicts, "there is no call to compare"
    _report([f"{call}: {fault}" for call, fault in verdicts if fault], len(verdicts))


def check_refusals(*names, skip=None):
    """What PyTorch's own tests expect these ops to refuse must get one of opshell's errors. Gives the count."""
    with _quietly():
        calls = [
            call
            for name in names
            for info in infos_named(name)
            for call in refused_calls(info)
            if not (skip and skip(call))
        ]
        calls = [call for call in calls if pytorch_refuses(call)]
    assert calls, "PyTorch's tests have no call that these ops refuse"
    _report([f"{call}: no error" for call in calls if not _opshell_refuses(call)], len(calls))
    return len(calls)


@contextlib.contextmanager
def _quietly():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        yield


def _report(faults, count):
    if faults:
        raise Fault("\n".join([f"{len(faults)} of {count} calls are wrong", *faults[:MOST_FAULTS_SHOWN]]))


def pytorch_refuses(call):
    try:
        call.for_pytorch().run(torch.ops.aten)
    except (RuntimeError, ValueError, IndexError, TypeError):
        return True
    return False


def _opshell_refuses(call):
    try:
        call.for_opshell().run(session()["aten"])
    except OpshellError as error:
        return not isinstance(error, NoKernelError)  # an op without a kernel has not looked at its arguments
    return False


@functools.cache
def verdicts_of(name, dtype, tolerance=1):
    """Each call that an OpInfo's samples make, with its fault or None."""
    return [(call.mapped(_without_memory), fault_of(call, tolerance)) for call in calls_of(name, dtype)]


def calls_of(name, dtype):
    calls = []
    with _quietly():
        for info in infos_named(name):
            for sample in samples_of(info, dtype):
                outer = outer_calls(info.op, sample)
                calls += [*outer, *(twin for call in outer for twin in _scalar_twins(call))]
                if dtype == "float32" or not any("core" in call.facts.tags for call in outer):
                    names = {call.name for call in outer}
                    calls += [call for call in inner_calls(info.op, sample, _is_hidden) if call.name not in names]
    return calls


def _without_memory(tensor):
    return tensor._replace(memory=None)


@functools.cache
def _is_hidden(name):
    """Whether only other ops' samples reach this op, and it is one that should be checked."""
    if "backward" in name:
        return find_rule(f"aten::{name}") is not None
    has_samples = name.partition(".")[0] in op_infos() or name == "_local_scalar_dense"
    return not has_samples and "core" in bundled()[f"aten::{name}"].tags


def _scalar_twins(call):
    """Python never calls `add.Scalar`, but a sample with one number for its second operand fits it."""
    twin = call.name.replace(".Tensor", ".Scalar")
    if twin == call.name or f"aten::{twin}" not in bundled() or len(call.args) != 2:
        return []
    first, second = call.args
    if isinstance(second, Stored) and not second.shape:
        second = second.for_pytorch().item()
    candidate = Call(twin, (first, second), call.kwargs)
    fits = isinstance(first, Stored) and isinstance(second, int | float) and not pytorch_refuses(candidate)
    return [candidate] if fits else []


def fault_of(call, tolerance=1):
    """What is wrong with a call on the embedded engine, or None."""
    tensors = call.members(Stored)
    dtype = tensors[0].dtype if tensors else name_of(call.kwargs.get("dtype"))
    checks = [("", _check_results, call)]
    if dtype == "float32" and tensors:
        checks += [("on scattered memory, ", _check_scattered, call), ("on a device, ", _check_on_device, call)]
    if dtype in ("float32", "int64"):
        checks += [(f"as {form.name}, ", _check_if_valid, form) for form in _other_forms(call)]
    if any(tensor.requires_grad and tensor.dtype in ("float32", "float64", "complex128") for tensor in tensors):
        checks.append(("in the gradient, ", _check_gradients, call))
    for context, check, variation in checks:
        try:
            with _quietly():
                check(variation, tolerance)
        except Exception as error:
            return f"{context}{'' if isinstance(error, Fault) else f'{type(error).__name__}: '}{error}"
    return None


def _other_forms(call):
    facts, group = call.facts, call.facts.group
    if facts.kind != "functional" or group is None or pytorch_refuses(call):
        return []
    results = members(call.for_pytorch().run(torch.ops.aten))
    # PyTorch resizes `self` in some in-place ops whose result has another shape, and has deprecated that.
    first = members(call.args)[0] if group.inplace else None
    fits_in_place = isinstance(first, Stored) and (results[0].shape == first.shape or "resize" in call.name)
    forms = [call._replace(name=group.inplace.removeprefix("aten::"))] if fits_in_place else []
    outs = [argument for argument in bundled()[group.out].schema.arguments if argument.is_out]
    if call.name in NEVER_RESIZE_OUT:
        return forms
    if len(outs) == len(results) and all(argument.type.kind == "Tensor" for argument in outs) and None not in results:
        taken = {argument.name for argument in bundled()[group.out].schema.arguments}
        kwargs = {key: value for key, value in call.kwargs.items() if key in taken}
        kwargs |= {out.name: Stored.of(result.new_empty(0)) for out, result in zip(outs, results, strict=True)}
        forms.append(Call(group.out.removeprefix("aten::"), call.args, kwargs))
    return forms


def _check_scattered(call, tolerance):
    """Some of PyTorch's kernels take contiguous memory for granted, so it gets that unless the layout matters."""
    scattered = call.mapped(Stored.scattered)
    if not (call.facts.is_view or any(word in call.name for word in SEE_THE_LAYOUT)):
        _check_results(scattered, tolerance, reference=call)
    elif not pytorch_refuses(scattered):
        _check_results(scattered, tolerance)


def _check_on_device(call, tolerance):
    for result in _check_results(call, tolerance, device="xla"):
        _require(not isinstance(result, Tensor) or result.device.type == "xla", "a result has left the device")


def _check_if_valid(call, tolerance):
    if not pytorch_refuses(call):
        _check_results(call, tolerance)


def _run_pytorch(call):
    """The results, and whether their values are bound to be the same every time."""
    is_seeded = "nondeterministic_seeded" in call.facts.tags
    state = torch.get_rng_state() if is_seeded else None
    results = members(call.run(torch.ops.aten))
    is_random = is_seeded and not torch.equal(state, torch.get_rng_state())
    return results, not is_random and "empty" not in call.name and "resize" not in call.name


def _check_results(call, tolerance, reference=None, device="cpu"):
    theirs, ours = (reference or call).for_pytorch(), call.for_opshell(device)
    expected, is_determined = _run_pytorch(theirs)
    results = members(ours.run(session()["aten"]))
    _require(len(results) == len(expected), f"{len(results)} results, not {len(expected)}")
    their_inputs, our_inputs = theirs.members(torch.Tensor), ours.members(Tensor)
    all_contiguous = all(tensor.is_contiguous() for tensor in our_inputs)
    for index, (result, wanted) in enumerate(zip(results, expected, strict=True)):
        label = f"result {index}"
        if not isinstance(wanted, torch.Tensor):
            _require(getattr(result, "number", result) == wanted, f"{label} is {result!r}, not {wanted!r}")
            continue
        _check_kind(label, result, wanted)
        if result.numel():
            _check_aliasing(label, result, wanted, our_inputs, their_inputs)
        _require(
            result.is_contiguous() or not (all_contiguous and wanted.is_contiguous()), f"{label} is not contiguous"
        )
        if index == 1 and _is_tied(call):
            _check_positions(call, results)
        elif is_determined:
            _check_values(
                label, result, wanted, tolerance, lambda index=index: _precise_results(reference or call)[index]
            )
    for index, (tensor, wanted) in enumerate(zip(our_inputs, their_inputs, strict=True)):
        if is_determined and not any(tensor is result for result in results):
            _check_values(
                f"input {index} afterwards",
                tensor,
                wanted,
                tolerance,
                lambda index=index: _precise_inputs(reference or call)[index],
            )
    if device == "cpu":
        _check_meta(call, results)
    return results


def _is_tied(call):
    return (call.facts.functional or call.facts.name).removeprefix("aten::") in ANY_OF_TIES


def _check_positions(call, results):
    values, indices = (_array(result) for result in results)
    source = np.atleast_1d(_array(call.args[0].for_opshell()))
    names = [argument.name for argument in call.facts.schema.arguments]
    dim = (dict(zip(names, call.args, strict=False)) | call.kwargs).get("dim", -1)
    indices = indices if indices.ndim == source.ndim else np.expand_dims(indices, dim)
    found = np.take_along_axis(source, indices, dim).reshape(values.shape)
    _require(np.array_equal(found, values, equal_nan=True), "the indices do not point to the values")


def _precise_results(call):
    return members(_widened(call).for_pytorch().run(torch.ops.aten))


def _precise_inputs(call):
    made = _widened(call).for_pytorch()
    made.run(torch.ops.aten)
    return made.members(torch.Tensor)


def _widened(call):
    wide = call.mapped(Stored.widened)
    return wide.mapped(lambda dtype: torch.float64 if dtype.is_floating_point else dtype, torch.dtype)


def _check_kind(label, result, wanted):
    _require(isinstance(result, Tensor), f"{label} is a {type(result).__name__}, not a tensor")
    found, expected = (f"{name_of(tensor.dtype)}{list(tensor.shape)}" for tensor in (result, wanted))
    _require(found == expected, f"{label} is {found}, not {expected}")


def _check_aliasing(label, result, wanted, our_inputs, their_inputs):
    for index, (ours, theirs) in enumerate(zip(our_inputs, their_inputs, strict=True)):
        should = wanted.untyped_storage()._cdata == theirs.untyped_storage()._cdata
        does = result.untyped_storage() is ours.untyped_storage() or np.may_share_memory(result._array, ours._array)
        _require(does == should, f"{label} {'is' if does else 'is not'} an alias of input {index}")
        if should and wanted is not theirs and ours.stride() == theirs.stride():
            is_same = same_layout(result.shape, result.stride(), wanted.stride())
            _require(is_same, f"{label} has the strides {result.stride()}, not {wanted.stride()}")


def _check_values(label, result, wanted, tolerance, precise=None):
    found, expected = _array(result), _array(wanted)
    if found.shape == expected.shape and found.tobytes() == expected.tobytes():
        return
    limit = TOLERANCES.get(result.dtype.name, 0) * tolerance
    summing_limit = min(limit, TOLERANCES["float32"] * tolerance)  # 16-bit kernels add up in float32
    wrong = _differences(found, expected, limit, summing_limit)
    if wrong.any() and limit and precise:
        # PyTorch rounds too. It is enough to be about as near as it is to its own result in double precision.
        truth = _array(precise())
        with np.errstate(all="ignore"):
            their_error = np.nan_to_num(abs(expected - truth), posinf=0)
            wrong &= _differences(found, truth, limit, summing_limit) & ~(abs(found - truth) < 4 * their_error)
    if not wrong.any():
        return
    place = tuple(np.argwhere(wrong)[0].tolist())
    raise Fault(f"{label} has {found[place]} at {list(place)}, not {expected[place]} ({wrong.sum()} differ)")


def _differences(found, expected, limit, summing_limit):
    differs = found != expected
    if not limit or not differs.any():
        return differs
    with np.errstate(all="ignore"):
        sizes = np.abs(expected[np.isfinite(expected)])
        # A sum that nearly cancels has the error of its terms, whose size the other results give an idea of.
        allowed = limit * np.abs(expected) + summing_limit * max(np.median(sizes) if sizes.size else 0, 1)
        is_close = (np.abs(found - expected) <= allowed) & np.isfinite(expected)
    return differs & ~is_close & ~(np.isnan(found) & np.isnan(expected))


def _array(tensor):
    if isinstance(tensor, Tensor):
        return tensor._array.astype(np.float64) if tensor.is_floating_point() else tensor._array
    return (tensor.double() if tensor.is_floating_point() else tensor).numpy(force=True)


def _check_meta(call, results):
    try:
        shells = members(call.for_opshell("meta").run(session()["aten"]))
    except OpshellError:
        if _pytorch_runs_on_meta(call):
            raise
        return
    for index, (shell, result) in enumerate(zip(shells, results, strict=True)):
        if isinstance(result, Tensor):
            label = f"on meta, result {index}"
            _check_kind(label, shell, result)
            is_same = same_layout(result.shape, shell.stride(), result.stride())
            _require(is_same, f"{label} has the strides {shell.stride()}, not {result.stride()}")


def _pytorch_runs_on_meta(call):
    on_meta = call.for_pytorch().mapped(lambda tensor: tensor.to("meta"), torch.Tensor)
    try:
        on_meta.run(torch.ops.aten)
    except (RuntimeError, ValueError, IndexError, TypeError, AssertionError):
        return False
    return True


def _with_gradients(call, made, kind):
    leaves = [
        tensor for tensor, stored in zip(made.members(kind), call.members(Stored), strict=True) if stored.requires_grad
    ]
    return [leaf.requires_grad_() for leaf in leaves]


def _pytorch_gradients(call, weights=None):
    """Which results are differentiable, the gradients that they are given, and those of the inputs. None if random."""
    theirs = call.for_pytorch()
    leaves = _with_gradients(call, theirs, torch.Tensor)
    results, is_determined = _run_pytorch(theirs)
    chosen = [index for index, result in enumerate(results) if getattr(result, "requires_grad", False)]
    if not is_determined:
        return None
    weights = weights or [torch.randn(results[index].shape, dtype=results[index].dtype) for index in chosen]
    outputs = [results[index] for index in chosen]
    given = [weight.to(output.dtype) for weight, output in zip(weights, outputs, strict=True)]
    return chosen, weights, torch.autograd.grad(outputs, leaves, given, allow_unused=True) if chosen else ()


def _check_gradients(call, tolerance):
    try:
        reference = _pytorch_gradients(call)
    except RuntimeError as error:
        if any(words in str(error) for words in NO_GRADIENT):
            return
        raise
    if reference is None:
        return
    chosen, weights, expected = reference
    device = "xla" if call.members(Stored)[0].dtype == "float32" else "cpu"
    ours = call.for_opshell(device)
    leaves = _with_gradients(call, ours, Tensor)
    results = members(ours.run(session()["aten"]))
    differentiable = [index for index, result in enumerate(results) if getattr(result, "requires_grad", False)]
    _require(differentiable == chosen, f"the results {differentiable} require a gradient, not {chosen}")
    if not chosen:
        return
    for index, weight in zip(chosen, weights, strict=True):
        results[index].backward(Stored.of(weight).for_opshell(device), retain_graph=True)
    for index, (leaf, wanted) in enumerate(zip(leaves, expected, strict=True)):
        found = leaf.new_zeros(leaf.shape) if leaf.grad is None else leaf.grad
        wanted = torch.zeros(leaf.shape, dtype=getattr(torch, leaf.dtype.name)) if wanted is None else wanted.to_dense()

        def precise(index=index):
            return _pytorch_gradients(call.mapped(Stored.widened), weights)[2][index]

        _check_kind(f"that of input {index}", found, wanted)
        _check_values(f"that of input {index}", found, wanted, 4 * tolerance, precise)


def _require(condition, fault):
    if not condition:
        raise Fault(fault)
