"""The decorator that turns a function into an epilogue program, and the calls of such a program.

torch.compile traces Epilogue.__call__, so that binds its arguments without the module inspect.
"""

import inspect
import os
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from tilemul._expression import Expression, Result, apply, common_trace, to_expression
from tilemul._native import programs
from tilemul._program import Program

_Parameter = inspect.Parameter


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class EpilogueCall:
    """An epilogue with its arguments, for a multiply's `epilogue=`."""

    _program: Program
    _arguments: tuple[Any, ...]
    _returns_tuple: bool = True


def _place_of(error: Exception, function: Callable[..., Any]) -> str:
    """The last line that ran in the function's own file, or else the function's first."""
    frames = traceback.extract_tb(error.__traceback__)
    frames_outside = [each for each in frames if os.path.dirname(each.filename) != os.path.dirname(__file__)]
    if own := [each for each in frames_outside if each.filename == frames_outside[0].filename]:
        return f"{own[-1].filename}, line {own[-1].lineno}" + (f", `{own[-1].line}`" if own[-1].line else "")
    code = getattr(function, "__code__", None)
    return f"{code.co_filename}, line {code.co_firstlineno}" if code else repr(function)


def _trace(function: Callable[..., Any], parameters: list[_Parameter]) -> tuple[Program, bool]:
    """Also whether the function returns a tuple."""
    if not parameters or any(
        each.kind in (_Parameter.VAR_POSITIONAL, _Parameter.VAR_KEYWORD) for each in parameters
    ):
        raise TypeError(
            "an epilogue's first parameter is the product, and each other needs a name of its own"
        )
    trace = object()
    handles = [apply("accumulator").handle, *map(programs.argument, range(len(parameters) - 1))]
    values = {each.name: Expression(handle, trace) for each, handle in zip(parameters, handles, strict=True)}
    positional = [values.pop(each.name) for each in parameters if each.kind != _Parameter.KEYWORD_ONLY]
    returned = function(*positional, **values)
    if returned is None:
        raise TypeError("the epilogue returns nothing; return the values to store")
    is_tuple = isinstance(returned, (tuple, list))
    results = [
        each if isinstance(each, Result) else to_expression(each)
        for each in (returned if is_tuple else [returned])
    ]
    common_trace(trace, *(each.trace for each in results))
    names = [each.name for each in parameters[1:]]
    return Program(programs.lower([each.handle for each in results], names)), is_tuple


class Epilogue:
    """A traced function. Call it with its arguments, less the product, and pass that as `epilogue=`."""

    def __init__(self, function: Callable[..., Any]) -> None:
        parameters = list(inspect.signature(function).parameters.values())
        try:
            self._program, self._returns_tuple = _trace(function, parameters)
        except (AttributeError, TypeError, ValueError) as error:
            # Python's and the frameworks' own errors name the class of a value that they cannot use.
            is_foreign = isinstance(error, TypeError) and "Expression" in str(error)
            remedy = "; a traced value takes arithmetic, comparisons and the functions of tilemul.ops"
            error.args = (f"{_place_of(error, function)}: {error}{remedy if is_foreign else ''}",)
            raise
        self._name = getattr(function, "__name__", "epilogue")
        self._positional = sum(each.kind != _Parameter.KEYWORD_ONLY for each in parameters[1:])
        self._defaults = {
            each.name: each.default for each in parameters[1:] if each.default is not each.empty
        }
        self.__doc__ = function.__doc__

    def __call__(self, /, *arguments: Any, **keywords: Any) -> EpilogueCall:
        """Each argument is a number or an array. Neither is read until the multiply runs."""
        names = self._program.names
        if len(arguments) > self._positional:
            raise TypeError(
                f"{self._name}() has {len(arguments)} positional arguments, but takes {self._positional}; "
                "the product is not among them"
            )
        rest = names[len(arguments) :]
        for name in keywords:
            if name not in rest:
                raise TypeError(
                    f"{self._name}() got {name} twice"
                    if name in names
                    else f"{self._name}() has no argument {name}"
                )
        for name in rest:
            if name not in keywords and name not in self._defaults:
                raise TypeError(f"{self._name}() lacks its argument {name}")
            arguments += (keywords[name] if name in keywords else self._defaults[name],)
        return EpilogueCall(self._program, arguments, self._returns_tuple)

    def __repr__(self) -> str:
        lines = [
            f"epilogue {self._name}({', '.join(self._program.names)}):",
            *programs.text(self._program.handle).splitlines(),
        ]
        return "\n  ".join(lines)


def epilogue(function: Callable[..., Any]) -> Epilogue:
    """Trace a function of the product, to be run inside a multiply's kernel.

        @tilemul.epilogue
        def residual_and_norm(acc, residual, gain):
            h = acc + residual
            return h, h * gain, ops.sum(h * h, axis=-1)

        h, u, squares = tilemul.linear(x, w, epilogue=residual_and_norm(residual, gain))

    The function runs once, here. It may use Python's operators and tilemul.ops. Its arguments are numbers, or
    arrays that broadcast against the product.
    """
    return Epilogue(function)


def to_call(given: object) -> EpilogueCall:
    """An epilogue that needs no arguments may be passed as it is."""
    if isinstance(given, EpilogueCall):
        return given
    if isinstance(given, Epilogue):
        return given()
    raise TypeError(
        f"epilogue has type {type(given).__name__}; decorate a function with @tilemul.epilogue, and "
        "pass a call of it"
    )


def unpack(given: object) -> tuple[object, tuple[Any, ...], bool]:
    """For the extension: the program, its arguments, and whether it returns a tuple."""
    call = to_call(given)
    return call._program.handle, call._arguments, call._returns_tuple
