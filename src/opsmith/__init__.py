"""Fast, exact and repeatable operators that select, index, scan and mask tensors.

Editors read __init__.pyi in place of this file; tools/stub.py writes it.
"""

import importlib
from typing import Any

from opsmith.core.errors import checked
from opsmith.core.spec import TensorSpec
from opsmith.ops import copies, creation, gathers, ranks, scans, scatters
from opsmith.ops import elementwise as maps
from opsmith.runtime.arrays.host_memory import release_memory
from opsmith.runtime.bridge import bridge
from opsmith.runtime.eager import function, functions, get_num_threads, set_num_threads

__version__ = "0.1.0"

# These load on first use, as they take time to import or need an extra.
LATE = {
    "accelerate": "pytorch.accelerate",
    "elementwise": "toolchain.custom",
    "plan": "toolchain.plans",
}


def __getattr__(name: str) -> Any:
    if name in ("aclnn", "graph"):
        return importlib.import_module(f"opsmith.{name}")
    if name in LATE:
        return getattr(importlib.import_module(f"opsmith.{LATE[name]}"), name)
    raise AttributeError(f"module 'opsmith' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


bridge.load = lambda: importlib.import_module("opsmith.pytorch.calls")

masked_fill = function(maps.masked_fill)
select = function(maps.select)
logit = function(maps.logit)
logit_grad = function(maps.logit_grad)
shrink = function(maps.shrink)

one_hot = function(creation.one_hot)
range = function(creation.range)

tile = function(copies.tile)
reverse = function(copies.reverse)
slice = function(copies.slice)
strided_slice = function(copies.strided_slice)
strided_slice_v2 = function(copies.strided_slice_v2)
strided_slice_grad = function(copies.strided_slice_grad)

gather = function(gathers.gather)
gather_nd = function(gathers.gather_nd)
gather_d = function(gathers.gather_d)

scatter_nd = function(scatters.scatter_nd)
scatter_nd_add = function(scatters.scatter_nd_add)
inplace_add = function(scatters.inplace_add)
inplace_sub = function(scatters.inplace_sub)
inplace_update = function(scatters.inplace_update)
unsorted_segment_sum = function(scatters.unsorted_segment_sum)
unsorted_segment_prod = function(scatters.unsorted_segment_prod)
unsorted_segment_max = function(scatters.unsorted_segment_max)
unsorted_segment_min = function(scatters.unsorted_segment_min)

cumsum = function(scans.cumsum)
cumprod = function(scans.cumprod)

top_k = function(ranks.top_k)
in_top_k = function(ranks.in_top_k)

__all__ = ["TensorSpec", "checked", "get_num_threads", "release_memory", "set_num_threads"]
__all__ += ["elementwise", "plan"]  # not `accelerate`, which needs PyTorch
__all__ += sorted(declaration.name for declaration in functions)
