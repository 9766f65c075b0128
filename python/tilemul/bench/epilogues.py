"""Times each epilogue program against tilemul's bare product, and against the vendor's product followed by
what torch.compile makes of the same function. Both sides' results are first checked against float64.
"""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, NamedTuple

import tilemul as tm
from tilemul import ops
from tilemul.bench import timing
from tilemul.bench.machines import Machine
from tilemul.bench.race import compile_threads
from tilemul.bench.suites import SUITES

GPU_SHAPES = tuple(shape for shape in SUITES["large"] if shape[0] == 8192 and len(set(shape)) > 1)
CPU_SHAPES = ((256, 1024, 1024),)


class EpilogueTime(NamedTuple):
    what: str
    m: int
    n: int
    k: int
    kernel: str
    seconds: float
    bare_seconds: float
    peer_seconds: float


def _evaluate(function: Callable[..., Any], dtype: Any, *arrays: Any) -> Any:
    return function(*(each.to(dtype) if each.is_floating_point() else each for each in arrays))


def _stored(function: Callable[..., Any], acc: Any, *arguments: Any) -> list[Any]:
    """The peer's work after its product. A result that is that product needs no copy."""
    import torch

    wide = acc.float()
    return [
        acc if each is wide else each.to(acc.dtype) if torch.is_tensor(each) and each.ndim == 2 else each
        for each in _evaluate(function, torch.float32, wide, *arguments)
    ]


def _values(result: Any) -> tuple[Any, float]:
    """In float64, with the relative error of its type."""
    import torch

    if isinstance(result, tm.Scaled):
        return _values((result.data, result.scale))
    if isinstance(result, tuple):
        data, scale = result
        return data.double() * scale.double().repeat_interleave(128, -1)[:, : data.shape[1]], 2**-3
    return result.double(), torch.finfo(result.dtype).eps


def check(who: str, results: Sequence[Any], exact: Sequence[Any], carried: float) -> None:
    """`carried` is the error that the product may bring, as a share of the result's largest element."""
    for index, (result, wanted) in enumerate(zip(results, exact, strict=True)):
        (found, rounding), (expected, _) = _values(result), _values(wanted)
        allowed = rounding * expected.abs() + carried * expected.abs().max()
        if wrong := int((~((found - expected).abs() <= allowed)).sum()):
            raise RuntimeError(f"{who}: {wrong} elements of result {index} are wrong")


def peer_of(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compiled for one shape, as a model's layer is. It takes the product, and then the arguments."""
    import torch

    # One function serves every case, and Dynamo would stop compiling it after a few.
    torch.compiler.reset()
    compiled: Callable[..., Any] = torch.compile(partial(_stored, function), fullgraph=True, dynamic=False)
    return compiled


def races(machine: Machine, rounds: int, m: int, n: int, k: int) -> dict[str, Callable[[], EpilogueTime]]:
    """By name, what checks and times each program. They share their operands, and are compiled here."""
    import torch

    from tilemul.bench.programs import TorchOps, programs

    torch.manual_seed(0)
    x, w = (torch.randn(rows, k, dtype=torch.bfloat16, device=machine.device) for rows in (m, n))
    w *= k**-0.5
    copies = [w.clone() for _ in range(timing.copies_for(w.nbytes, m, machine.device != "cpu"))]
    exact_product = x.double() @ w.double().T

    def ours(epilogue: Any, copy: int) -> Any:
        return tm.linear(x, copies[copy], epilogue=epilogue)

    def theirs(compiled: Callable[..., Any], arguments: tuple[Any, ...], copy: int) -> Any:
        return compiled(x @ copies[copy].T, *arguments)

    traced = list(programs(ops, machine.device))
    arguments = [each.arguments(m, n) for each in traced]
    calls = [tm.epilogue(each.function)(*given) for each, given in zip(traced, arguments, strict=True)]
    with ThreadPoolExecutor(compile_threads()) as pool:
        *kernels, _ = [pool.submit(tm._native.prepare, x, w.T, epilogue=call) for call in (*calls, None)]
    in_torch = list(programs(TorchOps(n // 2), machine.device))

    def race(index: int) -> EpilogueTime:
        what, function, _ = in_torch[index]
        given, call, kernel = arguments[index], calls[index], kernels[index].result()
        peer = partial(theirs, peer_of(function), given)
        exact = _evaluate(function, torch.float64, exact_product, *given)
        check(kernel, ours(call, 0), exact, carried=2**-14)
        check("the peer", peer(0), exact, carried=2**-6)  # It rounds its product before the function.
        del exact
        seconds = machine.time([partial(ours, call), partial(ours, None), peer], len(copies), rounds)
        return EpilogueTime(what, m, n, k, kernel, *seconds)

    return {each.what: partial(race, index) for index, each in enumerate(in_torch)}
