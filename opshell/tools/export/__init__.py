"""Writing a session's ops and kernels as a Python module that needs only PyTorch."""
