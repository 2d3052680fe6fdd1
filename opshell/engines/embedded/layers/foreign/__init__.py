"""Kernels from functions that were written for another framework, or in C."""

from opshell.engines.embedded.layers.foreign.kernel import foreign

__all__ = ["foreign"]
