"""What the numpy device has besides its kernels: generators, streams, memory statistics, autocast and attention.

A backend in C++ gives PyTorch hooks and an allocator for these. PyTorch offers Python neither, so the modules here
replace the few Python entry points that would ask for them.
"""
