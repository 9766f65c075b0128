"""A multiply with an epilogue program in terms of its operator. torch.compile traces this file."""

from typing import Any

from torch import Tensor

from tilemul._epilogue import EpilogueCall, to_call
from tilemul._operands import Scaled
from tilemul.torch import _operators
from tilemul.torch._call import reshape_result
from tilemul.torch._out import check_out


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
