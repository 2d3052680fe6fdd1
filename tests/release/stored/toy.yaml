# Written by opshell (format 1) for the device toy.
backend: PrivateUse1
cpp_namespace: torch_toy
supported:
  - relu
