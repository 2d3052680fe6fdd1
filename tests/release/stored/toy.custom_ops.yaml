# Written by opshell (format 1) for the device toy.

- func: user::axpy(Tensor x, Tensor y, *, float alpha=1.0) -> Tensor
  dispatch:
    PrivateUse1: axpy
