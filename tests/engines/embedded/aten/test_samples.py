"""Elementwise ops, reductions, views, indexing and factories, against PyTorch's."""

import pytest
from support.calls import Call, torch
from support.op_families import OP_INFOS
from support.reference import check_op, check_refusals, check_verdicts, fault_of, pytorch_refuses
from support.written_samples import written_verdicts

OPTIONS = {
    # Where ties go is open in an unstable sort, and PyTorch sorts long rows another way.
    "argsort": {"skip": lambda call: call.name == "argsort" and call.args[0].shape == (8000,)},
    # PyTorch's gradient for the overwritten tensor disagrees with finite differences; see test_gradients.py.
    "as_strided_scatter": {"dtypes": ("int64", "bool", "float16", "bfloat16")},
    # numpy has no complex numbers made of float16.
    "complex": {"dtypes": ("float32", "float64")},
    "view_as_complex": {"dtypes": ("float32", "float64")},
    # These have thousands of samples.
    "logspace": {"dtypes": ("int64",)},
    "diff": {"dtypes": ("float64", "bool")},
}
TAKE_COMPLEX = """mul div pow exp log log1p sqrt sin tanh acosh sigmoid prod abs sgn sum var logsumexp addcmul real imag
    view_as_real nn.functional.conv1d nn.functional.conv_transpose2d"""


@pytest.mark.parametrize("name", OP_INFOS)
def test_samples(name):
    check_op(name, **OPTIONS.get(name, {}))


def test_refusals():
    # An out= tensor may have a wider dtype here, and may overlap an input: the result is computed first.
    assert check_refusals(*OP_INFOS, skip=lambda call: call.facts.kind == "out") > 100


@pytest.mark.parametrize("name", TAKE_COMPLEX.split())
def test_complex_numbers(name):
    check_op(name, dtypes=("complex128",))


@pytest.mark.parametrize("name", ["add", "mul", "div", "pow", "remainder", "sum", "bitwise_and", "lt", "sort"])
def test_small_integers(name):
    check_op(name, dtypes=("uint8", "int8", "int32"))


def test_written_samples():
    verdicts = written_verdicts()
    assert [name for name, each in verdicts.items() if not each] == [], "PyTorch refuses all samples of these"
    check_verdicts([verdict for each in verdicts.values() for verdict in each])


PROMOTED = [
    *(torch.tensor([1, 0, 3]).to(dtype) for dtype in (torch.bool, torch.uint8, torch.int32, torch.int64)),
    *(torch.tensor([1, 0.1, 3]).to(dtype) for dtype in (torch.float16, torch.bfloat16, torch.float32, torch.float64)),
    *(torch.tensor(2).to(dtype) for dtype in (torch.bool, torch.int64, torch.float16, torch.float64)),
]


@pytest.mark.parametrize("name", ["add.Tensor", "div.Tensor", "pow.Tensor_Tensor", "maximum", "le.Tensor", "atan2"])
def test_mixed_dtypes(name):
    calls = [Call.of(name, (first, second), {}) for first in PROMOTED for second in PROMOTED]
    check_verdicts([(call, fault_of(call)) for call in calls if not pytorch_refuses(call)])
