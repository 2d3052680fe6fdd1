"""Which ops a backend has, and which ones a program needs."""
