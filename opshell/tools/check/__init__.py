"""`check`: an op against its schema and its other kernels, on either engine. Callers use `tool.check`."""
