"""The operators of the multiplies: their schemas, and their real, fake and autocast kernels.

tilemul::matmul takes the keywords, and matmul_epilogue a program by its key. matmul_keeping is the forward
pass of matmul where its gradient needs one more result.
"""

import functools
from typing import Any

import torch
from torch import Tensor

from tilemul import _native
from tilemul._epilogue import EpilogueCall
from tilemul._program import from_key
from tilemul.torch import _precision
from tilemul.torch._call import FLOATS, KEYWORD_FIELDS, Call, flatten, parameters
from tilemul.torch._conversions import fake_quantize
from tilemul.torch._library import (
    DEVICE_KEYS,
    library,
    may_bypass_dispatcher,
    refuse_several_devices,
    refuse_tangents,
)
from tilemul.torch._out import arrays_of

for _schema in (
    f"matmul({parameters()}) -> Tensor",
    f"matmul_keeping({parameters()}, str? program=None) -> (Tensor, Tensor)",
    f"matmul_epilogue(str program, Tensor?[] arrays, float[] numbers, {parameters()}) -> Tensor[]",
):
    library.define(_schema, tags=torch.Tag.pt2_compliant_tag)
matmul = torch.ops.tilemul.matmul.default
matmul_keeping = torch.ops.tilemul.matmul_keeping.default
matmul_epilogue = torch.ops.tilemul.matmul_epilogue.default


def _flattened(
    a: Any, b: Any, *, alpha: Any = None, out_scale: Any = None, kernel: str | None = None, **keywords: Any
) -> dict[str, Any]:
    keywords["alpha_array" if isinstance(alpha, Tensor) else "alpha"] = alpha
    keywords["out_scale_array" if isinstance(out_scale, Tensor) else "out_scale"] = out_scale
    arguments = {**flatten("a", a), **flatten("b", b), **keywords}
    refuse_tangents(arguments)
    return {**arguments, "kernel_name": kernel}


def multiply(a: Any, b: Any, **keywords: Any) -> Tensor:
    """tilemul::matmul, for operands of any format and scalars of either kind."""
    fields = _flattened(a, b, **keywords)
    return _run(Call(**fields)) if may_bypass_dispatcher(fields.values()) else matmul(**fields)


def multiply_with(epilogue: EpilogueCall, a: Any, b: Any, **keywords: Any) -> list[Tensor]:
    """The same for matmul_epilogue. A quantised result is two of the tensors."""
    refuse_tangents(dict(zip(epilogue._program.names, epilogue._arguments, strict=True)))
    arrays = [each if isinstance(each, Tensor) else None for each in epilogue._arguments]
    numbers = [0.0 if isinstance(each, Tensor) else float(each) for each in epilogue._arguments]
    results: list[Tensor] = matmul_epilogue(
        epilogue._program.key, arrays, numbers, **_flattened(a, b, **keywords)
    )
    return results


def merged(arrays: list[Tensor | None], numbers: list[float]) -> tuple[Any, ...]:
    """A program's arguments, from those of matmul_epilogue."""
    return tuple(number if array is None else array for array, number in zip(arrays, numbers, strict=True))


def _run(call: Call, verb: Any = None, **keywords: Any) -> Any:
    given = {"reduction": call.reduction, "tf32": call.tf32, "fast_accum": call.fast_accum}
    keywords |= _precision.for_operator(call.input_dtype, _precision.scope_of(call.a)) | {
        name: value for name, value in given.items() if value is not None
    }
    if call.form != "plain" or call.rows is not None or call.row_weights is not None:
        verb = verb or _native.grouped_matmul
        keywords.update(
            offsets=call.offsets, counts=call.counts, rows=call.rows, row_weights=call.row_weights
        )
    verb = verb or _native.matmul
    return verb(
        call.operand("a"),
        call.operand("b"),
        out_dtype=call.out_dtype,
        bias=call.bias,
        activation=call.activation,
        gate_layout=call.gate_layout,
        c=call.c,
        beta=call.beta,
        alpha=call.scalar("alpha"),
        out_scale=call.scalar("out_scale"),
        kernel=call.kernel_name,
        **keywords,
    )


def _run_matmul(*arguments: Any) -> Tensor:
    return _run(Call(*arguments))


