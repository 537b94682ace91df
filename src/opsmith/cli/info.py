"""`opsmith info`."""

import os
import platform
from typing import Annotated, Any

from typer import Option

import opsmith
from opsmith.backends import store
from opsmith.cli import common

# By how their names begin. No other variable is shown, as it might hold a secret.
SETTINGS = ("OPSMITH_", "NUMBA_CPU_", "OMP_NUM_THREADS", "CUDA_VISIBLE_DEVICES", "TRITON_INTERPRET")


def devices() -> dict[str, str]:
    from opsmith.bench.machine import hardware
    from opsmith.runtime.devices import torch_module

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


def cache() -> dict[str, Any]:
    folder = store.directory().absolute()
    sizes = [path.stat().st_size for path in folder.glob("*") if path.is_file()]
    nearest = next(path for path in (folder, *folder.parents) if os.path.exists(path))
    is_writable = nearest.is_dir() and os.access(nearest, os.W_OK)
    return {
        "folder": str(folder),
        "files": len(sizes),
        "bytes": sum(sizes),
        "writable": is_writable,
    }


def info(as_json: Annotated[bool, Option("--json", help="Print it as JSON.")] = False) -> None:
    """Show devices, versions, threads and the cache, for a bug report.

    \b
    opsmith info
    opsmith info --json
    """
    from opsmith.bench.machine import versions

    facts: dict[str, dict[str, Any]] = {
        "devices": devices(),
        "versions": {"system": platform.platform(), **versions()},
        "threads": {"cpu": opsmith.get_num_threads()},
        "cache": cache(),
        "settings": {name: text for name, text in os.environ.items() if name.startswith(SETTINGS)},
    }
    if as_json:
        common.print_json(facts)
    else:
        common.print_table([(topic, *fact) for topic in facts for fact in facts[topic].items()])
