"""`opsmith info`."""

import os
import platform
from typing import Any

import opsmith
from opsmith.backends import store
from opsmith.cli import common
from opsmith.runtime.devices import torch_module
from opsmith.toolchain.folders import obstacle

# By how their names begin. No other variable is shown, as it might hold a secret.
SETTINGS = ("OPSMITH_", "NUMBA_CPU_", "OMP_NUM_THREADS", "CUDA_VISIBLE_DEVICES", "TRITON_INTERPRET")


def devices() -> dict[str, str]:
    from opsmith.bench.machine import hardware

    found = {"cpu": "{cpu}, {cores} cores".format_map(hardware("cpu"))}
    try:
        torch = torch_module()
        for index in range(torch.cuda.device_count()):
            card = torch.cuda.get_device_properties(index)
            found[f"cuda:{index}"] = (
                f"{card.name}, sm_{card.major}{card.minor}, {card.total_memory / 2**30:.0f} GiB, "
                f"CUDA {torch.version.cuda}"
            )
        if "cuda:0" not in found:
            found["cuda"] = "none found" if torch.version.cuda else "none; PyTorch is a CPU build"
    except Exception as error:  # a broken install is what a bug report is for
        found["cuda"] = f"none; {error}"
    return found


def info(as_json: common.AsJson = False) -> None:
    """Show devices, versions, threads and the cache, for a bug report.

    \b
    opsmith info
    opsmith info --json
    """
    from opsmith.bench.machine import versions

    folder = store.directory().absolute()
    sizes = [path.stat().st_size for path in folder.glob("*") if path.is_file()]
    cache = {"folder": str(folder), "files": len(sizes), "bytes": sum(sizes)}
    facts: dict[str, dict[str, Any]] = {
        "devices": devices(),
        "versions": {"system": platform.platform(), **versions()},
        "threads": {"cpu": opsmith.get_num_threads()},
        "cache": cache | {"writable": not obstacle(folder)},
        "settings": {name: text for name, text in os.environ.items() if name.startswith(SETTINGS)},
    }
    if as_json:
        common.print_json(facts)
    else:
        common.print_table([(topic, *fact) for topic in facts for fact in facts[topic].items()])
