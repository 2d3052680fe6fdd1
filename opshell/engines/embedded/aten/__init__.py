"""ATen on numpy: the built-in kernels, and how they become registrations."""
