# A vendor's dialect: no settings, and a list for each namespace.
aten:
  - func: abs
  - func: cat
    structured_delegate: cat.out
  - func: cat.out
    structured: True
  - func: gru.input
    custom_autograd: True
  - func: neg(Tensor self) -> Tensor
  - func: tril(Tensor self) -> Tensor

imaging:
  - func: blur(Tensor image, float sigma) -> Tensor
