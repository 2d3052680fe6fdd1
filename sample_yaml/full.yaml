# A lazy backend that uses every key of torchgen's.
backend: XLA
class_name: CometFunctions
cpp_namespace: comet::lazy
use_out_as_primary: false
device_guard: true

# The lazy-tensor generator writes these kernels. They count as supported.
full_codegen:
  - abs
  - exp
  - tanh

ir_gen:
  - mm

supported:
  - _copy_from
  - _copy_from_and_resize
  - _local_scalar_dense
  - _reshape_alias
  - _to_copy
  - add.Tensor
  - as_strided
  - empty.memory_format
  - empty_strided
  - expand
  - mm  # tiled; falls back below 16 x 16
  - mul.Tensor
  - resize_
  - sum.dim_IntList
  - view

symint:
  - empty.memory_format
  - expand
  - view

# The device has a fused backward pass for these.
autograd:
  - max_pool2d
  - silu

non_native:
  - func: constant(Scalar value, ScalarType type) -> Tensor
    opkind: comet_constant
