"""Derivatives of the ops that only move elements: each moves the gradient back."""

from opshell.engines.embedded.aten.formulas import Calling, derivative

derivative("rot90", self=lambda grad, k, dims: grad.rot90(-k, dims))
derivative("pixel_shuffle", self=Calling("pixel_unshuffle", "grad upscale_factor"))
derivative("pixel_unshuffle", self=Calling("pixel_shuffle", "grad downscale_factor"))
