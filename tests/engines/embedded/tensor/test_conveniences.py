"""What a PyTorch user reaches for on a tensor, besides ATen's methods."""

import pickle

import pytest
from support.twinned import assert_same_as_torch, embedded_names

START = "import copy, pickle\nx, i = arange(6.).view(2, 3), arange(6).view(2, 3)\nw = ones(2, requires_grad=True)\n"
PROGRAMS = [
    "x.shape.numel(), x.size()[1:].numel(), x.ndimension(), x.nelement(), x.get_device(), x.is_signed(), x.is_sparse",
    "x.H, x.type(int32), x.char(), x.is_set_to(x), x.is_set_to(x[0]), x.is_conj(), x.untyped_storage().size()",
    "x.new_tensor([1, 2]), i.new_tensor(2.5), x.new([1]), x.new(2, 3).shape, x.new(x.shape).shape",
    "Tensor([1, 2]), Tensor(2, 3).shape, Tensor().shape, Tensor([1, 2])[1:].add_(1)",
    "[each.tolist() for each in i.nonzero(as_tuple=True)], len(tensor(1).nonzero(as_tuple=True))",
    "x.sum(axis=0, keepdims=True), x[None, None].squeeze(0, 1), x.view(tensor(3), 2), x.add(x, alpha=tensor(2))",
    "arange(tensor(3)), full((2,), tensor(2.)), zeros(2, dtype=float), x.to(int), tensor([1], dtype=bool)",
    "out = empty(2); zeros(2, out=out)\nout, out._version, ones(1, out=None)",
    *("x.add()", "x.view('a')", "x.sum(how=1)", "zeros(2.0)", "x.view(4)", "int(x)", "tensor([300], dtype=uint8)"),
    "tensor([w.sum(), w.sum()]), tensor([np.float32(1), 2.]), tensor([1, np.float64(2)]), tensor([True, 2])",
    "np.exp(x), x + np.ones(3), x == np.ones(3), x * np.bool_(True)",
    "1 << i, 8 >> i, 1 << i.bool(), reversed(x), (x.shape[:1] + (4,)).numel(), ((4,) + x.shape).numel()",
    *("x[None].H", "'a' in x", "tensor([x[0], x[1]])", "tensor([1j], dtype=float32)"),
    "tensor([ones(1), ones(1, 1)]), tensor(range(0)), tensor(x[:1].expand(3, 3)), Tensor(np.int64(2)).shape",
    "Tensor(x).zero_(); i.new(i).add_(1)\nx, i, Tensor(w).requires_grad",
    "w.sum().backward(); a, b = copy.deepcopy([w, w.grad])\na.grad is b",
    "a, b = copy.deepcopy([x, x[:, 1]]); a.zero_()\nb, x",
    "w.sum().backward()\ncopy.deepcopy(w), copy.deepcopy(w).grad, copy.deepcopy(x.device) == x.device",
    "copy.deepcopy(w * 2)",
    "copy.copy(x).zero_()\nx",
    "[pickle.loads(pickle.dumps(each)) * 2 for each in (x, w, x.bfloat16(), x.to('meta'))]",
    "repr(tensor([1., float('nan')])), repr(arange(2000))",
]


@pytest.mark.parametrize("program", PROGRAMS)
def test_as_in_pytorch(torch, program):
    assert_same_as_torch(torch, START + program)


def test_a_pickled_tensor_returns_to_its_own_session_and_device():
    first = embedded_names()
    data = pickle.dumps(first["ones"](2, device="xla"))
    second = embedded_names()
    loaded = pickle.loads(data)
    assert (type(loaded), str(loaded.device), loaded.tolist()) == (first["Tensor"], "xla:0", [1, 1])
    assert not isinstance(loaded, second["Tensor"])


def test_views_still_follow_a_growing_storage_after_many_others_died():
    x = embedded_names()["zeros"](2)
    kept = [x[:1] for _ in range(100)][::50]
    for _ in range(3):
        [x[1:] for _ in range(300)]
    x.resize_(100).fill_(7)
    assert [view.item() for view in kept] == [7, 7]
