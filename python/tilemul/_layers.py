"""The feed-forward layer and the loss. The core takes a matrix of tokens, so these merge x's leading axes.

torch.compile traces this file.
"""

import math
from typing import Any

from tilemul import _dispatch

_DEFAULT_SCRATCH_BYTES = 1 << 30


def _has_other_axes(x: Any) -> bool:
    """Anything that is no array goes on as it is, and gets the core's error."""
    return hasattr(x, "reshape") and x.ndim not in (0, 2)


def _as_matrix(x: Any) -> Any:
    return x.reshape(math.prod(x.shape[:-1]), x.shape[-1])


def _reshaped(result: Any, shape: Any) -> Any:
    if not getattr(result, "requires_grad", False):
        return result.reshape(shape)
    from tilemul.torch._call import reshape_result

    return reshape_result(result, shape)


def _tokens_and_labels(x: Any, labels: Any) -> tuple[Any, Any]:
    if not _has_other_axes(x) or not hasattr(labels, "reshape"):
        return x, labels
    if tuple(labels.shape) != tuple(x.shape[:-1]):
        raise ValueError(
            f"labels has shape {list(labels.shape)}, but must be {list(x.shape[:-1])}, one for each token"
        )
    return _as_matrix(x), labels.reshape(math.prod(labels.shape))


def _refuse_reduction_over_tokens(reduction: Any) -> None:
    """PyTorch's losses have a keyword of the same name, and the core would suggest a mode in its place."""
    if isinstance(reduction, str) and reduction in ("mean", "sum", "none"):
        raise ValueError(
            f"reduction is '{reduction}', but here it says how a multiply forms its sums; leave it out. "
            "linear_cross_entropy() gives the mean, and -linear_logprobs() gives each token's loss"
        )


def mlp(
    x: Any,
    gate_up: Any,
    down: Any,
    *,
    activation: str | None = "swiglu",
    gate_layout: str | None = None,
    gate_up_bias: Any = None,
    down_bias: Any = None,
    quantize_input: bool = False,
    reduction: Any = None,
) -> Any:
    """Return activation(x @ gate_up.T + gate_up_bias) @ down.T + down_bias, with x's shape and dtype.

    x is [..., H], gate_up is [2I, H] and down is [H, I], each in any format that linear() takes.

    activation: as for linear(). If it is not gated, gate_up is [I, H].
    gate_layout: "halves" (the default) or "interleaved".
    gate_up_bias, down_bias: [2I] and [H].
    quantize_input: rounds the input of both multiplies to 8 bits, for FP8 or int8 weights, and where that is
        faster for int4 and mxfp4, or on an NVIDIA GPU any 4-bit format.
    reduction: under "batch_invariant", a token's bits do not depend on the other tokens.
    """
    out = _dispatch.mlp(
        _as_matrix(x) if _has_other_axes(x) else x,
        gate_up,
        down,
        activation=activation,
        gate_layout=gate_layout,
        gate_up_bias=gate_up_bias,
        down_bias=down_bias,
        quantize_input=quantize_input,
        reduction=reduction,
    )
    return _reshaped(out, x.shape) if _has_other_axes(x) else out


def linear_cross_entropy(
    x: Any,
    w: Any,
    labels: Any,
    *,
    bias: Any = None,
    ignore_index: int = -100,
    soft_cap: float | None = None,
    max_scratch_bytes: int = _DEFAULT_SCRATCH_BYTES,
    reduction: Any = None,
) -> Any:
    """Return the mean cross-entropy of the logits x @ w.T + bias, in float32, without holding them all.

    x is [..., H], w is [V, H] in any format that linear() takes, and labels is [...], in int32 or int64.

    ignore_index: the label of the tokens that do not count. Any other label outside w's rows is an error.
    soft_cap: the logits z become soft_cap * tanh(z / soft_cap).
    max_scratch_bytes: the tokens run in chunks that fit in this much.
    reduction: as for linear(). It says how sums over H are formed, and the loss is a mean under each.
    """
    _refuse_reduction_over_tokens(reduction)
    tokens, flat_labels = _tokens_and_labels(x, labels)
    return _dispatch.linear_cross_entropy(
        tokens,
        w,
        flat_labels,
        bias=bias,
        ignore_index=ignore_index,
        soft_cap=soft_cap,
        max_scratch_bytes=max_scratch_bytes,
        reduction=reduction,
    )


def linear_logprobs(
    x: Any,
    w: Any,
    labels: Any,
    *,
    bias: Any = None,
    ignore_index: int = -100,
    soft_cap: float | None = None,
    max_scratch_bytes: int = _DEFAULT_SCRATCH_BYTES,
    reduction: Any = None,
) -> Any:
    """Return each label's log-probability, in float32, or 0 where the label is ignored.

    The arguments are those of linear_cross_entropy(). Under reduction="batch_invariant", a token's bits do
    not depend on the other tokens, nor on whether gradients are wanted.
    """
    _refuse_reduction_over_tokens(reduction)
    tokens, flat_labels = _tokens_and_labels(x, labels)
    out = _dispatch.linear_logprobs(
        tokens,
        w,
        flat_labels,
        bias=bias,
        ignore_index=ignore_index,
        soft_cap=soft_cap,
        max_scratch_bytes=max_scratch_bytes,
        reduction=reduction,
    )
    return _reshaped(out, labels.shape) if _has_other_axes(x) else out
