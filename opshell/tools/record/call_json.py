"""A stored call as JSON plus named arrays, and back. Reading runs no code, and checks all that it reads."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from opshell.core.tensor_spec import Constant, Spread, StoredCall, TensorSpec, numpy_dtype
from opshell.engines.tensor_access import Array

_FLAGS = ("requires_grad", "conj", "neg")
_CONSTANTS = ("dtype", "device", "layout", "memory_format")
_MOST_ELEMENTS = 1 << 40


def call_to_json(call: StoredCall, arrays: dict[str, Array]) -> dict[str, Any]:
    """Kept values are added to `arrays` as flat bytes, since npz has no bfloat16."""

    def form(value: Any) -> Any:
        if isinstance(value, TensorSpec):
            return {"tensor": _tensor_to_json(value, arrays)}
        if isinstance(value, Constant):
            return {value.kind: value.name}
        if isinstance(value, list | tuple):
            return [form(member) for member in value]
        if isinstance(value, dict):
            return {"dict": [[form(key), form(member)] for key, member in value.items()]}
        if isinstance(value, complex):
            return {"complex": repr(value)}
        return {"float": repr(value)} if isinstance(value, float) and not math.isfinite(value) else value

    arguments = {name: form(value) for name, value in call.arguments.items()}
    return {"op": call.op, "count": call.count, "arguments": arguments}


def call_from_json(document: Any, arrays: Mapping[str, Array]) -> StoredCall:
    """Raises ValueError, with the cause, for anything that `call_to_json` cannot have written."""

    def value(form: Any) -> Any:
        if isinstance(form, list):
            return [value(member) for member in form]
        if not isinstance(form, dict):
            return form
        ((kind, content),) = form.items()
        if kind == "tensor":
            return _tensor_from_json(content, arrays)
        if kind == "dict":
            return {value(key): value(member) for key, member in content}
        if kind in _CONSTANTS:
            return Constant(kind, _of_type(content, str))
        return {"complex": complex, "float": float}[kind](content)

    try:
        arguments = {name: value(form) for name, form in document["arguments"].items()}
        return StoredCall(_of_type(document["op"], str), arguments, _natural(document["count"]))
    except KeyError as error:
        raise ValueError(f"a call lacks or misnames {error}") from None
    except (TypeError, AttributeError, RecursionError) as error:
        raise ValueError(f"a call is malformed: {error}") from None


def _tensor_to_json(spec: TensorSpec, arrays: dict[str, Array]) -> dict[str, Any]:
    form: dict[str, Any] = {"dtype": spec.dtype, "shape": list(spec.shape), "strides": list(spec.strides)}
    form |= {"offset": spec.offset, "device": spec.device} | {flag: True for flag in _FLAGS if getattr(spec, flag)}
    if spec.storage is not None:
        form["storage"] = spec.storage
    if spec.kept is not None:
        form["values"] = name = f"t{len(arrays)}"
        arrays[name] = np.ascontiguousarray(spec.unexpanded(spec.kept)).reshape(-1).view(np.uint8)
    elif spec.spread is not None:
        form["spread"] = list(spec.spread)
    return form


def _tensor_from_json(form: Any, arrays: Mapping[str, Array]) -> TensorSpec:
    shape, strides = (tuple(map(_natural, form[part])) for part in ("shape", "strides"))
    dtype = numpy_dtype(_of_type(form["dtype"], str))
    is_number = dtype.kind in "biufc" or dtype.type.__module__ == "ml_dtypes"
    if not is_number or dtype.name != form["dtype"] or len(shape) != len(strides):
        raise ValueError(f"there is no tensor of {form['dtype']} with the shape {shape} and the strides {strides}")
    flags: dict[str, Any] = {flag: _of_type(form.get(flag, False), bool) for flag in _FLAGS}
    spec = TensorSpec(dtype.name, shape, strides, _natural(form["offset"]), _of_type(form["device"], str), **flags)
    if max(spec.size, spec.offset + spec.span) > _MOST_ELEMENTS:
        raise ValueError(f"a tensor of the shape {shape} with the strides {strides} is too large")
    if "storage" in form:
        spec = spec._replace(storage=_natural(form["storage"]))
    if "values" in form:
        return spec._replace(kept=np.broadcast_to(arrays[form["values"]].view(dtype).reshape(spec.own_shape), shape))
    return spec._replace(spread=Spread(*map(float, form["spread"]))) if "spread" in form else spec


def _of_type(value: Any, kind: type) -> Any:
    if type(value) is not kind:
        raise ValueError(f"{value!r:.40} is no {kind.__name__}")
    return value


def _natural(value: Any) -> int:
    if _of_type(value, int) < 0:
        raise ValueError(f"{value} is negative")
    return int(value)
