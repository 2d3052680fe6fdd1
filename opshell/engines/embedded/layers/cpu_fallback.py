"""Running a device's op with the CPU's kernel.

The CPU sees the device's own memory rather than copies. So no write is lost, through views and overlapping arguments
either, and a result that aliases an argument goes on doing so.
"""

from __future__ import annotations

from typing import Any

from opshell.core.errors import OpRuntimeError
from opshell.core.keys import BITS
from opshell.engines.embedded.dispatch.operator import Operator
from opshell.engines.embedded.layers.inplace_or_view import written
from opshell.engines.embedded.tensor.array_kernels import map_tensors, tensors_in
from opshell.engines.embedded.tensor.devices import Device
from opshell.engines.embedded.tensor.runtime import runtime_of
from opshell.engines.embedded.tensor.tensor import Tensor


def cpu_fallback(op: Operator, /, *args: Any, **named: Any) -> Any:
    runtime = runtime_of(op)
    values = op.signature.bind(args, named)
    places = [*(value for value in values if isinstance(value, Device)), *(t.device for t in tensors_in(values))]
    device = next((place for place in places if place is not runtime.cpu), None)
    if device is None or runtime.meta in places:
        where = "is already on the CPU" if device is None else "has meta tensors, which have no data"
        raise OpRuntimeError(f"the CPU fallback cannot serve this call of {op.full_name}: it {where}")
    hosts: dict[int, Tensor] = {}
    originals: dict[int, Tensor] = {}

    def to_cpu(tensor: Tensor) -> Tensor:
        if id(tensor) not in hosts:
            keys = runtime.cpu.inference_keys if tensor.is_inference() else runtime.cpu.keys
            host = hosts[id(tensor)] = tensor._alias(keys)
            originals[id(host)] = tensor
        return hosts[id(tensor)]

    def to_device(tensor: Tensor) -> Tensor:
        if id(tensor) in originals:
            return originals[id(tensor)]
        return tensor._alias(device.new_tensor_keys(runtime.local.included))

    on_cpu = [runtime.cpu if isinstance(value, Device) else map_tensors(to_cpu, value) for value in values]
    result = op.redispatch_values(BITS["CPU"], on_cpu)
    if op.schema.is_mutable:  # an out= op may have resized its argument
        for target in written(op, values):
            host = hosts[id(target)]
            if not target.is_set_to(host):
                target._place(host.untyped_storage(), *host._placement())
    return map_tensors(to_device, result)
