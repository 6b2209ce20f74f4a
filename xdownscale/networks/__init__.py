"""Torch modules: tensors in, tensors out, no xarray."""
