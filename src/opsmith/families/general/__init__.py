"""General variants: for each problem, a tiling whose binaries depend only on dtypes and formula.

A bundle holds them all, so it serves every shape and stride. On the CPU they are the usual kernels
with their constants left to run time. On a GPU or an NPU they are those of `kernels/general.py`.
To keep the binaries few, indices are first widened to 64 bits and turned into offsets by a map.
"""

from typing import Any

from opsmith.families.gather import Gather
from opsmith.families.general import folds, maps, ranks
from opsmith.families.map import Map
from opsmith.families.map.marks import Marks
from opsmith.families.map.spread import Spread
from opsmith.families.rank import InTopK, TopK
from opsmith.families.scan import Scan
from opsmith.families.scatter import Scatter
from opsmith.families.shared.target import Tiling

TILINGS: dict[type, Tiling[Any]] = {
    Map: maps.map_items,
    Marks: maps.marks,
    Spread: maps.spread,
    Gather: maps.gather,
    Scatter: folds.scatter,
    Scan: folds.scan,
    TopK: ranks.top_k,
    InTopK: ranks.in_top_k,
}
