"""Functionalization: running a program without its mutation."""
