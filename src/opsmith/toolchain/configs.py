"""CANN's binary configs, derived from the declarations."""

import hashlib
import json
import typing
from collections.abc import Mapping
from typing import Any

from opsmith.backends.bundles import BINARIES
from opsmith.core import chips
from opsmith.core.dtypes import DType
from opsmith.ops import attributes
from opsmith.ops.declaration import Declaration, Role
from opsmith.toolchain.contents import Entry
from opsmith.toolchain.folders import CONFIG_FILE, KEY_FILE, as_json

# Where CANN's definitions name a port otherwise than by the parameter's name, or "y".
INPUTS = {"logit": {"x": "input"}, "shrink": {"x": "input_x"}}
OUTPUTS = {
    "logit": ["output"],
    "logit_grad": ["dx"],
    "shrink": ["output_y"],
    "top_k": ["values", "indices"],
}


def op_type(declaration: Declaration[Any]) -> str:
    return "".join(word[:1].upper() + word[1:] for word in declaration.name.split("_"))


def port(name: str, index: int, dtype: DType) -> dict[str, Any]:
    return {
        "name": name,
        "index": index,
        "dtype": dtype.name,
        "format": "ND",
        "paramType": "required",
        "shape": [-2],
        "format_match_mode": "FormatAgnostic",
    }


def attribute(declaration: Declaration[Any], name: str) -> dict[str, Any]:
    """Its value is a placeholder, since one binary serves every value."""
    annotation = declaration.signature.parameters[name].annotation
    kind = typing.get_args(annotation)[0]
    kind = next(iter(typing.get_args(kind))) if type(None) in typing.get_args(kind) else kind
    if name in declaration.operands:
        kind = float
    elif typing.get_origin(kind) or declaration.attributes[name] is attributes.integers:
        return {"name": name, "dtype": "list_int", "value": []}
    return {"name": name, "dtype": kind.__name__, "value": kind()}


def described(declaration: Declaration[Any], entry: Entry) -> dict[str, Any]:
    """An item of the `op_list`."""
    bounds, renamed = declaration.having(Role.BOUND), INPUTS.get(declaration.name, {})
    inputs = {
        renamed.get(name, name): entry.sample.index
        if role.role is Role.INDEX
        else entry.sample.dtype
        for name, role in declaration.operands.items()
        if name not in bounds
    }
    outputs = dict(zip(OUTPUTS.get(declaration.name, ["y"]), entry.outputs, strict=True))
    # The ports already say what `dtype` does, and the folder what `device` does.
    own = [name for name in (*bounds, *declaration.attributes) if name not in ("dtype", "device")]
    item = {
        "inputs": [port(name, i, dtype) for i, (name, dtype) in enumerate(inputs.items())],
        "outputs": [port(name, i, dtype) for i, (name, dtype) in enumerate(outputs.items())],
        "attrs": [attribute(declaration, name) for name in own],
    }
    digest = hashlib.md5(json.dumps(item).encode(), usedforsecurity=False).hexdigest()
    return {"bin_filename": f"{op_type(declaration)}_{digest}", **item}


def files(declaration: Declaration[Any], parts: Mapping[Entry, Any]) -> dict[str, bytes]:
    """An operator's files. `parts` lists the binaries of each entry, among which tiling chooses."""
    items, name = [described(declaration, entry) for entry in parts], op_type(declaration)
    lists = zip(items, parts.values(), strict=True)
    return {
        **{f"{BINARIES}/{item['bin_filename']}.json": as_json(listed) for item, listed in lists},
        declaration.name + CONFIG_FILE: as_json({"op_type": name, "op_list": items}),
        declaration.name + KEY_FILE: f"[{name}]\ndefault=0\n".encode(),
    }


def units(declaration: Declaration[Any], target: str) -> dict[str, Any]:
    """An item of the unit list. For a chip it names every chip that has the operator."""
    name = declaration.name
    having = [chip.unit for chip in chips.CHIPS if name in chip.dtypes or name not in chips.DEFINED]
    own = having if target in having else [target]
    return {"name": op_type(declaration), "compute_units": own, "auto_sync": True}
