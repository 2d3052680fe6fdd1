"""The aspects that run an op under one of PyTorch's transforms: `fake`, `compile`, `autocast` and `vmap`."""
