"""`out` for a multiply that goes through its operator: the results are checked against it, and copied.

torch.compile traces this file.
"""

from typing import Any

from torch import Tensor

from tilemul._operands import Scaled


def arrays_of(results: Any) -> list[Any]:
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
            and all(map(_matches, arrays_of(out), arrays_of(results)))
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
    for target, array in zip(arrays_of(out), arrays_of(results), strict=True):
        target.copy_(array)
    return out
