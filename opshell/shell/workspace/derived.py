"""The kernels that compute one op of a group through another. They use only ATen, so they run on both engines."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from opshell.core.catalogue.facts import ACCUMULATING
from opshell.core.errors import OpRuntimeError
from opshell.core.trees import map_leaves

if TYPE_CHECKING:
    from opshell.core.catalogue import Group
    from opshell.shell.workspace.state import Workspace

_DTYPE_KINDS = ("bool", "int", "float", "complex")


class Deriver:
    def __init__(self, workspace: Workspace, key: str) -> None:
        self.engine = workspace.engine
        self.names = workspace.names
        self.key = key

    def kernel(self, op: str, group: Group) -> Callable[..., Any] | None:
        """The kernel for this member of the group; None if its results do not match the functional op's."""
        results = len(self.engine.schema(group.functional).returns)
        written = [argument for argument in self.engine.schema(op).arguments if argument.is_write]
        if op == group.functional:
            function = self._functional_from_out(op, group.out)
        elif len(written) != results:
            return None
        elif op == group.out:
            function = self._out_from_functional(op, group.functional)
        elif results == 1:
            function = self._inplace_from_functional(op, group.functional)
        else:
            return None
        return self._below_autograd(function)

    def _below_autograd(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """The layers above have seen this call once, and must not see its parts too."""
        key_set, parse_key = self.names.DispatchKeySet, self.names.parse_key
        layers = key_set(parse_key("AutogradCPU")) | key_set(parse_key("ADInplaceOrView"))
        exclude_keys = self.names.exclude_keys

        def derived(*args: Any, **kwargs: Any) -> Any:
            with exclude_keys(layers):
                return function(*args, **kwargs)

        return derived

    def _inplace_from_functional(self, op: str, functional: str) -> Callable[..., Any]:
        compute = self.engine.handle(functional)
        has_result = bool(self.engine.schema(op).returns)

        def inplace(target: Any, /, *args: Any, **kwargs: Any) -> Any:
            self._store(op, target, compute(target, *args, **kwargs), resize=False)
            return target if has_result else None

        return inplace

    def _out_from_functional(self, op: str, functional: str) -> Callable[..., Any]:
        compute, schema = self.engine.handle(functional), self.engine.schema(op)
        out_names = [argument.name for argument in schema.arguments if argument.is_out]
        # A factory's out= form takes these from `out`.
        options = {"dtype", "device"} & {argument.name for argument in self.engine.schema(functional).arguments}
        options -= {argument.name for argument in schema.arguments}

        def out(*args: Any, **kwargs: Any) -> Any:
            targets = tuple(kwargs.pop(name) for name in out_names)
            target = targets[0] if len(targets) == 1 else targets
            if schema.name in ACCUMULATING and kwargs.get("dtype") is None:
                kwargs["dtype"] = targets[0].dtype
            result = compute(*args, **kwargs, **{name: getattr(targets[0], name) for name in options})
            self._store(op, target, result, resize=True)
            return target if schema.returns else None

        return out

    def _functional_from_out(self, op: str, out: str) -> Callable[..., Any]:
        on_meta, compute = self.engine.handle(op), self.engine.handle(out)
        out_names = [argument.name for argument in self.engine.schema(out).arguments if argument.is_out]

        def functional(*args: Any, **kwargs: Any) -> Any:
            backend = self.engine.find_backend(self.key)
            device = backend.name if backend else self.key.lower()
            meta_kwargs = {name: self._like(value, "meta") for name, value in kwargs.items()}
            result = self._like(on_meta(*self._like(args, "meta"), **meta_kwargs), device)
            targets = result if len(out_names) > 1 else (result,)
            compute(*args, **kwargs, **dict(zip(out_names, targets, strict=True)))
            return result

        return functional

    def _like(self, value: Any, device: str) -> Any:
        """The value with an empty tensor on that device for each tensor in it."""

        def empty_like(tensor: Any) -> Any:
            return self.names.empty(tuple(tensor.shape), dtype=tensor.dtype, device=device)

        return map_leaves(empty_like, value, self.names.Tensor)

    def _store(self, op: str, target: Any, result: Any, *, resize: bool) -> None:
        if isinstance(target, list | tuple):
            for one_target, one_result in zip(target, result, strict=True):
                self._store(op, one_target, one_result, resize=resize)
            return
        if _kind(result.dtype) > _kind(target.dtype):
            raise OpRuntimeError(f"{op}: a result of type {result.dtype} cannot be written into {target.dtype}")
        if tuple(target.shape) != tuple(result.shape):
            if not resize:
                raise OpRuntimeError(f"{op}: a result of shape {list(result.shape)} does not fit {list(target.shape)}")
            self.engine.handle("aten::resize_")(target, list(result.shape))
        self.engine.handle("aten::copy_")(target, result)


def _kind(dtype: object) -> int:
    return next((rank for rank, kind in enumerate(_DTYPE_KINDS) if kind in str(dtype)), 0)
