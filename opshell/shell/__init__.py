"""The language, a session's state, and the commands."""
