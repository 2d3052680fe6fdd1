"""The PyTorch engine's `Transforms`. The compiler is imported by the first method that needs it."""

from __future__ import annotations

import contextlib
import importlib
import logging
import sys
import types
import warnings
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any

from opshell.core.trees import labelled, leaves, map_leaves
from opshell.engines.pytorch import private
from opshell.engines.pytorch.memory import name_of
from opshell.engines.pytorch.private import compiler, torch
from opshell.engines.transforms import CannotFake, FakeResult, Kept, OpFunction, Prediction

# PyTorch says this in a dozen exception types, most of them plain RuntimeErrors.
_NEEDS_DATA = (
    *("DataDependent", "data-dependent", "DynamicOutputShape", "numpy", "data pointer", "data_ptr", "tolist"),
    *("Meta storage", "meta tensor", "data is not allocated", "doesn't have storage"),
)


class PyTorchTransforms:
    def load(self, *, compiling: bool = True) -> None:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # they warn as they are imported, and a test suite may forbid warnings
            compiler.load(compiling)
            if compiling:
                with contextlib.suppress(ImportError):  # `opcheck` reports it
                    importlib.import_module("torch.testing._internal.optests")

    def has_fake_kernel(self, op: str) -> bool:
        return bool(compiler.has_fake_kernel(private.overload(op)))

    def predict(self, op: str, args: Sequence[Any], kwargs: Mapping[str, Any], *, symbolic: bool) -> Prediction:
        mode = compiler.fake_mode(symbolic)
        try:
            call = map_leaves(
                lambda real: mode.from_tensor(real, static_shapes=not symbolic), (list(args), kwargs), torch.Tensor
            )
        except Exception as error:
            raise CannotFake(str(error)) from error
        fakes = leaves(call, torch.Tensor)
        sizes = {(position, dim): size for position, fake in enumerate(fakes) for dim, size in enumerate(fake.shape)}
        free = [place for place, size in sizes.items() if not compiler.is_constant(size)]
        storages = [compiler.storage_id(fake) for fake in fakes]
        with _without_logging(), compiler.faking(mode):
            result = private.overload(op)(*call[0], **call[1])

        def described(value: Any) -> Any:
            if not isinstance(value, torch.Tensor):
                return value
            strides = [compiler.size_or_range(stride) for stride in value.stride()]
            known = tuple(stride for stride in strides if isinstance(stride, int))
            storage = compiler.storage_id(value)
            return FakeResult(
                tuple(compiler.size_or_range(size) for size in value.shape),
                known if len(known) == len(strides) else None,
                name_of(value.dtype),
                value.device.type,
                storages.index(storage) if storage in storages else None,
            )

        frozen = tuple(place for place in free if compiler.is_constant(sizes[place]))
        return Prediction([(label, described(leaf)) for label, leaf in labelled("result", result)], frozen)

    def compiled(self, op: str) -> OpFunction:
        # The compiler keeps its graphs, and counts recompilations, by code object. Each op gets a new one.
        fresh = types.FunctionType(_call.__code__.replace(), _call.__globals__)
        function = torch.compile(fresh, backend="aot_eager", dynamic=True, fullgraph=True)

        def run(*args: Any, **kwargs: Any) -> Any:
            with self.compiler_settings():
                return function(private.overload(op), args, kwargs)

        return run

    @contextlib.contextmanager
    def compiler_settings(self) -> Iterator[None]:
        with _without_logging(), compiler.compiling():
            yield

    def without_compiling(self) -> Any:
        is_in_use = "torch._dynamo" in sys.modules  # setting the stance would import it, which takes seconds
        return torch.compiler.set_stance("eager_on_recompile") if is_in_use else contextlib.nullcontext()

    def exported(self, op: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> OpFunction:
        call = _of_tensors(op, args, kwargs)

        class Call(torch.nn.Module):  # type: ignore[misc]
            def forward(self, tensors: list[torch.Tensor]) -> Any:
                return call(*tensors)

        tensors = leaves((list(args), kwargs), torch.Tensor)
        shapes = [dict.fromkeys(range(tensor.dim()), torch.export.Dim.AUTO) for tensor in tensors]
        with _without_logging():
            module = torch.export.export(Call(), (tensors,), dynamic_shapes=(shapes,), strict=False).module()
        return lambda *args, **kwargs: module(leaves((args, kwargs), torch.Tensor))

    def vmapped(self, op: str, in_dims: Sequence[int | None]) -> OpFunction:
        def run(*args: Any, **kwargs: Any) -> Any:
            call, results = _of_tensors(op, args, kwargs), []

            def tensors_of_result(*tensors: torch.Tensor) -> list[torch.Tensor]:
                results.append(call(*tensors))  # vmap takes no None or number among the results
                return leaves(results, torch.Tensor)

            batched = iter(torch.vmap(tensors_of_result, tuple(in_dims))(*leaves((args, kwargs), torch.Tensor)))
            return map_leaves(lambda _: next(batched), results[0], torch.Tensor)

        return run

    def opcheck(
        self, op: str, args: Sequence[Any], kwargs: Mapping[str, Any], tests: Sequence[str]
    ) -> dict[str, Exception]:
        with _without_logging():
            found = torch.library.opcheck(
                private.overload(op), tuple(args), dict(kwargs), test_utils=tuple(tests), raise_exception=False
            )
        return {test: outcome for test, outcome in (found or {}).items() if isinstance(outcome, Exception)}

    def needs_data(self, error: BaseException) -> bool:
        text = f"{type(error).__name__} {error}"
        cause = error.__cause__ or error.__context__
        return any(words in text for words in _NEEDS_DATA) or (cause is not None and self.needs_data(cause))

    def load_opinfo(self) -> None:
        from opshell.engines.pytorch.private import opinfo

        opinfo.op_infos()

    def opinfo_calls(
        self, ops: Collection[str], dtype: str | None, keep: Callable[[dict[str, Any]], Kept]
    ) -> list[Kept]:
        from opshell.engines.pytorch import opinfo

        return opinfo.sample_calls(ops, dtype, keep) if dtype else opinfo.invalid_calls(ops, keep)


def _call(op: OpFunction, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    return op(*args, **kwargs)


def _of_tensors(op: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> OpFunction:
    """The call as a function of its tensors alone."""

    def call(*tensors: torch.Tensor) -> Any:
        given = iter(tensors)
        new_args, new_kwargs = map_leaves(lambda _: next(given), (list(args), kwargs), torch.Tensor)
        return private.overload(op)(*new_args, **new_kwargs)

    return call


@contextlib.contextmanager
def _without_logging() -> Iterator[None]:
    """Fake tensors and the compiler log each exception that they raise."""
    silenced = logging.root.manager.disable
    logging.disable()
    try:
        yield
    finally:
        logging.disable(silenced)
