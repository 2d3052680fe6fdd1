"""`bench`: the time of a call, beside that of a reference, and over the shapes of a recorded program."""
