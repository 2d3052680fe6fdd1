"""Derivatives by topic. Every module here is found and loaded by `opshell.engines.embedded.aten.formulas`."""
