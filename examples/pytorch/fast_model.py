"""The same step with a replaced CPU kernel, which only approximates GELU."""

import torch
from model import step


def gelu(self, *, approximate="none"):
    return self * torch.sigmoid(1.702 * self)


kernels = torch.library.Library("aten", "IMPL")
kernels.impl("gelu", gelu, "CPU")
step()
