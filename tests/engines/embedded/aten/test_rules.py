"""The built-in kernels and derivatives, against what the catalogue says that PyTorch registers."""

from opshell.core.catalogue import bundled
from opshell.core.precedence import EXPLICIT, IMPLICIT, NON_FUNCTIONAL
from opshell.engines.embedded.aten.formulas import all_formulas
from opshell.engines.embedded.aten.registration import built_in_kernels
from opshell.engines.embedded.aten.rules import all_rules

COMPOSITE_KEYS = {IMPLICIT, EXPLICIT, NON_FUNCTIONAL}
# PyTorch's composite for these only raises, to be overridden by a backend.
PLACEHOLDERS = {"aten::convolution_overrideable", "aten::convolution_backward_overrideable"}
# They only allocate or move a view, and have a kernel for each device instead.
ON_EVERY_DEVICE = {"aten::as_strided_", "aten::new_empty_strided"}


def test_every_rule_and_formula_is_for_an_op_that_exists():
    assert [name for name in (*all_rules(), *all_formulas()) if name not in bundled()] == []


def test_every_core_op_has_a_kernel_in_all_its_forms():
    core = [bundled()[name] for name in bundled().with_tag("core")]
    forms = {name for facts in core for name in (facts.name, *(facts.group or ())[:3]) if name}
    assert sorted(name for name in forms if not built_in_kernels(bundled()[name], bundled())) == []


def test_an_op_is_composite_exactly_where_pytorchs_is():
    """Otherwise a backend would miss other ops here than under PyTorch."""
    differences = {}
    for name in set(bundled()) - PLACEHOLDERS - ON_EVERY_DEVICE:
        facts = bundled()[name]
        kernels = built_in_kernels(facts, bundled())
        # A structured op's generated composite only calls its out= form, which a backend gets with the functional one.
        expected = COMPOSITE_KEYS.intersection(facts.keys) - ({NON_FUNCTIONAL} if facts.structured else set())
        if kernels and COMPOSITE_KEYS.intersection(kernels) != expected:
            differences[name] = sorted(kernels), sorted(expected)
    assert differences == {}


def test_formulas_ask_only_for_what_there_is():
    unknown = []
    for name, formulas in all_formulas().items():
        schema = bundled()[name].schema
        values = [argument.name for argument in schema.arguments]
        values += ["result", *(f"result{index}" for index in range(len(schema.returns)))]
        known = {f"{value}{fact}" for value in values for fact in ("", "_shape", "_dtype", "_layout")}
        asked = {word for formula in formulas for word in (*formula.parameters, *formula.arguments)}
        unknown += [(name, word) for word in asked - known - {"grad", "grads", "needed", "aten"}]
    assert unknown == []
