"""The embedded engine: opshell's own dispatcher, on numpy."""

from opshell.engines.embedded.engine import EmbeddedEngine

__all__ = ["EmbeddedEngine"]
