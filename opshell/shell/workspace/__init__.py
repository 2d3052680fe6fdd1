"""A session's state, and the changes that commands make to it."""
