"""What a new dispatcher starts with: ATen's ops, each layer's kernels for them, and the keys' fallbacks."""

from __future__ import annotations

from collections.abc import Sequence

from opshell.core import keys as key_bits
from opshell.core.catalogue import Catalogue, OpFacts
from opshell.core.errors import NoKernelError
from opshell.core.kernel_source import KernelSource
from opshell.core.op_names import FALLBACK
from opshell.engines.embedded.aten.registration import built_in_kernels
from opshell.engines.embedded.dispatch.kernels import source_of
from opshell.engines.embedded.dispatch.operator import Kernel, Link, Operator, Route
from opshell.engines.embedded.layers.autocast import autocast_kernel
from opshell.engines.embedded.layers.autograd.kernels import autograd, autograd_fallback
from opshell.engines.embedded.layers.backend_select import backend_select
from opshell.engines.embedded.layers.functionalize.kernels import functionalize_kernel
from opshell.engines.embedded.layers.inplace_or_view import inplace_or_view
from opshell.engines.embedded.tensor.devices import Device
from opshell.engines.embedded.tensor.runtime import Runtime


def _layer(link: Link, label: str) -> Kernel:
    return Kernel(link, source_of(link, label=label))


def _pass_on(op: Operator, keys: int) -> Route:
    return op.route(keys & key_bits.below(key_bits.walk(keys)[0]))


def _no_shape_rule(op: Operator, keys: int) -> Route:
    def refuse(*values: object) -> None:
        hint = f'register_fake("{op.full_name}", CALLABLE) gives it one'
        raise NoKernelError(
            f"{op.full_name} has no kernel for Meta, so the shapes of its results are unknown", hint=hint
        )

    return refuse


_FALLTHROUGH = Kernel(None, KernelSource("builtin", label="fallthrough"))
_AUTOGRAD_FALLBACK = _layer(autograd_fallback, "autograd fallback")
_FUNCTIONALIZE = _layer(functionalize_kernel, "functionalize")

# An ATen op gets the layer's kernel at each of these keys where PyTorch has one.
_LAYERS = {
    "Autograd": _layer(autograd, "autograd"),
    "ADInplaceOrView": _layer(inplace_or_view, "in-place or view"),
    "BackendSelect": _layer(backend_select, "backend select"),
    "Functionalize": _FUNCTIONALIZE,
    **dict.fromkeys((key for key in key_bits.BITS if key.startswith("Autocast")), _layer(autocast_kernel, "autocast")),
}

# PyTorch has layers at these keys that opshell has not. A call that is sent there goes on unchanged.
_ABSENT_LAYERS = (
    *("Python", "PythonTLSSnapshot", "PythonDispatcher", "PreDispatch", "Conjugate", "Negative", "ZeroTensor"),
    *("Tracer", "Batched", "BatchedNestedTensor", "FuncTorchBatched", "FuncTorchGradWrapper"),
    *("FuncTorchDynamicLayerFrontMode", "FuncTorchDynamicLayerBackMode"),
)
_WITH_AUTOGRAD = ("Other", "CPU", "CUDA", "XLA", "MPS", "XPU", "HPU", "Lazy", "MTIA", "MAIA", "PrivateUse1", "Meta")
_WITH_AUTOCAST = ("CPU", "CUDA", "MPS", "XPU", "MTIA", "MAIA")

_FALLBACKS = {
    **dict.fromkeys(_ABSENT_LAYERS, _layer(_pass_on, "passes on")),
    **dict.fromkeys(("BackendSelect", "ADInplaceOrView", "VmapMode", "FuncTorchVmapMode"), _FALLTHROUGH),
    **{f"Autograd{name}": _AUTOGRAD_FALLBACK for name in _WITH_AUTOGRAD},
    **{f"Autocast{name}": _FALLTHROUGH for name in _WITH_AUTOCAST},
    "Functionalize": _FUNCTIONALIZE,
    "Meta": _layer(_no_shape_rule, "no shape rule"),
}


class AtenOps:
    def __init__(self, catalogue: Catalogue) -> None:
        self._catalogue = catalogue

    def names(self) -> Sequence[str]:
        return self._catalogue.names()

    def overloads(self, name: str) -> Sequence[str]:
        return self._catalogue.overloads(name)

    def definition(self, name: str) -> OpFacts | None:
        return self._catalogue.get(name)

    def kernels(self, name: str) -> dict[str, Kernel]:
        facts = self._catalogue.get(name)
        if facts is None:
            return {}
        layered = [key for key in facts.runtime_keys if key in _LAYERS]
        layers = {key: _FALLTHROUGH if key in facts.fallthrough_keys else _LAYERS[key] for key in layered}
        return built_in_kernels(facts, self._catalogue) | layers


def new_runtime(catalogue: Catalogue) -> Runtime:
    runtime = Runtime(catalogue, AtenOps(catalogue), _complete_device)
    runtime.fallbacks.update({key: [kernel] for key, kernel in _FALLBACKS.items()})
    return runtime


def _complete_device(runtime: Runtime, device: Device) -> None:
    """Add the fallbacks that PyTorch leaves to the library of a backend that it does not ship."""
    for key, kernel in ((device.autograd_key, _AUTOGRAD_FALLBACK), (device.autocast_key, _FALLTHROUGH)):
        if key is not None and key not in runtime.fallbacks:
            runtime.register(FALLBACK, key, kernel)
