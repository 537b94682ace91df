"""Numba kernels, compiled to plain object code and run on a pool of native threads."""
