"""Running an op through the CPU loses nothing that it writes, declared or not."""

import pytest
from support.shell import printed_by
from support.torch_sessions import play

from opshell import Session

BATCH_NORM = """
def statistics(device):
    data = arange(6.0).view(3, 2).to(device).requires_grad_()
    mean, variance = zeros(2).to(device), ones(2).to(device)
    aten.{call}
    return mean.tolist(), variance.tolist()

statistics("toy") == statistics("cpu") == ([1.0, 1.5], [2.5, 2.5])
"""
NATIVE = "native_batch_norm(data, None, None, mean, variance, True, 0.5, 1e-5)"
COMPOSITE = "batch_norm(data, None, None, mean, variance, True, 0.5, 1e-5, False)"


@pytest.mark.parametrize("engine", ["embedded", "pytorch"])
@pytest.mark.parametrize(
    ("listing", "call"),
    [
        ("supported: []", NATIVE),
        ("supported: [native_batch_norm]", NATIVE),
        ("autograd: [native_batch_norm]", NATIVE),
        ("supported: [batch_norm]", COMPOSITE),
    ],
    ids=["fallback", "supported", "autograd", "composite"],
)
def test_running_statistics_are_updated(request, tmp_path, engine, listing, call):
    (tmp_path / "toy.yaml").write_text(f"backend: toy\n{listing}\n")
    script = f"load {tmp_path / 'toy.yaml'}\nfallback toy cpu\n{BATCH_NORM.format(call=call)}"
    if engine == "pytorch":
        request.getfixturevalue("torch")
    assert (play(script) if engine == "pytorch" else printed_by(Session(), [script])) == ["True"]


def test_an_undeclared_write_is_found_whatever_its_argument_is_called(torch, tmp_path):
    (tmp_path / "toy.yaml").write_text("backend: toy\nautograd: [my::counted]\n")
    script = f"""
define my::counted(Tensor x, Tensor calls) -> Tensor
impl --tensors my::counted CompositeImplicitAutograd lambda x, calls: (calls.add_(1), x * 2)[1]
load {tmp_path / "toy.yaml"}
x, calls = full((1,), float("nan"), device="toy"), zeros(1, device="toy")
version = x._version
_ = counted(x, calls)
calls.item(), x._version == version
"""
    assert play(script) == ["(1.0, True)"]


def test_a_listed_convolution_needs_no_fallback(torch, tmp_path):
    (tmp_path / "toy.yaml").write_text("backend: toy\nsupported: [convolution_overrideable]\n")
    script = f"load {tmp_path / 'toy.yaml'}\nx = ones(1, 1, 3, device='toy')\ntorch.conv1d(x, x).item()"
    assert play(script) == ["3.0"]
