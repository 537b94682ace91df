"""Lowers the general Triton kernels through Ascend's compiler. Nothing here runs on an NPU."""
