"""What Functionalize does with each kind of op: composites, views, writes, and the rest."""

from __future__ import annotations

from typing import Any

from opshell.core.errors import OpRuntimeError, UnsupportedError
from opshell.core.keys import highest_backend
from opshell.core.precedence import IMPLICIT
from opshell.engines.embedded.aten.variants import variant_route
from opshell.engines.embedded.dispatch.operator import Operator, Route
from opshell.engines.embedded.layers.functionalize.overlaps import minding_overlaps
from opshell.engines.embedded.layers.functionalize.tensors import FunctionalTensor, Root, on_plain_tensors, unwrap, wrap
from opshell.engines.embedded.layers.functionalize.twins import derive_on_first_use
from opshell.engines.embedded.layers.functionalize.views import Step
from opshell.engines.embedded.layers.inplace_or_view import written
from opshell.engines.embedded.tensor.array_kernels import map_tensors
from opshell.engines.embedded.tensor.runtime import Runtime, runtime_of
from opshell.engines.embedded.tensor.tensor import Tensor
from opshell.engines.functional_twins import why_no_twin


def functional_route(op: Operator, keys: int) -> Route:
    served_from, kernel = op.lookup(highest_backend(keys) or "Undefined")
    if served_from == IMPLICIT and kernel is not None and kernel.link is not None:
        return kernel.link(op, keys)  # the ops that it calls come through this layer one by one
    if op.schema.is_mutable and op.full_name not in runtime_of(op).catalogue and why_no_twin(op.schema) is None:
        return lambda *values: derive_on_first_use(op).route(keys)(*values)
    if op.schema.is_mutable:
        route = minding_overlaps(op, _writing(op, keys))
    else:
        route = _viewing(op) if op.is_view and op.full_name != "aten::lift_fresh" else _computing(op)

    def guarded(*values: Any) -> Any:
        with on_plain_tensors(runtime_of(op)):
            return route(*values)

    return guarded


def _computing(op: Operator) -> Route:
    return lambda *values: map_tensors(wrap, op.dispatch(unwrap(values)))


def _viewing(op: Operator) -> Route:
    def route(parent: Any, *rest: Any) -> Any:
        plain_rest = unwrap(rest)
        result = op.dispatch((unwrap(parent), *plain_rest))
        if not isinstance(parent, FunctionalTensor):
            return result

        def view(plain: Tensor, index: int | None = None) -> Tensor:
            return wrap(plain, parent.root, (*parent.steps, Step(op, plain_rest, index)))

        return view(result) if isinstance(result, Tensor) else [view(each, i) for i, each in enumerate(result)]

    return route


def _writing(op: Operator, keys: int) -> Route:
    runtime = runtime_of(op)
    facts = runtime.catalogue.get(op.full_name)
    twin = runtime.find(facts.functional or "") if facts and facts.kind in ("inplace", "out") else None
    if facts and "inplace_view" in facts.tags:
        functional = _moving(op, twin)
    elif twin is not None and twin.lookup(highest_backend(keys) or "CPU")[1] is not None:
        functional = variant_route(op, twin, lambda values: twin.dispatch(unwrap(values)), _store)
    else:
        functional = _writing_to_clones(op)

    def route(*values: Any) -> Any:
        # A tensor from outside the program is nobody's to write back later, so it is written now.
        if not any(isinstance(tensor, FunctionalTensor) for tensor in written(op, values)):
            return op.dispatch(unwrap(values))
        return functional(*values)

    return route


def _store(runtime: Runtime, target: Tensor, value: Tensor) -> None:
    value = value if value.dtype is target.dtype else value.to(target.dtype)
    if not isinstance(target, FunctionalTensor):
        target.resize_(value.shape).copy_(value)
    elif target.shape == value.shape:
        target.write(value)
    elif target.steps:
        raise OpRuntimeError("functionalize cannot resize a view")
    else:
        target.show(value, Root(value), ())


def _writing_to_clones(op: Operator) -> Route:
    """The route for an op that has no functional form and can be given none. It runs the op on clones."""

    def route(*values: Any) -> Any:
        targets = {id(tensor): tensor for tensor in written(op, values)}
        clones = {key: unwrap(tensor).clone() for key, tensor in targets.items()}
        result = op.dispatch(map_tensors(lambda t: clones[id(t)] if id(t) in clones else unwrap(t), values))
        for key, clone in clones.items():
            _store(runtime_of(op), targets[key], clone)
        originals = {id(clone): targets[key] for key, clone in clones.items()}
        return map_tensors(lambda tensor: originals[id(tensor)] if id(tensor) in originals else wrap(tensor), result)

    return route


def _sharing(target: FunctionalTensor, source: Tensor) -> Tensor:
    source = source if isinstance(source, FunctionalTensor) else wrap(source)
    return target.show(source.read(), source.root, source.steps)


def _moving(op: Operator, view: Operator | None) -> Route:
    """The route for an op such as `t_`, which changes only a tensor's shape and strides."""
    if op.full_name == "aten::set_.source_Tensor":
        return _sharing
    if view is None or not view.is_view:
        if op.schema.name not in ("aten::resize_", "aten::resize_as_"):
            raise UnsupportedError(f"functionalize cannot follow {op.full_name}")
        return _writing_to_clones(op)

    def route(target: FunctionalTensor, *rest: Any) -> Tensor:
        step = Step(view, rest)
        return target.show(step.apply(target.read()), target.root, (*target.steps, step))

    return route
