"""Which keys an ATen op's rule is registered to, following what PyTorch registers."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from opshell.core.catalogue import Catalogue, OpFacts
from opshell.core.errors import OpRuntimeError
from opshell.core.kernel_source import KernelSource
from opshell.core.keys import BACKENDS
from opshell.core.precedence import EXPLICIT, IMPLICIT, NON_FUNCTIONAL
from opshell.engines.embedded.aten import variants
from opshell.engines.embedded.aten.layouts import (
    elementwise_strides,
    follows_channels,
    meta_image_strides,
    with_contiguous_results,
    with_image_results,
)
from opshell.engines.embedded.aten.rules import Rule, find_rule
from opshell.engines.embedded.dispatch.kernels import source_of
from opshell.engines.embedded.dispatch.operator import Kernel, Operator, Route, leaf
from opshell.engines.embedded.tensor.array_kernels import (
    NUMPY_ERRORS,
    QUIET,
    as_arrays,
    as_refusal,
    built_in_array_kernel,
    tensors_in,
)
from opshell.engines.embedded.tensor.dtypes import Array
from opshell.engines.embedded.tensor.geometry import contiguous_strides
from opshell.engines.embedded.tensor.runtime import runtime_of


def built_in_kernels(facts: OpFacts, catalogue: Catalogue) -> dict[str, Kernel]:
    rule = find_rule(facts.name)
    if rule is not None:
        kernels = _from_rule(facts, rule)
        writer = _writer_of(facts, catalogue) if rule.style == "arrays" and rule.meta else None
        return kernels if writer is None else {EXPLICIT: variants.through_writer(writer, kernels["Meta"])}
    # Where a group's op also writes its inputs, as batch norm does, the out= form must write them too.
    model = (facts.group and facts.group.mutable) or facts.functional
    functional = catalogue[model] if model and facts.kind in ("inplace", "out") else None
    rule = functional and find_rule(functional.name)
    if functional is None or rule is None or "inplace_view" in facts.tags:
        return {}
    key = _composite_key(facts)
    if key is not None:
        return {key: variants.through_dispatcher(functional.name)}
    kernels = _from_rule(functional, rule)
    if _composite_key(functional) in kernels and rule.decomposition is None:
        return dict.fromkeys(("CPU", "Meta"), variants.through_dispatcher(functional.name))
    return {key: variants.from_kernel(functional.name, kernel) for key, kernel in kernels.items() if key in BACKENDS}


def _writer_of(facts: OpFacts, catalogue: Catalogue) -> str | None:
    """The in-place or out= form that a backend must implement, where PyTorch's functional op only calls that."""
    if facts.kind != "functional" or facts.group is None or facts.structured or "CPU" in facts.keys:
        return None
    forms = (name for name in (facts.group.inplace, facts.group.out) if name and EXPLICIT in facts.keys)
    return next((name for name in forms if "CPU" in catalogue[name].keys), None)


def _composite_key(facts: OpFacts) -> str | None:
    # PyTorch also gives each structured op a NonFunctional composite that calls its out= form. Here a missing
    # kernel is better reported under the functional name, the one that belongs in a backend's yaml.
    keys = (IMPLICIT, EXPLICIT) if facts.structured else (IMPLICIT, EXPLICIT, NON_FUNCTIONAL)
    return next((key for key in keys if key in facts.keys), None)


def _from_rule(facts: OpFacts, rule: Rule) -> dict[str, Kernel]:
    source = source_of(getattr(rule.function, "__wrapped__", rule.function))
    composite_key = _composite_key(facts)
    if rule.style == "composite":
        return dict.fromkeys([composite_key] if composite_key else ["CPU", "Meta"], _composite_kernel(rule.function))
    if rule.style == "primitive":
        kernel = Kernel(lambda op, keys: leaf(partial(rule.function, runtime_of(op))), source)
        if not rule.everywhere:
            return {"CPU": kernel, "Meta": kernel}
        return dict.fromkeys([composite_key] if composite_key in (IMPLICIT, EXPLICIT) else BACKENDS, kernel)
    is_elementwise = rule.elementwise or "pointwise" in facts.tags
    keeps_layout = is_elementwise or facts.kind in ("inplace", "out")
    function = rule.function if keeps_layout else with_contiguous_results(rule.function)
    function = with_image_results(function) if follows_channels(facts.name) else function
    kernels = {"CPU": built_in_array_kernel(function, source, rule.on_floats)}
    if rule.meta is not None:
        kernels["Meta"] = _meta_kernel(
            rule.meta, source._replace(label="shape rule"), function if is_elementwise else None
        )
    if rule.decomposition is not None and composite_key is not None:
        kernels[composite_key] = _composite_kernel(rule.decomposition)
    return kernels


def _composite_kernel(function: Callable[..., Any]) -> Kernel:
    return Kernel(lambda op, keys: partial(function, runtime_of(op).aten), source_of(function))


def _meta_kernel(
    shape_rule: Callable[..., Any], source: KernelSource, elementwise: Callable[..., Any] | None
) -> Kernel:
    def link(op: Operator, keys: int) -> Route:
        runtime, is_for_images = runtime_of(op), follows_channels(op.full_name)
        wants_one_device = elementwise is not None or op.full_name == "aten::cat"

        def allocate(result: Any, values: tuple[Any, ...]) -> Any:
            if isinstance(result, list | tuple):
                return type(result)([allocate(item, values) for item in result])
            if not hasattr(result, "__array_interface__"):
                return result
            if op.schema.is_mutable and (written := _owner(result, values)) is not None:
                return written
            shape = result.shape
            if elementwise:
                stride = elementwise_strides(elementwise, values, shape)
            else:
                stride = meta_image_strides(values, shape) if is_for_images else contiguous_strides(shape)
            return runtime.allocate(shape, stride, result.dtype, runtime.meta)

        def route(*values: Any) -> Any:
            if wants_one_device:
                _require_all_on_meta(op, list(tensors_in(values)))
            try:
                return QUIET.copy().run(lambda: allocate(shape_rule(*as_arrays(values)), values))
            except NUMPY_ERRORS as error:
                raise as_refusal(op, error) from None

        return leaf(route)

    return Kernel(link, source)


def _require_all_on_meta(op: Operator, tensors: list[Any]) -> None:
    """All tensors must be on meta, or none of them: other devices' kernels also use shape rules to allocate results."""
    strays = [tensor.device for tensor in tensors if tensor.ndim and not tensor.is_meta]
    if strays and any(tensor.is_meta for tensor in tensors):
        message = f"{op.full_name} got tensors on two devices, meta and {strays[0]}"
        raise OpRuntimeError(message, hint='move them all with .to("meta")')


def _owner(array: Array, values: tuple[Any, ...]) -> Any:
    return next((tensor for tensor in tensors_in(values) if tensor._array is array), None)
