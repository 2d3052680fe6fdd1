"""A device with sound kernels in numpy, and two small models to train on it.

The kernels compute in float32 and in their own order, so they round otherwise than the CPU's do. The ops that they
leave out are served by a fallback of the device's own, which `verify` compares too.
"""

import numpy as np
import torch
from torch import nn
from torch.nn import functional as F


def widened(kernel):
    def run(first, *args, **kwargs):
        wide = [each.astype(np.float32) if isinstance(each, np.ndarray) else each for each in (first, *args)]
        result = kernel(*wide, **kwargs)
        return (
            tuple(each.astype(first.dtype) for each in result)
            if type(result) is tuple
            else np.asarray(result).astype(first.dtype)
        )

    return run


def softmax(x, dim, half_to_float=False):
    exponentials = np.exp(x - x.max(dim, keepdims=True))
    return exponentials / exponentials.sum(dim, keepdims=True)


def log_softmax(x, dim, half_to_float=False):
    shifted = x - x.max(dim, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(dim, keepdims=True))


def layer_norm(x, shape, weight, bias, eps):
    mean, scale = x.mean(-1, keepdims=True), 1 / np.sqrt(x.var(-1, keepdims=True) + np.float32(eps))
    return (x - mean) * scale * weight + bias, mean, scale


def gelu(x, *, approximate):
    assert approximate == "tanh"
    return 0.5 * x * (1 + np.tanh(0.7978845608 * (x + 0.044715 * x * x * x)))


def total(x, dim, keepdim, *, dtype):
    """One term after another, as a plain loop would."""
    for axis in dim or range(x.ndim):
        x = np.take(np.cumsum(x, axis), [-1], axis)
    return x if keepdim else x.squeeze(tuple(dim or range(x.ndim)))


KERNELS = {
    "mm": widened(lambda a, b: a @ b),
    "bmm": widened(lambda a, b: a @ b),
    "addmm": widened(lambda c, a, b, *, beta, alpha: beta * c + alpha * (a @ b)),
    "_softmax": widened(softmax),
    "_log_softmax": widened(log_softmax),
    "_softmax_backward_data": widened(lambda grad, y, dim, dtype: y * (grad - (grad * y).sum(dim, keepdims=True))),
    "native_layer_norm": widened(layer_norm),
    "gelu": widened(gelu),
    "relu": widened(lambda x: np.maximum(x, 0)),
    "tanh": widened(np.tanh),
    "threshold_backward": widened(lambda grad, x, threshold: np.where(x > threshold, grad, 0)),
    "sum.dim_IntList": widened(total),
}
SETUP = """
from support import toy_models
backend toy
fallback toy:
    return engine.cpu_fallback(op, *args, **kwargs)
""" + "".join(f"impl {op} toy toy_models.KERNELS[{op!r}]\n" for op in KERNELS)


class Block(nn.Module):
    def __init__(self, width, heads):
        super().__init__()
        self.heads = heads
        self.norm, self.qkv = nn.LayerNorm(width), nn.Linear(width, 3 * width)
        self.softmax = nn.Softmax(-1)
        self.mlp = nn.Sequential(nn.Linear(width, 4 * width), nn.GELU("tanh"), nn.Linear(4 * width, width))

    def forward(self, x):
        q, k, v = self.qkv(self.norm(x)).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        mask = torch.full((x.shape[1],) * 2, torch.finfo(x.dtype).min, dtype=x.dtype, device=x.device).triu(1)
        x = x + (self.softmax(q @ k.mT / 4 + mask) @ v).transpose(1, 2).flatten(2)
        return x + self.mlp(x)


class Transformer(nn.Module):
    def __init__(self, width=32):
        super().__init__()
        self.embed = nn.Embedding(50, width)
        self.blocks = nn.Sequential(Block(width, 2), Block(width, 2))
        self.head = nn.Linear(width, 50)

    def forward(self, tokens):
        return self.head(self.blocks(self.embed(tokens)))[:, -1]

    def batch(self, dtype):
        return torch.randint(50, (4, 24))


class ConvNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(2))
        self.body = nn.Sequential(nn.Conv2d(8, 16, 3, stride=2), nn.BatchNorm2d(16), nn.ReLU(), nn.Dropout(0.1))
        self.head = nn.Linear(16, 10)

    def forward(self, images):
        return self.head(self.body(self.stem(images)).mean((2, 3)))

    def batch(self, dtype):
        return torch.randn(4, 3, 16, 16).to(dtype)


def train(kind, dtype=torch.float32, steps=1):
    """Gives the last loss and the model."""
    torch.manual_seed(0)
    model = kind().to("toy", dtype)
    optimizer = torch.optim.SGD(model.parameters(), 0.05, momentum=0.9)
    for _ in range(steps):
        optimizer.zero_grad()
        loss = F.cross_entropy(model(model.batch(dtype).to("toy")), torch.randint(10, (4,)).to("toy"))
        loss.backward()
        optimizer.step()
    return loss.item(), model
