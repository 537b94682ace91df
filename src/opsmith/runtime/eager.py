"""The public functions: one lookup in a bounded cache of plans, an allocation and a launch."""

import contextlib
import functools
import inspect
import itertools
import os
import threading
from collections.abc import Callable, Hashable
from typing import Any

from opsmith.backends.cpu import layout
from opsmith.backends.cpu.pool import pool
from opsmith.core.errors import checked, naming
from opsmith.ops import attributes, copies
from opsmith.ops.declaration import Declaration
from opsmith.runtime import devices
from opsmith.runtime.arguments import Call, adopt
from opsmith.runtime.arrays import dlpack, kind_of
from opsmith.runtime.arrays.kind import FINGERPRINTS, TENSOR_TYPES
from opsmith.runtime.bridge import bridge, compiled_call, is_compiling, needs_pytorch
from opsmith.runtime.codegen import Run, define
from opsmith.runtime.keys import attribute_key, device_key
from opsmith.runtime.shortcuts import shortcut

PLANS_PER_FUNCTION = 512
SHORTCUTS_PER_HINT = 4

# The compilers are not thread-safe, and a child forked in mid-compile would inherit their locks.
planning = threading.RLock()
os.register_at_fork(
    before=planning.acquire, after_in_parent=planning.release, after_in_child=planning.release
)


def remember(
    cache: dict[Hashable, Any], key: Hashable, value: Any, limit: int = PLANS_PER_FUNCTION
) -> None:
    """Store in a bounded cache. The oldest entry goes, so that a hit costs only its lookup."""
    with planning:
        if key not in cache and len(cache) >= limit:
            del cache[next(iter(cache))]
        cache[key] = value


