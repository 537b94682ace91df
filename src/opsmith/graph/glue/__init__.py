"""What runs between our operators, mostly in the array's own library.

`libraries` has each function in NumPy and in PyTorch. The other modules trace calls of them: they
settle dtypes and axes, so that both libraries give the same shape and dtype.
"""
