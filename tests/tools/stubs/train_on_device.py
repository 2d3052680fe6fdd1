"""Run beside a built project. Prints, as JSON, what the same programs give on the CPU and on the device."""

import copy
import io
import json

import torch
from loader import device
from torch import nn


def train(where):
    torch.manual_seed(0)
    model = nn.Sequential(
        *(nn.Conv2d(1, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(2)),
        nn.TransformerEncoderLayer(9, 3, 16, dropout=0.0, batch_first=True),
        *(nn.SiLU(inplace=True), nn.Flatten(), nn.Linear(36, 3)),
    ).to(where)
    images, labels = torch.randn(12, 1, 8, 8).to(where), torch.randint(3, (12,)).to(where)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    losses = []
    for _ in range(8):
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(images), labels)
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


def handle_memory(where):
    base = torch.zeros(2, 3, device=where)
    base.t()[1].add_(2)
    base.expand(2, 2, 3)[0, 0].mul_(3)
    base.view(-1).unfold(0, 2, 2)[2].relu_().sub_(1)
    out = torch.empty(0, device=where)
    torch.add(base, base, out=out)
    pieces = [torch.ones(2, device=where), torch.ones(1, device=where)]
    torch._foreach_mul_(pieces, 4)
    number = torch.tensor([1 + 2j]).to(where)
    saved = io.BytesIO()
    torch.save(base, saved)
    saved.seek(0)
    results = [base, out, *pieces, torch.view_as_real(number.conj() * 2), copy.deepcopy(base), torch.load(saved)]
    assert all(result.device.type == torch.device(where).type for result in results)
    return [result.tolist() for result in results]


runs = {str(where): {"losses": train(where), "memory": handle_memory(where)} for where in ("cpu", device)}
print(json.dumps(runs))
