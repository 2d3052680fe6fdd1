"""Where ATen leaves a result open, so that two sound kernels may disagree."""

from __future__ import annotations

import re
from typing import Any

import numpy as np

from opshell.core.op_names import op_name
from opshell.core.schema import Schema
from opshell.engines.tensor_access import Array
from opshell.tools.workspaces import is_workspace

# Arguments that ATen's kernels write to, although their schemas do not say so.
UNDECLARED_WRITES = frozenset({"running_mean", "running_var", "dst", "noise"})

_OPAQUE_TYPES = re.compile(r"Storage|Stream|__torch__|Future|RRef|Any")
_ABOUT_MEMORY = re.compile(
    r"empty|^_?resize|^set_|pin_memory|^is_pinned|^_fused_sdp_choice|^_has_compatible|^is_set_to|^record_stream"
)
_NOT_UNIQUE = re.compile(r"_?(linalg_)?(svd|eigh?|eigvals|qr|geqrf|lstsq|lu|lu_factor_ex|ldl_factor_ex)")
_WORKSPACES = frozenset({"workspace", "buffer", "reserve", "reserveSpace", "offset2bag"})
_ON_THE_CPU = re.compile(r"_to_cpu|_shape_as_tensor|_dim_arange|_pa(ck_padded|d_packed)_sequence")
_POOL = re.compile(r"max_pool(\d)d")
_PICKS = frozenset({"max", "min", "argmax", "argmin", "sort", "argsort", "topk", "kthvalue", "mode", "median"})
_PICKS |= {"nanmedian", "cummax", "cummin"}


def random_switch(schema: Schema) -> str:
    """The argument that turns a random op's dropout off, if it has one."""
    names = [argument.name for argument in schema.arguments]
    return next((name for name in ("dropout_p", "dropout", "train", "training") if name in names), "")


def why_incomparable(schema: Schema, is_aten: bool) -> str:
    name = op_name(schema.name).name
    if is_aten and _ABOUT_MEMORY.search(name):
        return "it only manages memory, and gives no values to compare"
    if any(_OPAQUE_TYPES.search(str(argument.type)) for argument in schema.arguments):
        return "it takes an object that cannot be copied"
    if is_aten and _NOT_UNIQUE.fullmatch(name):
        return "its results are not unique: signs, order or pivots may differ"
    if is_aten and any(argument.name in _WORKSPACES and not argument.is_out for argument in schema.arguments):
        return "it takes a workspace whose layout is the device's own"
    return ""


def returns_to_cpu(op: str) -> bool:
    """Whether it is one of the few ATen ops that give a CPU tensor on every device."""
    namespace, name, _ = op_name(op)
    return namespace == "aten" and _ON_THE_CPU.fullmatch(name) is not None


def is_open(op: str, arguments: dict[str, Any], position: int) -> bool:
    """Whether a kernel may give what it likes as this result of an ATen op."""
    mask = arguments.get("output_mask") or arguments.get("grad_input_mask")
    if mask is not None:
        return position < len(mask) and not mask[position]
    if not position:
        return False
    name = op_name(op).name
    if "batch_norm" in name and "backward" not in name:  # the saved statistics, which evaluation does not use
        if position > 2:  # a workspace, or the running statistics that a functional form returns
            return position == 3 and "_legit" not in name
        return arguments.get("training") is False or "no_training" in name or "no_update" in name
    if name.startswith("nll_loss"):  # the total weight, which only a mean uses
        return bool(arguments.get("reduction", 1) != 1)
    if "unique" in name:
        return not arguments.get(("return_inverse", "return_counts")[position - 1])
    return is_workspace(op, position)


def in_order(op: str, arguments: dict[str, Any], values: Array) -> Array:
    """A result whose order is open, sorted."""
    is_open = op_name(op).name == "topk" and arguments.get("sorted") is False and values.ndim > 0
    return np.sort(values, arguments.get("dim", -1)) if is_open else values


def only_breaks_ties(op: str, arguments: dict[str, Any], source: Array, found: Array, expected: Array) -> bool:
    """Whether two results with the indices of a maximum or a sort point to equal elements of `source`."""
    mine, theirs = (picked(op, arguments, source, indices) for indices in (found, expected))
    if mine is None or theirs is None:
        return False
    return bool(np.all((mine == theirs) | (mine != mine) & (theirs != theirs)))


def holds_indices(op: str, position: int) -> bool:
    """For an op that picks elements. Its other result has their values, which may be integers too."""
    return position == (0 if op_name(op).name.startswith("arg") else 1)


def picked(op: str, arguments: dict[str, Any], source: Array, indices: Array) -> Array | None:
    """The elements that the indices point to. None if the op picks no elements, or the indices are not valid."""
    name = op_name(op).name
    axis: Any
    if pool := _POOL.search(name):
        rank = source.ndim - int(pool[1])
        source, flat, axis = source.reshape(*source.shape[:rank], -1), indices.reshape(*indices.shape[:rank], -1), -1
    elif name not in _PICKS or arguments.get("stable") or not source.ndim:
        return None
    elif (axis := arguments.get("dim", None if name in ("argmax", "argmin") else -1)) is None:
        source, flat, axis = source.reshape(-1), indices.reshape(-1), 0
    else:
        flat = indices if indices.ndim == source.ndim else np.expand_dims(indices, axis)
    if flat.min(initial=0) < 0 or flat.max(initial=0) >= source.shape[axis]:
        return None
    if name in ("sort", "argsort", "topk") and not np.diff(np.sort(flat, axis), axis=axis).all():
        return None
    if name.startswith("cum") and (flat > np.indices(flat.shape, sparse=True)[axis]).any():
        return None
    return in_order(op, arguments, np.take_along_axis(source, flat, axis))


def writes_an_element_twice(op: str, arguments: dict[str, Any]) -> bool:
    """Whether an op that scatters values, and does not accumulate them, has an index twice. Tensors come as arrays."""
    name = op_name(op).name.strip("_").removeprefix("unsafe_").removesuffix("_impl")
    if (
        name not in ("index_put", "index_copy", "put", "scatter")
        or arguments.get("accumulate")
        or "reduce" in arguments
    ):
        return False
    if name == "scatter":
        index = np.atleast_1d(arguments["index"])
        return "src" in arguments and not np.diff(np.sort(index, arguments["dim"]), axis=arguments["dim"]).all()
    if name != "index_put":
        return bool(np.unique(arguments["index"]).size < arguments["index"].size)
    numbers = np.arange(arguments["self"].size).reshape(arguments["self"].shape)
    written = numbers[tuple(slice(None) if index is None else index for index in arguments["indices"])]
    return arguments["values"].size > 1 and np.unique(written).size < written.size
