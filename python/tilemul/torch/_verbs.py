"""tm.matmul and its siblings in terms of the operators. torch.compile traces this file."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from tilemul._convert import float4_format
from tilemul._frameworks import dtype_name
from tilemul._operands import Block, Operand, Packed, Scaled
from tilemul.torch import _conversions, _epilogues, _loss, _mlp, _moe, _operators, _out, _parallel_layers
from tilemul.torch._call import flatten, reshape_result
from tilemul.torch._library import refuse_tangents

_GROUP_KEYWORDS = ("offsets", "counts", "rows", "row_weights")
_KEYWORDS = (
    *("bias", "c", "alpha", "beta", "activation", "gate_layout", "out_dtype", "out_scale"),
    *("reduction", "tf32", "fast_accum", "kernel", "epilogue"),
)
_REDUCTION_OF_PAIR = {
    (True, True): "reduced_precision",
    (False, True): "deterministic",
    (False, False): "batch_invariant",
}


def _to_dtype(value: Any, argument: str) -> torch.dtype:
    if isinstance(value, torch.dtype):
        return value
    dtype = getattr(torch, value if isinstance(value, str) else str(dtype_name(value)), None)
    if not isinstance(dtype, torch.dtype):
        raise ValueError(f'{argument} is {value!r}; pass a dtype, or a name such as "float32"')
    return dtype


def _to_reduction(value: Any) -> Any:
    if value is None or isinstance(value, str):
        return value
    pair = tuple(value) if isinstance(value, (tuple, list)) else (value,)
    pair = (*pair, True) if len(pair) == 1 else pair
    if pair not in _REDUCTION_OF_PAIR:
        raise ValueError(
            f"reduction is {value!r}; pass a mode's name, a bool, or a pair (allow_reduced_precision, "
            "allow_splitk) other than (True, False)"
        )
    return _REDUCTION_OF_PAIR[pair]


def _completed(layer: str, defaults: dict[str, Any], given: dict[str, Any]) -> dict[str, Any]:
    """Every keyword of a layer, as its operator takes them."""
    for name in given:
        if name not in defaults:
            raise TypeError(f"{name} is not a keyword of {layer}(); they are {', '.join(defaults)}")
    keywords = {**defaults, **given}
    if "reduction" in keywords:
        keywords["reduction"] = _to_reduction(keywords["reduction"])
    return keywords


def _check_operands(**operands: Any) -> None:
    for name, operand in operands.items():
        if not isinstance(operand, (Tensor, Operand)):
            raise TypeError(f"{name} has type {type(operand).__name__}; pass a tensor, as the others are")
        if operand.ndim == 0:
            raise ValueError(f"{name} has no axes, but must be a vector or a matrix; to scale, use alpha")


def _product(a: Any, b: Any, keywords: dict[str, Any], groups: dict[str, Any]) -> Any:
    """New results, which fit `out` if there is one."""
    _check_operands(a=a, b=b)
    out = keywords.pop("out", None)
    for name in keywords:
        if name not in _KEYWORDS:
            raise TypeError(f"{name} is not a keyword of this multiply; they are out, {', '.join(_KEYWORDS)}")
    keywords["reduction"] = _to_reduction(keywords.get("reduction"))
    if keywords.get("out_dtype") is not None:
        keywords["out_dtype"] = _to_dtype(keywords["out_dtype"], "out_dtype")
    if (epilogue := keywords.pop("epilogue", None)) is not None:
        return _epilogues.multiply(epilogue, a, b, out, keywords | groups)
    if keywords.get("out_dtype") is None and out is not None:
        keywords["out_dtype"] = out.dtype

    # The operator takes matrices, so a vector gets an axis of extent 1, and so does what broadcasts.
    added_axes = [axis for axis, operand in ((-1, b), (-2, a)) if operand.ndim == 1]
    for axis in added_axes:
        for name in ("bias", "c"):
            if keywords.get(name) is not None and keywords[name].ndim >= -axis - 1:
                keywords[name] = keywords[name].unsqueeze(axis)
    a, b = a.unsqueeze(0) if a.ndim == 1 else a, b.unsqueeze(1) if b.ndim == 1 else b
    result = _operators.multiply(a, b, **keywords, **groups)
    if added_axes:
        result = reshape_result(result, result.squeeze(added_axes).shape)
    if out is not None:
        _out.check_out(out, result)
    return result


def _multiply(a: Any, b: Any, keywords: dict[str, Any], groups: dict[str, Any]) -> Any:
    return _out.delivered(_product(a, b, dict(keywords), groups), keywords.get("out"))


def _transposed_weight(x: Any, w: Any) -> Any:
    _check_operands(x=x, w=w)
    if x.shape[-1] != w.shape[-1]:
        raise ValueError(
            f"x has shape {list(x.shape)} and w has shape {list(w.shape)}, but both must end in K; "
            "for a weight of shape [K, N], use matmul()"
        )
    return w.mT if w.ndim > 1 else w


def matmul(a: Any, b: Any, **keywords: Any) -> Any:
    return _multiply(a, b, keywords, {})


def linear(x: Any, w: Any, bias: Tensor | None = None, **keywords: Any) -> Any:
    return matmul(x, _transposed_weight(x, w), bias=bias, **keywords)


def grouped_matmul(a: Any, b: Any, offsets: Tensor | None = None, **keywords: Any) -> Any:
    keywords["offsets"] = offsets
    groups = {name: keywords.pop(name, None) for name in _GROUP_KEYWORDS}
    if offsets is None and groups["counts"] is None:
        if a.ndim != 3 or b.ndim != 3:
            raise ValueError(
                f"a and b have {a.ndim} and {b.ndim} axes; without offsets, both must have three"
            )
        # This is a plain batched multiply, but for the bias's line for each group.
        if keywords.get("bias") is not None and keywords["bias"].ndim == 2:
            keywords["bias"] = keywords["bias"].unsqueeze(-2)
    return _multiply(a, b, keywords, groups)


def grouped_linear(x: Any, w: Any, offsets: Tensor | None = None, **keywords: Any) -> Any:
    b = _transposed_weight(x, w)
    if b.ndim != 3:
        raise ValueError(
            f"w has shape {list(w.shape)}, but must be [G, N, K]; for a ragged N or K, use grouped_matmul()"
        )
    return grouped_matmul(x, b, offsets, **keywords)


def matmul_many(pairs: Sequence[Sequence[Any]], **keywords: Any) -> list[Any]:
    """No `out` is written until every entry has passed its checks."""
    entries = [(a, b, {**keywords, **(own[0] if own else {})}) for a, b, *own in pairs]
    results = [_product(a, b, dict(own), {}) for a, b, own in entries]
    return [
        _out.delivered(result, own.get("out")) for result, (_, _, own) in zip(results, entries, strict=True)
    ]


def quantize(
    x: Tensor,
    dtype: Any,
    block: Block,
    *,
    scale_dtype: Any = None,
    power_of_two: bool = False,
    offsets: Tensor | None = None,
    ragged_axis: int | None = None,
    compact_scales: bool = False,
) -> Scaled | Packed:
    refuse_tangents({"x": x})
    if format := float4_format(
        x, dtype, block, scale_dtype, power_of_two, offsets, ragged_axis, compact_scales
    ):
        codes, scale, *row_scale = _conversions.quantize_float4(x, format)
        return Packed(format, x.shape[-1], block[1], codes, scale, None, *row_scale)
    dtype = _to_dtype(dtype, "dtype")
    scale_dtype = _to_dtype("float32" if scale_dtype is None else scale_dtype, "scale_dtype")
    data, scale = _conversions.quantize(
        x, dtype, block, scale_dtype, power_of_two, offsets, ragged_axis, compact_scales
    )
    return Scaled(data, scale, block)


def to_dense(operand: Any, dtype: Any) -> Tensor:
    return _conversions.to_dense(dtype=_to_dtype(dtype, "dtype"), **flatten("b", operand))


def route(logits: Tensor, top_k: int, **keywords: Any) -> Any:
    return _moe.route(logits=logits, top_k=top_k, **_completed("route", _moe.ROUTE_DEFAULTS, keywords))


def moe(x: Tensor, gate_up: Any, down: Any, ids: Tensor, weights: Tensor, **keywords: Any) -> Any:
    keywords = _completed("moe", _moe.MOE_DEFAULTS, keywords)
    return _moe.moe(x=x, gate_up=gate_up, down=down, ids=ids, weights=weights, **keywords)


def round_weights(w: Tensor) -> Any:
    return _moe.round_weights(w=w.detach())


def _dense_layer(layer: Any, on_dtensors: Any, *, reduction: Any, **given: Any) -> Any:
    arguments = {**given, "reduction": _to_reduction(reduction)}
    return on_dtensors(layer, arguments) if _parallel_layers.has_dtensor(arguments) else layer(**arguments)


def mlp(x: Tensor, gate_up: Any, down: Any, **keywords: Any) -> Any:
    return _dense_layer(_mlp.mlp, _parallel_layers.mlp, x=x, gate_up=gate_up, down=down, **keywords)


def linear_cross_entropy(x: Tensor, w: Any, labels: Tensor, **keywords: Any) -> Any:
    return _dense_layer(
        _loss.linear_cross_entropy, _parallel_layers.linear_cross_entropy, x=x, w=w, labels=labels, **keywords
    )


def linear_logprobs(x: Tensor, w: Any, labels: Tensor, **keywords: Any) -> Any:
    return _dense_layer(
        _loss.linear_logprobs, _parallel_layers.linear_logprobs, x=x, w=w, labels=labels, **keywords
    )
