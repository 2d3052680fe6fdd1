"""The `gradient` aspect: whether an op has gradients, and whether they are right."""
