"""The CPU kernels. Each does one task of a launch; none allocates or raises."""
