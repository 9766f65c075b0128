"""The operators: their schemas, and their real, fake and autocast kernels.

tilemul::matmul takes the keywords, and matmul_epilogue a program by its key. matmul_keeping is the forward
pass of matmul where its gradient needs one more result.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from tilemul import _convert, _native
from tilemul._epilogue import EpilogueCall
from tilemul._operands import Scaled
from tilemul._program import from_key
from tilemul.torch import _precision
from tilemul.torch._call import FLOATS, KEYWORD_FIELDS, Call, flatten, parameters

library = torch.library.Library("tilemul", "DEF")
for _schema in (
    f"matmul({parameters()}) -> Tensor",
    f"matmul_keeping({parameters()}, str? program=None) -> (Tensor, Tensor)",
    f"matmul_epilogue(str program, Tensor?[] arrays, float[] numbers, {parameters()}) -> Tensor[]",
):
    library.define(_schema, tags=torch.Tag.pt2_compliant_tag)
library.define(
    "quantize(Tensor x, ScalarType dtype, int[2] block, ScalarType scale_dtype, bool power_of_two, "
    "Tensor? offsets, int? ragged_axis, bool compact_scales=False) -> (Tensor, Tensor)",
    tags=torch.Tag.pt2_compliant_tag,
)
library.define("quantize_float4(Tensor x, str format) -> Tensor[]", tags=torch.Tag.pt2_compliant_tag)
# The blocks are not lists, because DTensor's cache of shardings would not tell those apart.
library.define(
    "quantize_with_transpose(Tensor x, int rows, int columns, int transposed_rows, int transposed_columns) "
    "-> (Tensor, Tensor, Tensor, Tensor)",
    tags=torch.Tag.pt2_compliant_tag,
)
library.define(
    "to_dense(Tensor b, ScalarType dtype, str b_format, SymInt[] b_layout, Tensor? b_scale=None, "
    "Tensor? b_zeros=None, Tensor? b_row_scale=None, Tensor? b_order=None, Tensor? b_positions=None) "
    "-> Tensor",
    tags=torch.Tag.pt2_compliant_tag,
)
matmul = torch.ops.tilemul.matmul.default
matmul_keeping = torch.ops.tilemul.matmul_keeping.default
matmul_epilogue = torch.ops.tilemul.matmul_epilogue.default
quantize = torch.ops.tilemul.quantize.default
quantize_float4 = torch.ops.tilemul.quantize_float4.default
quantize_with_transpose = torch.ops.tilemul.quantize_with_transpose.default
to_dense = torch.ops.tilemul.to_dense.default


def refuse_tangents(arguments: dict[str, Any]) -> None:
    """The extension refuses them too, but torch.func takes a tangent off before an operator's kernel runs."""
    if forward_ad._current_level < 0 or not torch._C._is_fwd_grad_enabled():
        return
    for name, value in arguments.items():
        if isinstance(value, Tensor) and (
            torch._C._functorch.is_functorch_wrapped_tensor(value)
            or forward_ad.unpack_dual(value).tangent is not None
        ):
            raise NotImplementedError(
                f"{name} has a tangent, and tilemul has no forward-mode AD; use backward(), or PyTorch's own "
                "operators under tilemul.torch.enable()"
            )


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
    return matmul(**_flattened(a, b, **keywords))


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
    return [
        array
        for each in results
        for array in ((each.data, each.scale) if isinstance(each, Scaled) else (each,))
    ]


def _check_fake(call: Call, *others: Any) -> None:
    """Checks what the results' shapes rest on. The real kernel checks the rest."""
    devices = {each.device for each in (*call, *others) if isinstance(each, Tensor)}
    if len(devices) > 1:  # One meta tensor is enough to bring a call here.
        raise ValueError(f"the tensors are on {sorted(map(str, devices))}; move them all to one device")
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
            found.append(_fake_quantize(found[-1], dtype, result.block, scale_dtype, False, None, None)[1])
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


def autograd_kernel(operator: Any, record: Callable[..., Any], keyset: Any, *arguments: Any) -> Any:
    """register_autograd() would not let the forward pass store more than the operator returns."""
    # PyTorch does not look into a list of optional tensors.
    arrays = arguments[1] if operator is matmul_epilogue else ()
    if torch.is_grad_enabled() and torch._C._any_requires_grad(*arguments, *arrays):
        return record(*arguments)
    with torch._C._AutoDispatchBelowAutograd():
        return operator.redispatch(keyset & torch._C._after_autograd_keyset, *arguments)


