"""The embedded engine: opshell's own dispatcher, on numpy."""
