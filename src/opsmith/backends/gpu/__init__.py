"""Triton kernels, compiled to cubins and launched through the CUDA driver."""
