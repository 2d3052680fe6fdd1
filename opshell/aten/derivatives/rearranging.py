"""Derivatives of the ops that only move elements: each moves the gradient back."""

from opshell.aten.formulas import derivative

derivative("rot90", self=lambda grad, k, dims: grad.rot90(-k, dims))
derivative("pixel_shuffle", self=lambda aten, grad, upscale_factor: aten.pixel_unshuffle(grad, upscale_factor))
derivative("pixel_unshuffle", self=lambda aten, grad, downscale_factor: aten.pixel_shuffle(grad, downscale_factor))
