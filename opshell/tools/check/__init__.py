"""`check`: an op against its schema and its other kernels, on either engine. `checker.py` is the way in."""
