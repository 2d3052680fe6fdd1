"""A custom op with a common fault: its kernel takes its input to be contiguous."""

import torch


@torch.library.custom_op("myops::double", mutates_args=())
def double(x: torch.Tensor) -> torch.Tensor:
    flat = x.as_strided((x.numel(),), (1,))
    return (2 * flat).view(x.shape)


double.register_fake(lambda x: x.new_empty(x.shape))
double.register_autograd(lambda ctx, grad: 2 * grad)
