"""See `outermost`."""

from opshell.engines.pytorch.tracing.outermost import intercepting as intercepting
