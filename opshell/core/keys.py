"""PyTorch 2.13's dispatch keys by name, and their bits.

A key set is an int: one bit for each backend, and above those one for each functionality, in order of priority.
A per-backend key such as AutogradXLA is two bits, the functionality's and the backend's.
"""

from __future__ import annotations

from functools import lru_cache

BACKENDS = (
    *("CPU", "CUDA", "HIP", "XLA", "MPS", "IPU", "XPU", "HPU", "VE", "Lazy", "MTIA", "MAIA"),
    *("PrivateUse1", "PrivateUse2", "PrivateUse3", "Meta"),
)

# Lowest priority first.
FUNCTIONALITIES = (
    *("Dense", "FPGA", "Vulkan", "Metal", "Quantized", "CustomRNGKeyId", "MkldnnCPU", "Sparse", "SparseCsr"),
    *("NestedTensor", "BackendSelect", "Fake", "Python", "FuncTorchDynamicLayerBackMode", "Functionalize"),
    *("Conjugate", "Negative", "ZeroTensor", "ADInplaceOrView"),
    *("AutogradOther", "AutogradFunctionality", "AutogradNestedTensor", "Tracer"),
    *("AutocastCPU", "AutocastMTIA", "AutocastMAIA", "AutocastXPU", "AutocastIPU", "AutocastHPU", "AutocastXLA"),
    *("AutocastMPS", "AutocastCUDA", "AutocastPrivateUse1"),
    *("FuncTorchBatched", "BatchedNestedTensor", "FuncTorchVmapMode", "Batched", "VmapMode", "FuncTorchGradWrapper"),
    *("DeferredInit", "PythonTLSSnapshot", "FuncTorchDynamicLayerFrontMode"),
    *("TESTING_ONLY_GenericWrapper", "TESTING_ONLY_GenericMode", "PreDispatch", "PythonDispatcher"),
)

# The functionalities that have a key for each backend, with the prefix of those keys' names.
PER_BACKEND = {
    "Dense": "",
    "Quantized": "Quantized",
    "Sparse": "Sparse",
    "SparseCsr": "SparseCsr",
    "NestedTensor": "NestedTensor",
    "AutogradFunctionality": "Autograd",
}

ALIAS_KEYS = (
    "Autograd",
    "CompositeImplicitAutograd",
    "FuncTorchBatchedDecomposition",
    "CompositeImplicitAutogradNestedTensor",
    "CompositeExplicitAutograd",
    "CompositeExplicitAutogradNonFunctional",
)

BACKEND_BIT = {backend: 1 << index for index, backend in enumerate(BACKENDS)}
FUNCTIONALITY_BIT = {name: 1 << index for index, name in enumerate(FUNCTIONALITIES, len(BACKENDS))}
ALL_BACKENDS = (1 << len(BACKENDS)) - 1
ALL_KEYS = (1 << len(BACKENDS) + len(FUNCTIONALITIES)) - 1

# Not keys, but carried in the same int, so that a kernel is chosen once for each case and tests for neither.
NEEDS_GRAD = ALL_KEYS + 1  # set on tensors that require grad; `no_grad` masks it
INFERENCE = NEEDS_GRAD << 1  # set on the thread by `inference_mode`
FLAGS = NEEDS_GRAD | INFERENCE


def _runtime_bits() -> dict[str, int]:
    bits: dict[str, int] = {}
    for name, bit in reversed(FUNCTIONALITY_BIT.items()):
        if name in PER_BACKEND:
            bits |= {PER_BACKEND[name] + backend: bit | BACKEND_BIT[backend] for backend in reversed(BACKENDS)}
        else:
            bits[name] = bit
    return bits | {"Undefined": 0}


_RUNTIME_BITS = _runtime_bits()
RUNTIME_KEYS = tuple(_RUNTIME_BITS)  # highest priority first; a call with no key at all takes Undefined
BITS = FUNCTIONALITY_BIT | _RUNTIME_BITS
FUNCTIONALIZE = BITS["Functionalize"]

AUTOGRAD = BITS["AutogradOther"] | BITS["AutogradFunctionality"] | BITS["AutogradNestedTensor"]
AUTOCAST = sum(bit for name, bit in FUNCTIONALITY_BIT.items() if name.startswith("Autocast"))
DEFAULT_INCLUDED = BITS["BackendSelect"] | BITS["ADInplaceOrView"]
DEFAULT_EXCLUDED = AUTOCAST


def highest_backend(keys: int) -> str | None:
    backends = keys & ALL_BACKENDS
    return BACKENDS[backends.bit_length() - 1] if backends else None


def walk(keys: int) -> list[str]:
    """The keys that a call dispatches through, highest first: for each functionality, that of the highest backend."""
    backend = highest_backend(keys)
    names = []
    functionalities = (keys & ALL_KEYS) >> len(BACKENDS)
    while functionalities:
        index = functionalities.bit_length() - 1
        functionalities ^= 1 << index
        name = FUNCTIONALITIES[index]
        if name not in PER_BACKEND:
            names.append(name)
        elif backend:
            names.append(PER_BACKEND[name] + backend)
    return names


@lru_cache(maxsize=1024)
def names_of(keys: int) -> tuple[str, ...]:
    """Every runtime key in the set, highest priority first."""
    return tuple(name for name, bits in _RUNTIME_BITS.items() if bits and keys & bits == bits)


def bits_of(*names: str) -> int:
    keys = 0
    for name in names:
        keys |= BITS[name]
    return keys


def functionality_of(key: str) -> int:
    """What excluding a key takes from a set. Backend bits stay, so excluding AutogradCPU excludes AutogradXLA too."""
    return BITS[key] & ~ALL_BACKENDS


def below(key: str) -> int:
    """A mask that keeps the functionalities under the key's, all backends, and the flags."""
    return max(functionality_of(key) - 1, ALL_BACKENDS) | FLAGS


def device_name(backend: str) -> str:
    """The name that a backend's device has until somebody renames it."""
    return "privateuseone" if backend == "PrivateUse1" else backend.lower()


def autograd_key(backend: str) -> str:
    return f"Autograd{backend}" if backend in BACKEND_BIT else "AutogradOther"


def has_memory(key: str) -> bool:
    """Whether the key is a backend whose tensors hold data, so that kernels can be given arrays."""
    return key in BACKEND_BIT and key != "Meta"


_BY_LOWERCASE = {name.lower(): name for name in (*RUNTIME_KEYS, *ALIAS_KEYS)} | {"privateuseone": "PrivateUse1"}


def find_key(text: str) -> str | None:
    """The runtime or alias key with this name in any letter case, or the key of the built-in device so named."""
    return _BY_LOWERCASE.get(text.lower())