def _run_quantize(x: Tensor, dtype: torch.dtype, block: Any, *options: Any) -> tuple[Tensor, Tensor]:
    names = ("scale_dtype", "power_of_two", "offsets", "ragged_axis", "compact_scales")
    scaled = _convert.quantize(x, dtype, block, **dict(zip(names, options, strict=False)))
    return scaled.data, scaled.scale


def _fake_quantize(
    x: Tensor,
    dtype: torch.dtype,
    block: Sequence[int],
    scale_dtype: torch.dtype,
    power_of_two: bool,
    offsets: Tensor | None,
    ragged_axis: int | None,
    compact_scales: bool = False,
) -> tuple[Tensor, Tensor]:
    """Compiled code counts on the strides, which are those that the extension gives its arrays."""
    groups = None if offsets is None else offsets.shape
    strides, *scale = _native.quantized_layout(
        x.shape, block, scale_dtype, groups, ragged_axis or -1, compact_scales
    )
    return x.new_empty_strided(x.shape, strides, dtype=dtype), x.new_empty_strided(*scale, dtype=scale_dtype)


def _run_float4(x: Tensor, format: _convert.Float4Format) -> list[Tensor]:
    """The codes, the scale and any row_scale."""
    return list(_convert.quantize_float4(x, format).arrays.values())


def _fake_float4(x: Tensor, format: str) -> list[Tensor]:
    *batch, rows, columns = x.shape
    codes = x.new_empty((*batch, rows, (columns + 31) // 32 * 16), dtype=torch.uint8)
    group_size = _convert.FLOAT4_GROUP_SIZES[format]
    scale_dtype = torch.float8_e8m0fnu if format == "mxfp4" else torch.float8_e4m3fn
    scale = x.new_empty((*batch, (columns + group_size - 1) // group_size, rows), dtype=scale_dtype).mT
    row_scale = [x.new_empty((*batch, rows, 1), dtype=torch.float32)] if format == "nvfp4" else []
    return [codes, scale, *row_scale]


def _run_with_transpose(x: Tensor, *blocks: int) -> tuple[Tensor, ...]:
    """The data and the scale of a matrix in float8_e4m3fn, and then those of its transpose."""
    return tuple(_native.quantize_with_transpose(x, blocks[:2], blocks[2:]))


def _fake_with_transpose(x: Tensor, *blocks: int) -> tuple[Tensor, ...]:
    return tuple(
        array
        for matrix, block in ((x, blocks[:2]), (x.mT, blocks[2:]))
        for array in _fake_quantize(matrix, torch.float8_e4m3fn, block, torch.float32, False, None, None)
    )


def _stored_operand(elements: Tensor, *others: Any) -> Any:
    names = Call._fields[Call._fields.index("b_format") :]
    return Call(elements, elements, **dict(zip(names, others, strict=False))).operand("b")


def _run_to_dense(elements: Tensor, dtype: torch.dtype, *others: Any) -> Tensor:
    return _stored_operand(elements, *others).to_dense(dtype)


def _fake_to_dense(elements: Tensor, dtype: torch.dtype, *others: Any) -> Tensor:
    return elements.new_empty(_stored_operand(elements, *others).shape, dtype=dtype)


for _key in ("CPU", "CUDA", "XPU"):
    library.impl("matmul", _run_matmul, _key)
    library.impl("matmul_keeping", _run_matmul_keeping, _key)
    library.impl("matmul_epilogue", _run_matmul_epilogue, _key)
    library.impl("quantize", _run_quantize, _key)
    library.impl("quantize_float4", _run_float4, _key)
    library.impl("quantize_with_transpose", _run_with_transpose, _key)
    library.impl("to_dense", _run_to_dense, _key)
    _autocast_key = getattr(torch._C.DispatchKey, f"Autocast{_key}")
    for _operator, _first in ((matmul, 0), (matmul_epilogue, 3)):
        _kernel = functools.partial(_autocast, _operator, _first, _key.lower(), _autocast_key)
        library.impl(_operator, _kernel, f"Autocast{_key}")
torch.library.register_fake(matmul_keeping, _fake_matmul_keeping, lib=library)
torch.library.register_fake(matmul_epilogue, fake_matmul_epilogue, lib=library)
torch.library.register_fake(matmul, fake_matmul, lib=library)
torch.library.register_fake(quantize, _fake_quantize, lib=library)
torch.library.register_fake(quantize_float4, _fake_float4, lib=library)
torch.library.register_fake(quantize_with_transpose, _fake_with_transpose, lib=library)
torch.library.register_fake(to_dense, _fake_to_dense, lib=library)
