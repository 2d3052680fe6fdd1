"""Tensors on numpy memory: dtypes, strides, storage, devices."""
