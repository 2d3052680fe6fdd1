"""A call that is stored, written as JSON and made again is the same call, on either engine."""

import json

import numpy as np
import pytest

from opshell.core.catalogue import bundled
from opshell.engines.embedded.engine import EmbeddedEngine
from opshell.engines.stored_calls import make_arguments, small_or_integer, take_call
from opshell.tools.record.call_json import call_from_json, call_to_json


@pytest.fixture(params=["embedded", "pytorch"])
def engine(request):
    if request.param == "embedded":
        yield EmbeddedEngine(bundled())
        return
    request.getfixturevalue("torch")
    from opshell.api.process import process_engine

    with process_engine() as engine:
        yield engine


def again(engine, keep=small_or_integer, **arguments):
    access, arrays = engine.tensor_access(), {}
    document = json.dumps(call_to_json(take_call(access, "my::op", arguments, keep), arrays), allow_nan=False)
    call = call_from_json(json.loads(document), arrays)
    return make_arguments(access, call.arguments, "cpu", home=call.device)


def test_views_of_one_storage_share_memory_again(engine):
    base = engine.names()["arange"](4000.0)[3000:3012].reshape(3, 4)
    made = again(engine, a=base.t(), b=[base[1], base], c=base)
    assert made["c"] is made["b"][1] and made["a"].stride() == (1, 4)
    made["b"][0].zero_()
    assert made["a"][0].tolist() == [3000, 0, 3008]


def test_plain_arguments_come_back(engine):
    names = engine.names()
    given = {"dtype": names["bfloat16"], "z": 1 + 2j, "x": float("-inf"), "size": [2, 3], "word": "a", "no": None}
    assert again(engine, **given) == given


def test_a_large_tensor_keeps_its_spread_and_an_integer_one_its_values(engine):
    names = engine.names()
    x, index = (names["randn"](200, 200) * 3 + 50).to(names["bfloat16"]), names["arange"](5000).expand(9, 5000)
    made = again(engine, x=x, index=index)
    values = engine.tensor_access().values(made["x"]).astype(float)
    assert made["x"].dtype == x.dtype and np.allclose([values.mean(), values.std()], [50, 3], atol=0.2)
    assert made["index"].stride() == (0, 1) and made["index"].tolist() == index.tolist()


def test_the_conjugate_bit_comes_back(torch):
    from opshell.api.process import process_engine

    with process_engine() as engine:
        made = again(engine, z=torch.tensor([1 + 2j]).conj())["z"]
    assert made.is_conj() and made.tolist() == [1 - 2j]


@pytest.mark.parametrize("change", [{"dtype": "object"}, {"shape": [-1]}, {"values": "none"}, {"strides": [1, 1]}])
def test_a_malformed_tensor_is_refused(change):
    tensor = {"dtype": "float32", "shape": [2], "strides": [1], "offset": 0, "device": "cpu"} | change
    with pytest.raises(ValueError):
        call_from_json({"op": "a::b", "count": 1, "arguments": {"x": {"tensor": tensor}}}, {})
