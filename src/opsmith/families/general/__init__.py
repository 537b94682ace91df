"""General variants: for each problem, a tiling whose binaries depend only on dtypes and formula.

A bundle holds them all, so it serves every shape and stride. On the CPU they are the usual kernels
with their constants left to run time. On a GPU or an NPU they are those of `kernels/general.py`.
To keep the binaries few, indices are first widened to 64 bits and turned into offsets by a map.
"""
