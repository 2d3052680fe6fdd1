"""Random numbers do not depend on what they overwrite, and no gradient flows through the drawing."""

from __future__ import annotations

from opshell.engines.embedded.aten.formulas import derivative, zero_gradient

derivative("multinomial", "randint_like", "randint_like.low_dtype")
derivative("random", "random.from", "random.to", "exponential", self=zero_gradient)
derivative("normal.Tensor_float", "normal.Tensor_Tensor", mean=zero_gradient)
derivative("normal.float_Tensor", "normal.Tensor_Tensor", std=zero_gradient)
