"""A call that cannot be computed gets an error that names its cause."""

import pytest

from opshell.core.catalogue import bundled
from opshell.core.errors import OpshellError
from opshell.engines.embedded.engine import EmbeddedEngine


@pytest.fixture(scope="module")
def run():
    names = EmbeddedEngine(bundled()).names()
    return lambda expression: eval(expression, names)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        ("ones(2, 3) + ones(4)", "broadcast"),
        ("1 - (ones(2) > 0)", "does not take bools"),
        ("arange(3) // 0", "divided by zero"),
        ("arange(3) % arange(3)", "divided by zero"),
        ("arange(3) ** -1", "negative whole power"),
        ("arange(3).add(1, alpha=0.5)", "alpha must be a whole number"),
        ("arange(3).div_(2)", "cannot be stored in a tensor of int64"),
        ("ones(3).div(2, rounding_mode='up')", "'trunc' or 'floor'"),
        ("ones(3) & ones(3)", "takes integers and bools"),
        ("ones(3).clamp()", "a min, a max or both"),
        ("arange(3).mean()", "floating point"),
        ("ones(3).sum(1)", "dimension 1 is out of range"),
        ("ones(2, 3).sum([0, -2])", "repeated"),
        ("ones(0).max()", "no elements"),
        ("ones(3).topk(4)", "k must be from 0 to 3"),
        ("ones(2, 3).reshape(4, -1)", "does not fit a tensor of 6 elements"),
        ("aten.cat([ones(2, 3), ones(2, 4)])", "may differ only in dimension 0"),
        ("aten.stack([ones(2), ones(3)])", "same shape"),
        ("ones(3)[[3]]", "index 3"),
        ("ones(3, 3)[[0, 1], [0, 1, 2]]", "do not go together"),
        ("ones(3).gather(0, tensor([-1]))", "index -1 is out of range"),
        ("ones(3).scatter(0, tensor([0]), arange(1))", "cannot put int64 values"),
        ("ones(3).masked_fill(ones(3), 0)", "must be a bool tensor"),
        ("ones(3).half().masked_fill(ones(3) > 0, -1e9)", "does not fit in float16"),
        ("aten.one_hot(tensor([3]), 2)", "index 3 is out of range"),
        ("ones(1).expand(3).add_(1)", "share one place in memory"),
        ("ones(3, device='meta')[ones(3, device='meta') > 0]", "depends on the data"),
        ("aten.randint(3, 3, [1])", "no whole number"),
        ("zeros(3).multinomial(1)", "not all zero"),
        ("aten.cat([])", "at least one tensor"),
        ("tensor([1, 200], dtype=uint8).clamp(0, 300)", "300 does not fit in uint8"),
        ("tensor([1], dtype=int8).clamp_max(200)", "200 does not fit in int8"),
        ("tensor([2], dtype=uint8) ** 256", "256 does not fit in uint8"),
        ("tensor([1], dtype=uint8).add(1, alpha=300)", "300 does not fit in uint8"),
        ("tensor([1], dtype=uint8).masked_fill(tensor(True), -1.5)", "-1.5 does not fit in uint8"),
        ("full([2], 1e300)", "does not fit in float32"),
        ("full([2], 1j, dtype=int64)", "1j does not fit in int64"),
        ("ones(2).addcmul(ones(2), ones(2), value=1j)", "1j does not fit in float32"),
        ("aten.linspace(0, 1j, 3, dtype=float32)", "do not fit in float32"),
        ("arange(1j)", "real numbers"),
        ("tensor([1j]).erf()", "erf takes real numbers"),
        ("ones(1).repeat_interleave(2, output_size=3)", "add up to 2"),
        ("empty(2).uniform_(0, float('inf'))", "cannot draw"),
        ("empty(2).normal_(0, float('nan'))", "cannot be nan"),
        ("empty(2).half().random_(0, 2**20)", "do not fit in float16"),
        ("aten.bilinear(ones(2, 1), ones(2, 3), ones(4, 5, 3), None)", "do not fit a weight"),
        ("ones(2, 3) @ ones(4, 5)", "3 columns meet 4 rows"),
        ("ones(2, 3) @ ones(3, 5).double()", "one dtype, not float32 and float64"),
        ("ones(10**6, 1) @ ones(1, 10**6)", "not enough memory"),
        ("ones(10**6, 0) @ ones(0, 10**6)", "not enough memory"),
        ("aten.linear(ones(2, 3), ones(5, 4), ones(5))", "3 columns meet 4 rows"),
        ("aten.linear(ones(2, 3), ones(5, 3), ones(4))", "do not broadcast"),
        ("aten.conv2d(ones(1, 3, 8, 8), ones(4, 2, 3, 3))", "the input has 3 channels"),
        ("aten.conv2d(ones(1, 1, 2, 2), ones(1, 1, 3, 3))", "does not fit in 2 elements"),
        ("aten.conv2d(ones(1, 1, 4, 4), ones(1, 1, 3, 3), stride=0)", "stride must be at least 1"),
        ("aten.conv2d(ones(1, 1, 4, 4), ones(1, 1, 3, 3), groups=0)", "0 groups"),
        ("aten.conv2d(ones(1, 1, 4, 4), ones(1, 1, 3, 3), padding=10**6)", "not enough memory"),
        ("aten.conv2d(ones(1, 1, 4, 4), ones(1, 1, 3, 3), padding='full')", "'valid' or 'same'"),
        ("aten.max_pool2d(ones(4, 4), 2)", "3 or 4 dimensions"),
        ("aten.upsample_nearest2d(ones(1, 1, 2, 2), None, [float('nan'), 2.0])", "cannot be scaled"),
        ("aten.layer_norm(ones(2, 3), [2])", "not the end of the shape"),
        ("aten.batch_norm(ones(2, 3), None, None, None, None, False, 0.1, 1e-5, False)", "running_mean"),
        ("aten.cross_entropy_loss(ones(2, 3), tensor([0, 3]))", "the target 3 is out of range"),
        ("aten.cross_entropy_loss(ones(2, 3), tensor([0, -1]))", "the target -1 is out of range"),
        ("aten.cross_entropy_loss(ones(2, 3), tensor([0.0, 1.0]))", "must be int64"),
        ("aten.mse_loss(ones(2), ones(2), 7)", "reduction must be"),
        ("aten.binary_cross_entropy(tensor([1.5]), ones(1))", "from 0 to 1"),
        ("aten.embedding(ones(3, 2), tensor([3]))", "out of range"),
        ("aten.embedding(ones(3, 2), tensor([-1]))", "out of range"),
        ("aten.softmax(arange(3), 0)", "floating point"),
        ("aten.gelu(arange(3))", "floating point"),
        ("aten.dropout(ones(3), 1.5, True)", "from 0 to 1"),
        ("aten.einsum('ij,jk', [ones(2, 3), ones(4, 2)])", "sizes 3 and 4"),
        ("aten.einsum('ij->k', [ones(2, 3)])", "in an operand too"),
    ],
)
def test_bad_arguments_get_their_cause(run, call, cause):
    with pytest.raises(OpshellError, match=cause):
        run(call)


@pytest.mark.parametrize(
    "call",
    [
        "arange(10**6)[:, None] + arange(10**6)",
        "aten.where(ones(10**6, 1) > 0, ones(10**6), 0)",
        "ones(1).repeat(10**13)",
        "ones(1).repeat_interleave(tensor([10**13]))",
        "ones(1, 10**6)[zeros(10**6).long()]",
        "ones(1, 10**6).index_select(0, zeros(10**6).long())",
        "aten.constant_pad_nd(ones(1), [0, 10**13])",
        "aten.eye(10**7)",
        "aten.linspace(0, 1, 10**13)",
        "aten.randperm(10**13)",
        "tensor([10**13]).bincount()",
        "aten.cat([ones(1, 1).expand(10**6, 10**6)] * 2)",
    ],
)
def test_a_result_too_large_for_the_machine_is_refused(run, call):
    with pytest.raises(OpshellError, match="not enough memory"):
        run(call)
