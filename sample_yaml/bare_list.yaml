# A vendor's dialect: a bare list in the manner of native_functions.yaml.

- func: abs
  dispatch:
    PrivateUse1: AbsKernel

- func: add.Tensor
- func: add.out
  structured: True
  dispatch:
    PrivateUse1, QuantizedPrivateUse1: AddOut

- func: coalesce
  dispatch:
    SparsePrivateUse1: Coalesce

- func: fused_gate
  dispatch:
    PrivateUse1: FusedGate
