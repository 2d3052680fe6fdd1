"""Each module measures opshell beside a peer. `python -m benchmarks` prints every ratio."""
