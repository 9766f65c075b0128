"""What an epilogue's function computes with. Each operator records one step in the core's builder."""

import numbers
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NoReturn, TypeAlias

from tilemul._native import programs

_LARGEST_POWER = 16


def _refuse_result(*_: object) -> NoReturn:
    raise TypeError(
        "a reduction, cast or quantised value is used again, but it can only be returned, since a tile "
        "cannot see the others; return it, and pass it to the next multiply's epilogue"
    )


class Traced:
    """`trace` identifies the epilogue whose arguments it comes from. It is None for constants and indices."""

    __slots__ = ("handle", "trace")
    __array_ufunc__ = None  # So that NumPy leaves an operator to the methods here.

    def __init__(self, handle: object, trace: object) -> None:
        self.handle, self.trace = handle, trace

    def _refuse_value(self, *_: object, **__: object) -> NoReturn:
        raise TypeError(
            "a traced value has no truth and no number, since the epilogue's function runs once, before "
            "there are any; use ops.where(), ops.maximum() and the rest of tilemul.ops, and &, | and ~"
        )

    __bool__ = __float__ = __int__ = __index__ = __array__ = _refuse_value

    if not TYPE_CHECKING:  # A type checker would take it to mean that every attribute exists.

        def __getattr__(self, name: str) -> NoReturn:
            from tilemul import ops

            functions = [each for each in ops.__all__ if each.islower()]
            remedy = f"use ops.{name}()" if name in functions else f"tilemul.ops has {', '.join(functions)}"
            raise AttributeError(f"a traced value is no array, and has no .{name}; {remedy}")

    def __getitem__(self, key: object) -> NoReturn:
        raise TypeError(
            "a traced value cannot be indexed or unpacked; use ops.split() for pairs of columns, "
            "ops.take() for a table's rows, or reshape the array before passing it"
        )


class Result(Traced):
    """A reduction, a cast or a quantised value. An epilogue can only return it."""

    __slots__ = ()
    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = __rtruediv__ = _refuse_result
    __lt__ = __le__ = __gt__ = __ge__ = __eq__ = __ne__ = __neg__ = __abs__ = __pow__ = _refuse_result


def _binary(operation: str, *, swapped: bool = False) -> Callable[[Any, Any], "Expression"]:
    return lambda x, y: apply(operation, y, x) if swapped else apply(operation, x, y)


class Expression(Traced):
    """A value for each element of the product. A comparison gives 1 or 0, and anything but 0 is true."""

    __slots__ = ()
    __add__, __radd__ = _binary("add"), _binary("add", swapped=True)
    __sub__, __rsub__ = _binary("subtract"), _binary("subtract", swapped=True)
    __mul__, __rmul__ = _binary("multiply"), _binary("multiply", swapped=True)
    __truediv__, __rtruediv__ = _binary("divide"), _binary("divide", swapped=True)
    __lt__, __gt__ = _binary("less"), _binary("less", swapped=True)
    __le__, __ge__ = _binary("less_equal"), _binary("less_equal", swapped=True)

    def __eq__(self, other: "Value") -> "Expression":  # type: ignore[override]
        return apply("equal", self, other)

    def __ne__(self, other: "Value") -> "Expression":  # type: ignore[override]
        return apply("not_equal", self, other)

    def __and__(self, other: "Value") -> "Expression":
        return apply("where", self, apply("not_equal", other, 0), 0)

    def __or__(self, other: "Value") -> "Expression":
        return apply("where", self, 1, apply("not_equal", other, 0))

    __rand__, __ror__ = __and__, __or__

    def __invert__(self) -> "Expression":
        return self == 0

    def __pos__(self) -> "Expression":
        return self

    def __neg__(self) -> "Expression":
        return apply("negate", self)

    def __abs__(self) -> "Expression":
        return apply("abs", self)

    def __pow__(self, power: float) -> "Expression":
        if not isinstance(power, numbers.Real) or not (
            abs(power) == 0.5 or power in range(-_LARGEST_POWER, _LARGEST_POWER + 1)
        ):
            raise ValueError(
                f"a power must be a whole number within ±{_LARGEST_POWER}, or ±0.5; for others, use "
                "ops.exp(power * ops.log(x))"
            )
        if abs(power) == 0.5:
            return apply("sqrt" if power > 0 else "rsqrt", self)
        if power <= 1:
            return self if power == 1 else apply("where", self, 1, 1) if power == 0 else 1 / self**-power
        root = self ** (power // 2)
        return root * root * self if power % 2 else root * root


Value: TypeAlias = Expression | float


def to_expression(value: object) -> Expression:
    if isinstance(value, Expression):
        return value
    if isinstance(value, Result):
        _refuse_result()
    if isinstance(value, numbers.Real):
        return Expression(programs.apply("constant", [], float(value)), None)
    if hasattr(value, "__dlpack__"):
        raise TypeError(
            f"the epilogue uses an array ({type(value).__name__}) from outside its function; add a parameter "
            "for it, and pass it as an argument"
        )
    raise TypeError(f"the epilogue uses a {type(value).__name__}, where it needs a traced value or a number")


def unwrap(*values: object) -> tuple[list[object], object]:
    """The core's handles on the values, and the trace that they belong to."""
    expressions = [to_expression(value) for value in values]
    return [each.handle for each in expressions], common_trace(*(each.trace for each in expressions))


def common_trace(*traces: object) -> object:
    distinct = set(traces) - {None}
    if len(distinct) > 1:
        raise ValueError(
            "the epilogue uses a value of another epilogue; compute it here, or pass it as an argument"
        )
    return distinct.pop() if distinct else None


def apply(operation: str, *operands: object, constant: float = 0) -> Expression:
    handles, trace = unwrap(*operands)
    return Expression(programs.apply(operation, handles, constant), trace)
