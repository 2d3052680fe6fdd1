"""The layers above a backend, each made of ordinary kernels and fallbacks."""
