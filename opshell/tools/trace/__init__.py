"""Turning hops into traces, the same way for both engines."""
