"""One training step of a small transformer. It knows nothing of opshell."""

import torch
from torch import nn


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(100, 64)
        self.blocks = nn.Sequential(*(nn.TransformerEncoderLayer(64, 4, 256, 0.0, "gelu") for _ in range(4)))
        self.head = nn.Linear(64, 100)

    def forward(self, tokens):
        return self.head(self.blocks(self.embed(tokens)))


def step():
    torch.manual_seed(0)
    tokens = torch.randint(100, (16,))
    loss = nn.functional.cross_entropy(Model()(tokens), tokens)
    loss.backward()


if __name__ == "__main__":
    step()