def _run_matmul_keeping(*arguments: Any) -> tuple[Tensor, Tensor]:
    call, program = Call(*arguments[:-1]), from_key(arguments[-1])
    _run(call, _native.check_call)  # The keywords have stricter rules than a program's arguments.
    epilogue = EpilogueCall(program, tuple(call.as_program()[1]))
    result, kept = _run(call._replace(**dict.fromkeys(KEYWORD_FIELDS)), epilogue=epilogue)
    return result, kept


def _run_matmul_epilogue(
    program: str, arrays: list[Any], numbers: list[float], *arguments: Any
) -> list[Tensor]:
    results = _run(Call(*arguments), epilogue=EpilogueCall(from_key(program), merged(arrays, numbers)))
    return arrays_of(results)


KERNELS = {matmul: _run_matmul, matmul_keeping: _run_matmul_keeping, matmul_epilogue: _run_matmul_epilogue}


def invoke(operator: Any, *arguments: Any) -> Any:
    """The operator's results, by the shortest way."""
    return (KERNELS[operator] if may_bypass_dispatcher(arguments) else operator)(*arguments)


def _check_fake(call: Call, *others: Any) -> None:
    """Checks what the results' shapes rest on. The real kernel checks the rest."""
    refuse_several_devices((*call, *others))
    a, b = call.operand("a").shape, call.operand("b").shape
    if call.form == "ragged K" and call.rows is not None:
        b = (*call.rows.shape, b[-1])
    torch._check_value(
        a[-1] == b[-2],
        lambda: f"a has shape {list(a)} and b has shape {list(b)}, but a's columns must equal b's rows",
    )


def fake_matmul(*arguments: Any) -> Tensor:
    call = Call(*arguments)
    _check_fake(call)
    return call.a.new_empty(call.result_shape, dtype=call.result_dtype)


def fake_matmul_epilogue(key: str, arrays: list[Any], numbers: list[float], *arguments: Any) -> list[Tensor]:
    call, program = Call(*arguments), from_key(key)
    _check_fake(call, *arrays)
    shapes = call.result_shapes(program.handle)
    found: list[Tensor] = []
    for result in program.results:
        dtype = getattr(torch, result.dtype) if result.dtype else call.usual_dtype
        found.append(call.a.new_empty(shapes[len(found)], dtype=call.wide_dtype if result.axis else dtype))
        if result.kind == "quantized":
            scale_dtype = getattr(torch, result.scale_dtype)
            found.append(fake_quantize(found[-1], dtype, result.block, scale_dtype, False, None, None)[1])
    return found


def _fake_matmul_keeping(*arguments: Any) -> tuple[Tensor, Tensor]:
    result, kept = fake_matmul_epilogue(arguments[-1], [], [], *arguments[:-1])
    return result, kept


def _autocast(operator: Any, first: int, device_type: str, key: Any, *arguments: Any) -> Any:
    """Casts the dense operands. Stored weights stay as they are, so a Sparse one sets the dtype.

    A product with a Packed gets autocast's dtype even if its activations are quantised too.
    The Call starts at arguments[first].
    """
    call = Call(*arguments[first:])
    sides = [(call.a, call.a_format), (call.b, call.b_format)]
    stored = [each.dtype for each, format in sides if format == "sparse" and each.dtype in FLOATS]
    dtype = stored[0] if stored else torch.get_autocast_dtype(device_type)
    with torch._C._ExcludeDispatchKeyGuard(torch._C.DispatchKeySet(key)):
        a, b = (each.to(dtype) if format is None and each.dtype in FLOATS else each for each, format in sides)
        out_dtype = call.out_dtype
        has_packed = not {call.a_format, call.b_format} <= {None, "scaled", "sparse"}
        if out_dtype is None and has_packed and a.element_size() == b.element_size() == 1:
            out_dtype = dtype
        return operator(*arguments[:first], a, b, out_dtype, *arguments[first + 3 :])


for _key in DEVICE_KEYS:
    _autocast_key = getattr(torch._C.DispatchKey, f"Autocast{_key}")
    for _operator, _first in ((matmul, 0), (matmul_epilogue, 3)):
        _kernel = functools.partial(_autocast, _operator, _first, _key.lower(), _autocast_key)
        library.impl(_operator, _kernel, f"Autocast{_key}")
torch.library.register_fake(matmul_keeping, _fake_matmul_keeping, lib=library)
torch.library.register_fake(matmul_epilogue, fake_matmul_epilogue, lib=library)
torch.library.register_fake(matmul, fake_matmul, lib=library)
