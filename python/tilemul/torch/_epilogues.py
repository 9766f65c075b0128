"""A multiply with an epilogue program in terms of its operator, and `out` for any multiply.

torch.compile traces this file.
"""

from typing import Any

from torch import Tensor

from tilemul._epilogue import EpilogueCall, to_call
from tilemul._operands import Scaled
from tilemul.torch import _operators
from tilemul.torch._call import reshape_result


def _arrays(results: Any) -> list[Any]:
    entries = results if isinstance(results, tuple) else (results,)
    return [
        array
        for each in entries
        for array in ((each.data, each.scale) if isinstance(each, Scaled) else (each,))
    ]


def _summary(results: Any) -> str:
    if isinstance(results, tuple):
        return f"({', '.join([_summary(each) for each in results])})"
    if isinstance(results, Scaled):
        return f"Scaled{_summary((results.data, results.scale))} in blocks of {results.block}"
    if isinstance(results, Tensor):
        return f"{results.dtype} {list(results.shape)} on {results.device}"
    return f"a {type(results).__name__}"


def _matches(out: Any, results: Any) -> bool:
    if isinstance(results, tuple):
        return isinstance(out, tuple) and len(out) == len(results) and all(map(_matches, out, results))
    if isinstance(results, Scaled):
        return (
            isinstance(out, Scaled)
            and out.block == results.block
            and all(map(_matches, _arrays(out), _arrays(results)))
        )
    return (
        isinstance(out, Tensor)
        and out.shape == results.shape
        and out.dtype == results.dtype
        and out.device == results.device
    )


def check_out(out: Any, results: Any) -> None:
    if not _matches(out, results):
        raise ValueError(f"out is {_summary(out)}, but the result is {_summary(results)}")


def delivered(results: Any, out: Any) -> Any:
    if out is None:
        return results
    for target, array in zip(_arrays(out), _arrays(results), strict=True):
        target.copy_(array)
    return out


def _for_matrices(call: EpilogueCall, axis: int, rank: int) -> EpilogueCall:
    """Gives the arguments the axis that a vector's product, of this rank, lacks."""
    program, arguments = call._program, list(call._arguments)
    for result in program.results:
        if (
            result.kind == "quantized"
            or result.axis == -2
            or (axis == -1 and (result.axis or result.pairing or program.product))
        ):
            raise ValueError(f"{'b' if axis == -1 else 'a'} is a vector, but the epilogue needs a matrix")
    kinds = {input.argument: input.kind for input in program.inputs}
    for place, array in enumerate(arguments):
        if not isinstance(array, Tensor) or array.ndim < -axis - 1:
            continue
        if kinds[place] == "values":
            arguments[place] = array.unsqueeze(axis)
        elif kinds[place] == "index" and axis == -2:
            arguments[place] = array if array.ndim == rank else array.unsqueeze(-1)
    return EpilogueCall(program, tuple(arguments), call._returns_tuple)


def multiply(epilogue: object, a: Any, b: Any, out: Any, keywords: dict[str, Any]) -> Any:
    """New results, which fit `out` if there is one."""
    call = to_call(epilogue)
    program = call._program
    for name, value in zip(program.names, call._arguments, strict=True):
        if not isinstance(value, Tensor) and (hasattr(value, "__len__") or not hasattr(value, "__float__")):
            raise TypeError(f"{name} has type {type(value).__name__}; pass a tensor or a real number")
    entries = out if isinstance(out, tuple) else (out,)
    for result, entry in zip(program.results, entries, strict=False):
        if (
            keywords.get("out_dtype") is None
            and isinstance(entry, Tensor)
            and not result.axis
            and not result.dtype
        ):
            keywords["out_dtype"] = entry.dtype

    added_axes = [axis for axis, operand in ((-1, b), (-2, a)) if operand.ndim == 1]
    for axis in added_axes:
        call = _for_matrices(call, axis, max(a.ndim, b.ndim, 2) - 1)
    a, b = a.unsqueeze(0) if a.ndim == 1 else a, b.unsqueeze(1) if b.ndim == 1 else b
    arrays = iter(_operators.multiply_with(call, a, b, **keywords))
    found: list[Any] = []
    for result in program.results:
        array = next(arrays)
        if added_axes:
            array = reshape_result(array, array.squeeze(-1 if result.axis else added_axes).shape)
        found.append(Scaled(array, next(arrays), result.block) if result.kind == "quantized" else array)
    results = tuple(found) if call._returns_tuple else found[0]
    if out is not None:
        check_out(out, results)
    return results
