# Written for an older PyTorch. `opshell lint --fix` gives a file that torchgen accepts.
backend: Lazy
cpp_namespace: relic
supported:
- abs
- add.Tensor
  - addmm
- aten::bmm
- _cat
- cos
- cos
- eig  # replaced by linalg_eig
- linear
- mul.tensor
- sin
symint:
- abs
- view
autograd:
- lstsq
