import subprocess
import sys
from pathlib import Path

import pytest

from opshell.core.catalogue import Group, bundled
from opshell.core.errors import UnknownOpError

SCRIPT = Path(__file__).parents[3] / "scripts" / "write_catalogue.py"


def test_it_is_up_to_date(torch):
    # In a process of its own, where no test has registered kernels.
    run = subprocess.run([sys.executable, SCRIPT, "--check"], capture_output=True, text=True)
    assert run.returncode == 0, run.stderr


def test_every_schema_is_the_dispatchers(torch):
    for name in bundled():
        assert torch._C.parse_schema(str(bundled()[name].schema)) == torch._C._get_schema(*name.partition(".")[::2])


def test_sizes():
    catalogue = bundled()
    assert (len(catalogue), len(catalogue.native_names()), len(catalogue.with_tag("core"))) == (3110, 3101, 193)
    assert not catalogue["aten::quantized_lstm.input"].native


def test_a_structured_op():
    add = bundled()["aten::add_.Tensor"]
    assert add.group == Group("aten::add.Tensor", "aten::add_.Tensor", "aten::add.out", None)
    assert (add.kind, add.functional, add.structured, add.is_method) == ("inplace", "aten::add.Tensor", True, True)
    assert {"CPU", "CUDA", "Meta", "CompositeExplicitAutogradNonFunctional"} <= set(add.keys)
    assert {"Autograd", "ADInplaceOrView", "Functionalize"} <= set(add.runtime_keys)


def test_a_view():
    view = bundled()["aten::view"]
    assert (view.is_view, view.has_symint, view.view_copy, view.group) == (True, True, "aten::view_copy", None)
    assert view.fallthrough_keys == ("Conjugate", "Negative")


def test_a_pair_without_a_group_still_has_its_functional_twin():
    selu = bundled()["aten::selu_"]
    assert (selu.group, selu.functional, selu.is_composite_implicit) == (None, "aten::selu", True)


def test_overloads_in_the_order_of_a_call():
    assert bundled().overloads("aten::add") == (
        *("aten::add.Tensor", "aten::add.Scalar", "aten::add.out", "aten::add.Scalar_out"),
    )
    assert bundled().overloads("aten::ad") == ()


def test_method_names():
    assert {"add_", "view", "__and__"} <= bundled().method_names()
    assert "linear" not in bundled().method_names()


def test_an_unknown_op():
    assert bundled().get("aten::rleu") is None
    with pytest.raises(UnknownOpError, match="did you mean aten::relu"):
        bundled()["aten::rleu"]
