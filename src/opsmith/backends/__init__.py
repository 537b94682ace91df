"""The kernels of each family for each device, and the means to compile and launch them."""

import time

IMPORTED = time.time_ns()  # source that is newer may differ from the code that is loaded
