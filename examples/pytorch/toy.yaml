backend: PrivateUse1
cpp_namespace: toy
supported:
  - addmm
  - mm
  - add.Tensor
  - gelu
