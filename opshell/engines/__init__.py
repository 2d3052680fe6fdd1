"""The dispatchers that a session can hold, behind one protocol."""
