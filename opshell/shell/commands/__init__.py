"""The commands. Each is a function `run(workspace, invocation)` that returns a record and prints nothing."""
