"""Captured graphs, their interpreter, and the static runtime."""
