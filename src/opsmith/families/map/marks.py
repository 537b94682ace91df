"""The map of a deep one-hot: a stretch is filled, then its few marks are set while it is cached."""

from opsmith.core.view import Constant, View
from opsmith.families.map import Map, grouped
from opsmith.families.shared import cpu
from opsmith.families.shared.launch import Launches, launch
from opsmith.families.shared.sizes import cdiv, vector_items
from opsmith.families.shared.target import Target, or_general, problem_class

SHORTEST_ROW_BYTES, LONG_ROW_BYTES = 128, 1024
STRETCH_BYTES = 1 << 14


@problem_class
class Marks:
    plain: Map  # gives the same result item by item; its operands end with `on` and `off`
    indices: View  # one for each row along the result's last axis

    @or_general
    def tile(self, target: Target) -> Launches:
        out, (on, off) = self.plain.out, self.plain.operands[-2:]
        depth, size = out.shape[-1], out.dtype.itemsize
        streams = cpu.streams(out, [self.indices])
        if target.is_gpu:
            is_slow = size < 4 and depth % vector_items(out) != 0
        else:
            is_slow = size < 4 or not streams or depth * size >= LONG_ROW_BYTES
        is_fit = isinstance(on, Constant) and isinstance(off, Constant)
        byte = None if target.is_gpu or streams else cpu.repeated_byte(off, out)
        is_deep = depth * size >= SHORTEST_ROW_BYTES or (byte is not None and depth >= 48)
        if not (is_slow and is_fit and out.size and is_deep):
            yield from self.plain.tile(target)
            return
        rows = yield from grouped(self.indices, target)
        stretch = STRETCH_BYTES // size
        shared = {"out": out, "index": rows, "index_step": rows.strides[0], "on": on, "off": off}
        sizes = {"depth": depth, "total": out.size, "STRETCH": stretch}
        if target.is_gpu:
            most = 2 * STRETCH_BYTES // SHORTEST_ROW_BYTES
            yield launch(
                "map.marks", cdiv(out.size, stretch), warps=8, ROWS=most, **shared, **sizes
            )
        else:
            tasks, chunk = target.share(out.size, size)
            streams &= depth * size >= LONG_ROW_BYTES
            if byte is not None and depth * size >= LONG_ROW_BYTES:
                sizes["STRETCH"] = cpu.CACHED_BYTES // 2 // size  # `memset` is slow to start
            yield launch(
                "map.marks",
                tasks,
                byte=byte,
                chunk=chunk,
                LANES=cpu.LINE_BYTES // size,
                STREAMS=streams,
                **shared,
                **sizes,
            )
