# The least that a PrivateUse1 device needs, and two kernels. It passes `opshell lint --strict`.
backend: PrivateUse1
cpp_namespace: toy
supported:
  # Memory
  - empty.memory_format
  - empty_strided
  - _copy_from
  - _copy_from_and_resize
  - resize_
  # Views
  - view
  - as_strided
  - _reshape_alias
  # Kernels
  - add.Tensor
  - relu
