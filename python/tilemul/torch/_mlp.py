"""The operator tilemul::mlp."""

from typing import Any

from torch import Tensor

from tilemul.torch._layer import Layer, require_axes


def _kept(x: Tensor, gate_up: Any, **_: Any) -> dict[str, Any]:
    require_axes("x", x, ("tokens", "columns"))
    require_axes("gate_up", gate_up, ("width of the pre-activation", "columns of x"))
    return {"pre_activation": ((x.shape[0], gate_up.shape[0]), x.dtype)}


mlp = Layer(
    "mlp",
    {
        "x": "Tensor",
        "gate_up": "Weight",
        "down": "Weight",
        "activation": "str?",
        "gate_layout": "str?",
        "gate_up_bias": "Tensor?",
        "down_bias": "Tensor?",
        "quantize_input": "bool",
        "reduction": "str?",
    },
    result=lambda x, **_: x.new_empty(x.shape),
    kept=_kept,
    autocast=("x", "gate_up", "down"),
).forward
