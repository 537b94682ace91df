"""The kernels of each family for each device, and the means to compile and launch them."""
