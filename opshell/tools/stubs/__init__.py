"""C++ for an out-of-tree backend: the declarations and registrations of its kernels, and a project around them."""
