"""Every check, in the order in which they run."""

from opshell.tools.check import bounds, consistency, declarations, randomness, repeatability, results
from opshell.tools.check.aspects import Check
from opshell.tools.check.gradient.comparing import (
    after_another_call,
    backward_writes,
    in_16_bits,
    incoming_layouts,
    on_device,
    together,
)
from opshell.tools.check.gradient.first_order import first_order, non_finite
from opshell.tools.check.gradient.second_order import second_order
from opshell.tools.check.opinfo import opinfo
from opshell.tools.check.transforms import opcheck
from opshell.tools.check.transforms.autocast import autocast
from opshell.tools.check.transforms.compiling import compiled
from opshell.tools.check.transforms.fake import fake, symbolic_sizes
from opshell.tools.check.transforms.vmap import vmap
from opshell.tools.check.trial import EVERY_KIND, Kind

_SHAPES: tuple[Kind, ...] = ("base", "layout", "broadcast", "shape", "option", "size", "mixed", "index")
_JUDGED = tuple(kind for kind in EVERY_KIND if kind != "extreme")

BASIC_CHECKS = (
    Check("schema", declarations.mutations, EVERY_KIND),
    Check("schema", declarations.aliases, EVERY_KIND),
    Check("memory", bounds.writes, EVERY_KIND),
    Check("values", results.wrong_results, _JUDGED),
    Check("memory", bounds.reads, EVERY_KIND),
)
CORE_CHECKS = (
    *BASIC_CHECKS,
    Check("values", consistency.across_sizes, ("base", "values", "size")),
    Check("values", consistency.across_dtypes, ("base", "dtype", "size", "hard", "mixed")),
    Check("values", randomness.random_numbers, ("base", "option", "layout"), shrinks=False),
    Check("values", randomness.wrong_distribution, ("size",), shrinks=False),
    Check("memory", repeatability.reused_memory, ("base",), shrinks=False),
    Check("values", repeatability.call_order, last=True, shrinks=False),
)
CHECKS: tuple[Check, ...] = (
    *CORE_CHECKS,
    Check("gradient", backward_writes, ("base", "layout", "dtype"), needs_backward=True),
    Check("gradient", first_order, (*_SHAPES, "values"), needs_backward=True),
    Check("gradient", together, ("base", "values", "option"), needs_backward=True),
    Check("gradient", after_another_call, ("base",), needs_backward=True),
    Check("gradient", incoming_layouts, ("base", "layout"), needs_backward=True),
    Check("gradient", in_16_bits, ("base", "dtype", "size"), needs_backward=True),
    Check("gradient", non_finite, ("base", "ties", "hard"), needs_backward=True),
    Check("gradient", on_device, ("base", "layout", "values"), needs_backward=True),
    Check("fake", fake, (*_SHAPES, "values", "ties", "dtype")),
    Check("vmap", vmap, ("base", "option"), shrinks=False),
    Check("gradient", second_order, last=True, shrinks=False, needs_backward=True),
    Check("fake", symbolic_sizes, last=True, shrinks=False),
    Check("autocast", autocast, last=True, shrinks=False, needs_backward=True),
    Check("compile", compiled, last=True, shrinks=False, needs_backward=True),
    *opcheck.CHECKS,
    Check("values", opinfo, last=True, shrinks=False),
)
