"""Simulated devices: one for each backend key."""

from __future__ import annotations

from opshell.core import keys as key_bits
from opshell.core.keys import BITS


class Device:
    def __init__(self, backend: str) -> None:
        self.backend = backend
        self.type = key_bits.device_name(backend)
        self.index = None if backend in ("CPU", "Meta") else 0
        self.is_meta = backend == "Meta"
        self.autocast_key = f"Autocast{backend}" if f"Autocast{backend}" in BITS else None
        # HIP and VE have autograd keys, but PyTorch gives their tensors AutogradOther.
        self.autograd_key = "AutogradOther" if backend in ("HIP", "VE") else key_bits.autograd_key(backend)
        self.inference_keys = BITS[backend] | BITS.get(f"Autocast{backend}", 0)
        self.keys = self.inference_keys | BITS["ADInplaceOrView"] | BITS[self.autograd_key]

    def new_tensor_keys(self, call_keys: int) -> int:
        """The keys of a tensor that a call with these keys creates."""
        return self.inference_keys if call_keys & key_bits.INFERENCE else self.keys

    def __deepcopy__(self, memo: object) -> Device:
        return self

    def __str__(self) -> str:
        return self.type if self.index is None else f"{self.type}:{self.index}"

    def __repr__(self) -> str:
        return f"device(type={self.type!r}{'' if self.index is None else f', index={self.index}'})"