class Function:
    """One operator's cache of bound plans, and what happens when a call misses it."""

    def __init__(self, declaration: Declaration[Any]) -> None:
        self.declaration = declaration
        self.plans: dict[Hashable, Run] = {}
        # By attributes and sizes of tensors: functions that each repeat one earlier call.
        self.shortcuts: dict[Hashable, tuple[Run, ...]] = {}
        # Users' operators may share a name, as when a notebook's cell is run again.
        numbered = (f"{declaration.name}_{n}" for n in itertools.count(2))
        labels = itertools.chain([declaration.name], numbered)
        self.label = next(label for label in labels if labelled.setdefault(label, self) is self)
        self.names = list(declaration.signature.parameters)
        listed = ", ".join(self.names)
        # The underscores keep these names apart from a user's parameters.
        self.scope: dict[str, Any] = {
            "_type": type,
            "_list": list,
            "_unfit": (KeyError, TypeError, ValueError, RuntimeError),
            "_fingerprints": FINGERPRINTS,
            "_tensors": TENSOR_TYPES,
            "_attribute_key": attribute_key,
            "_device_key": device_key,
            "_plans": self.plans,
            "_shortcuts": self.shortcuts,
            "_add_shortcut": self.add_shortcut,
            "_shortcut_of": self.shortcut_of,
            "_miss": self.miss,
            "_is_compiling": is_compiling,
            "_compiled_call": compiled_call,
            "_look_up": self.define_look_up,
        }
        self.forget()
        bare = [
            parameter.replace(annotation=parameter.empty)
            for parameter in declaration.signature.parameters.values()
        ]
        device = "device" if "device" in self.names else "None"
        body = [
            f"if _is_compiling(): return _compiled_call({self.label!r}, {device}, {listed})",
            f"_result = _first_try({listed})",
            f"return _look_up({listed}) if _result is None else _result",
        ]
        self.call = define(declaration.name, str(inspect.Signature(bare))[1:-1], body, self.scope)
        self.call.__doc__, self.call.__module__ = declaration.lower.__doc__, "opsmith"

    @functools.cached_property
    def key(self) -> Run:
        key = ", ".join(map(self.key_source, self.names))
        return define("key", ", ".join(self.names), [f"return {key},"], dict(self.scope))

    def define_look_up(self, *arguments: Any) -> Any:
        """Make the function that finds a call's plan, and call it.

        A call that keeps being repeated has its shortcut tried before that function.
        """
        listed, operands = ", ".join(self.names), list(self.declaration.operands)
        key, hint = (", ".join(map(f, self.names)) for f in (self.key_source, self.hint_source))
        # An argument that cannot be fingerprinted is not an error: `miss` converts or explains it.
        body = [
            "global _first_try, _last_found",
            "_first_try, _hint = _look_up, None",
            f"if _type({operands[0]}) in _tensors:",
            f"    try: _known = _shortcuts.get(_hint := ({hint},), ())",
            "    except _unfit: _hint, _known = None, ()",
            "    for _shortcut in _known:",
            f"        if (_result := _shortcut({listed})) is not None:",
            "            if _shortcut is _last_found: _first_try = _shortcut",
            "            _last_found = _shortcut",
            "            return _result",
            "try:",
            f"    _run = _plans[{key},]",
            f"    if _hint: _add_shortcut(_hint, _run, {listed})",
            f"    elif _run is _last_found: _first_try = _shortcut_of(_run, {listed}) or _look_up",
            "except _unfit: _run = None",
            "_last_found = _run",
            f"if _run: return _run({', '.join(operands)})",
            f"return _miss({', '.join(f'{name}={name}' for name in self.names)})",
        ]
        self.scope["_look_up"] = define("look_up", listed, body, self.scope)
        return self.scope["_look_up"](*arguments)

    def key_source(self, name: str) -> str:
        if name in self.declaration.operands:
            return f"_fingerprints[_type({name})]({name})"
        if self.declaration.attributes[name] in (attributes.integer, attributes.flag):
            return f"{name}, _type({name})"
        return f"{'_device_key' if name == 'device' else '_attribute_key'}({name})"

    def hint_source(self, name: str) -> str:
        """As `key_source`, but without what a shortcut tests for itself."""
        exact = self.key_source(name)
        if name in self.declaration.operands:
            return f"{name}.nbytes if _type({name}) in _tensors else ({exact},)"
        is_slow = exact.startswith("_attribute_key")
        return f"{exact} if _type({name}) is _list else {name}" if is_slow else exact

    def new_shortcut(self, run: Run, arguments: tuple[Any, ...]) -> Run | None:
        return shortcut(run, dict(zip(self.names, arguments, strict=True)), self.declaration)

    def add_shortcut(self, hint: Hashable, run: Run, *arguments: Any) -> None:
        known = self.shortcuts.get(hint, ())
        if len(known) < SHORTCUTS_PER_HINT and (made := self.new_shortcut(run, arguments)):
            if len(self.shortcuts) >= PLANS_PER_FUNCTION:
                self.shortcuts.clear()  # `remember` would wait for another thread's compile
            self.shortcuts[hint] = (*known, made)

    def shortcut_of(self, run: Run, *arguments: Any) -> Any:
        """For a call without a hint, the plan keeps one."""
        if "shortcut" not in vars(run):
            vars(run)["shortcut"] = self.new_shortcut(run, arguments)
        return vars(run)["shortcut"]

    def forget(self) -> None:
        self.plans.clear()
        self.shortcuts.clear()
        self.scope.update(_first_try=self.scope["_look_up"], _last_found=None)

    def miss(self, /, **given: Any) -> Any:
        declaration = self.declaration
        if needs_pytorch(declaration, given):
            return bridge.load().call(self, given)
        with naming(declaration.name):
            call = adopt(declaration, given)
            run = self.plans.get(self.key(**call.arguments)) or self.add_plan(call)
        # Copying a list to a GPU has waited for it already, so its bad indices can be errors.
        with checked() if call.has_lists else contextlib.nullcontext():
            results = run(*(call.arguments[name] for name in declaration.operands))
        if declaration.mutated:
            return written_back(given[declaration.mutated], results)
        if call.model is None:
            return results
        with naming(declaration.name):
            if isinstance(results, tuple):
                return tuple(dlpack.give_back(result, call.model) for result in results)
            return dlpack.give_back(results, call.model)

    def add_plan(self, call: Call) -> Run:
        described = {
            name: kind.spec(value) if (kind := kind_of(value)) else value
            for name, value in call.arguments.items()
        }
        with planning:
            # With the cache and the bundles behind them, these would add a quarter to the import.
            from opsmith.runtime.binding import bind
            from opsmith.runtime.plan import make_plan

            plan = make_plan(
                self.declaration, described, call.device, devices.target_of(call.device)
            )
            run = bind(plan, call, list(self.declaration.operands), self.call_with_copy)
            remember(self.plans, self.key(**call.arguments), run)
        return run

    def call_with_copy(self, *operands: Any, position: int) -> Any:
        """Call again with a copy of an operand that overlaps the one being changed."""
        fresh = list(operands)
        fresh[position] = function(copies.reverse)(operands[position], ())
        return self.call(*fresh)


def written_back(given: Any, changed: Any) -> Any:
    """The caller's own array, brought up to date if the kernel had to work on a stand-in."""
    kind = kind_of(given)
    if kind is None:
        if isinstance(changed, dlpack.Borrowed):
            # Importing any of our tensors makes the other library's stream wait for ours.
            dlpack.give_back(devices.torch_module().empty(1, device=changed.spec.device), given)
    elif kind.address(changed) != kind.address(given):
        given[...] = changed
    return given


functions: dict[Declaration[Any], Function] = {}
labelled: dict[str, Function] = {}


def function[**P](declaration: Declaration[P]) -> Callable[P, Any]:
    """The public function of an operator."""
    if declaration not in functions:
        functions[declaration] = Function(declaration)
    return functions[declaration].call


def get_num_threads() -> int:
    """How many threads a CPU call may use."""
    return int(pool[layout.THREADS])


def set_num_threads(n: int) -> None:
    """Let CPU calls use up to `n` threads. Results have the same bits for every `n`."""
    with naming("set_num_threads"):
        count = attributes.integer(n, "n")
        if not 1 <= count <= layout.MAX_THREADS:
            raise ValueError(f"n is {n}; it must lie in [1, {layout.MAX_THREADS}]")
    with planning:
        pool[layout.THREADS] = count
        for known in functions.values():
            known.forget()
