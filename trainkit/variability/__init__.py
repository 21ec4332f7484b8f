"""Variability statistics of light curves, as kernels on flat arrays."""
