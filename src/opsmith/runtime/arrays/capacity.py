"""How much memory this process can have.

Linux grants larger allocations than it can back, and kills the process that then fills them.
"""

import contextlib
import os
from collections.abc import Iterator

from opsmith.core.spec import TensorSpec

LEAST_CHECKED = 64 << 20
MEMBERSHIP, GROUPS = "/proc/self/cgroup", "/sys/fs/cgroup"
# By the controllers that a line of MEMBERSHIP names: cgroup v2, and v1.
LIMIT_FILES = {"": "memory.max", "memory": "memory.limit_in_bytes"}


def limits() -> Iterator[tuple[int, str]]:
    import resource
    from pathlib import Path

    yield os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), "this machine has"
    for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA):
        if (limit := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY:
            yield limit, "this process's ulimit is"
    for line in Path(MEMBERSHIP).read_text().splitlines() if os.path.exists(MEMBERSHIP) else ():
        _, controllers, name = line.split(":", 2)
        group = Path(name.lstrip("/"))
        for folder in (group, *group.parents) if controllers in LIMIT_FILES else ():
            with contextlib.suppress(OSError, ValueError):  # it is hidden, or says "max"
                file = Path(GROUPS, controllers, folder, LIMIT_FILES[controllers])
                yield int(file.read_text()), "this process's control group may use"


def check_host_memory(spec: TensorSpec) -> None:
    if spec.nbytes >= LEAST_CHECKED:
        limit, whose = min(limits())
        if spec.nbytes > limit:
            raise MemoryError(
                f"{spec} is too large to allocate: it takes {spec.nbytes / 2**30:,.1f} GiB, "
                f"and {whose} {limit / 2**30:,.1f} GiB"
            )
