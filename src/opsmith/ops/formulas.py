"""Declares an elementwise operator from a scalar formula, a built-in one's or a user's."""

import functools
import inspect
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from types import FunctionType
from typing import Any

from opsmith.core.dtypes import computed_in
from opsmith.core.lang import Formula
from opsmith.core.view import Constant, View
from opsmith.families.map import Map
from opsmith.ops import attributes
from opsmith.ops.checks import broadcast_shape
from opsmith.ops.declaration import Declaration, Flag, Floats, Lowered, OptionalReal, Real

Parameter = inspect.Parameter
# Gets every argument by name, tensors as views. It may raise, and may give new attributes.
Prepare = Callable[..., Mapping[str, Any] | None]


def arithmetic(formula: Formula, tensors: Sequence[View], scalars: Iterable[float]) -> Lowered:
    """Apply `formula(*tensors, *scalars)`, computing half types in float32."""
    largest = max(tensors, key=lambda view: (view.size, view.without_repeats().size))
    out = View.following(largest, broadcast_shape(*tensors), largest.dtype)
    constants = (Constant.of(scalar, computed_in(out.dtype)) for scalar in scalars)
    return Lowered(out, Map(formula, out, (*tensors, *constants)))


class Infinite(float):
    """A default that can be read back from a printed signature."""

    def __repr__(self) -> str:
        return "1e999" if self > 0 else "-1e999"


def declared(parameter: Parameter) -> Parameter:
    name, default = parameter.name, attributes.plain(parameter.default)
    if parameter.kind in (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD):
        raise TypeError(f"it takes *{name}; each tensor and attribute must have a name of its own")
    if name in ("device", "chip"):
        raise TypeError(f"a parameter is called {name}, which has a meaning of its own")
    if default is Parameter.empty:
        is_tensor = parameter.kind is not Parameter.KEYWORD_ONLY
        return parameter.replace(annotation=Floats if is_tensor else Real)
    if default is None or isinstance(default, bool):
        return parameter.replace(annotation=OptionalReal if default is None else Flag)
    if math.isinf(attributes.real(default, f"the default of {name}")):
        default = Infinite(default)
    return parameter.replace(annotation=Real, default=default)


class Elementwise[**P](Declaration[P]):
    """`evaluate` gives the result for symbols of the tensors, in order, and attributes by name."""

    def __init__(
        self,
        name: str,
        parameters: list[Parameter],
        evaluate: Callable[..., Any],
        origin: Callable[..., Any],
        prepare: Prepare | None = None,
    ) -> None:
        def lower(**arguments: Any) -> Lowered:
            arguments |= (prepare and prepare(**arguments)) or {}
            tensors = [arguments[name] for name in self.operands]
            scalars = [arguments[name] for name in self.attributes]
            fixed = [... if type(value) is float else value for value in scalars]
            numbers = (value for value in scalars if type(value) is float)
            return arithmetic(self.formula(*fixed), tensors, numbers)

        lower.__name__, lower.__doc__ = name, origin.__doc__
        lower.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        super().__init__(lower)  # type: ignore[arg-type]
        self.evaluate, self.origin, self.prepare = evaluate, origin, prepare
        # Traced once, so that a global that changes later cannot split a process's results.
        self.formula = functools.cache(self.trace)

    def trace(self, *fixed: Any) -> Formula:
        """The formula for attributes that are each None, True, False or `...`, any number."""
        from opsmith.core import scalar_code, symbols

        count = len(self.operands)

        def run(*values: Any) -> Any:
            numbers = iter(values[count:])
            scalars = (next(numbers) if value is ... else value for value in fixed)
            return self.evaluate(
                *values[:count], **dict(zip(self.attributes, scalars, strict=True))
            )

        try:
            return symbols.traced(run, count + fixed.count(...), self.name)
        except Exception as error:
            raise scalar_code.error_in(self.origin, error) from error

    def gradient(self, by: str, evaluate: Callable[..., Any], origin: Any) -> "Elementwise[...]":
        """The operator of (*tensors, dy, **attributes) that gives one tensor's gradient."""
        own = list(self.signature.parameters.values())
        dy = "dy"
        while dy in self.signature.parameters:
            dy = f"d{dy}"
        own.insert(len(self.operands), Parameter(dy, Parameter.POSITIONAL_OR_KEYWORD))
        parameters = [declared(parameter) for parameter in own]

        def prepare(**arguments: Any) -> Any:
            del arguments[dy]
            return self.prepare and self.prepare(**arguments)

        result = Elementwise[...](f"{self.name}_grad_{by}", parameters, evaluate, origin, prepare)
        result.gradients = Derivatives(result)
        return result


class Derivatives(Mapping[str, Declaration[Any]]):
    """The gradients of a gradient formula, which are derived from it when they are needed."""

    def __init__(self, of: Elementwise[Any]) -> None:
        self.of, self.known = of, dict[str, Declaration[Any]]()

    def __iter__(self) -> Iterator[str]:
        return iter(self.of.operands)

    def __len__(self) -> int:
        return len(self.of.operands)

    def __getitem__(self, name: str) -> Declaration[Any]:
        from opsmith.core.scalar_math import derivative

        def evaluate(*tensors: Any, **scalars: Any) -> Any:
            by = tensors[list(self).index(name)]
            return tensors[-1] * derivative(self.of.evaluate(*tensors[:-1], **scalars), by)

        if name in self.of.operands and name not in self.known:
            self.known[name] = self.of.gradient(name, evaluate, self.of.origin)
        return self.known[name]


def on_symbols(formula: Callable[..., Any]) -> Callable[..., Any]:
    def evaluate(*tensors: Any, **scalars: Any) -> Any:
        from opsmith.core.scalar_code import symbolic

        return symbolic(formula)(*tensors, **scalars)

    if not isinstance(formula, FunctionType):
        raise TypeError(f"{formula!r} is not a Python function")
    return evaluate


def elementwise[**P](
    *, gradient: Callable[..., Any] | None = None, prepare: Prepare | None = None
) -> Callable[[Callable[P, Any]], Elementwise[P]]:
    """Declare an operator. Positional parameters without a default are its tensors."""

    def declare(formula: Callable[P, Any]) -> Elementwise[P]:
        evaluate = on_symbols(formula)
        parameters = [declared(p) for p in inspect.signature(formula).parameters.values()]
        name = formula.__name__ if formula.__name__.isidentifier() else "formula"
        operator = Elementwise[P](name, parameters, evaluate, formula, prepare)
        count = len(operator.operands)
        if not count:
            raise TypeError("it takes no tensor; a positional parameter without a default is one")
        if gradient is None:
            return operator
        together = on_symbols(gradient)
        # The gradient's formula need not name the attributes that it does not use.
        used = inspect.signature(gradient).parameters
        takes_all = any(p.kind is Parameter.VAR_KEYWORD for p in used.values())

        def part(position: int, /, *tensors: Any, **scalars: Any) -> Any:
            parts = together(
                *tensors, **{n: v for n, v in scalars.items() if takes_all or n in used}
            )
            parts = parts if isinstance(parts, tuple) else (parts,)
            if len(parts) != count:
                raise TypeError(f"it gives {len(parts)} gradients; it must give {count}")
            return parts[position]

        operator.gradients = {
            by: operator.gradient(by, functools.partial(part, position), gradient)
            for position, by in enumerate(operator.operands)
        }
        return operator

    return declare
