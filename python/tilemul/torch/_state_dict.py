"""How a QuantizedLinear lies in a state dict. Experts do likewise, with each of their own names for `weight`.

`weight_format` is a label, JSON as bytes, that says what the arrays mean. In version 2 each array is under
`weight_<field>`, and `weight` is a placeholder of three axes, so that a dense model refuses to load it. Were
that key missing, Transformers would fill the layer with random values and only warn.

Version 1, which must stay readable, had the elements under `weight`.
"""

import dataclasses
import json
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from tilemul import _native, _storage
from tilemul._frameworks import dtype_name
from tilemul.torch._call import copy_in_layout, is_column_major

VERSION = 2
PLACEHOLDER_SHAPE = (1, 1, 1)
_ALIGNMENT_BYTES = 16


def _label(operand: Any, version: int = VERSION) -> str:
    dtypes = {field: dtype_name(array.dtype) for field, array in operand.arrays.items()}
    return json.dumps({"version": version, **_storage.describe(operand), "dtypes": dtypes}, sort_keys=True)


def label_tensor(operand: Any) -> Tensor:
    return torch.tensor(list(_label(operand).encode()), dtype=torch.uint8, device="cpu")


def finish_saving(state: dict[str, Any], weight: str, operand: Any) -> None:
    """For a state dict that has the layer's parameters and buffers. `weight` is the dense weight's key."""
    for field in operand.arrays:  # safetensors takes no other layout.
        state[f"{weight}_{field}"] = state[f"{weight}_{field}"].contiguous()
    state[weight] = torch.zeros(PLACEHOLDER_SHAPE, dtype=torch.uint8, device="cpu")
    state[f"{weight}_format"] = label_tensor(operand)


def _prepare_loading(state: dict[str, Any], weight: str, operand: Any) -> None:
    """Leaves only the layer's parameters and buffers. Raises ValueError if they are not of this format."""
    label, tensor = state.pop(f"{weight}_format", None), state.pop(weight, None)
    elements_key = f"{weight}_{next(iter(operand.arrays))}"
    given = None if label is None else bytes(map(int, label.tolist())).decode(errors="replace")
    if given == _label(operand, version=1):
        if tensor is not None:
            state[elements_key] = tensor
    elif given is None and tensor is not None and tensor.shape == PLACEHOLDER_SHAPE:
        if elements_key in state:  # A shard of a file may have the placeholder alone.
            raise ValueError(f"the state dict has {elements_key}, but no weight_format to say what it means")
    elif given != _label(operand) and (given is not None or tensor is not None):
        raise ValueError(
            f"{weight} is {_label(operand)}, but the state dict has {given or 'no quantised weight'}; "
            "convert the model with the recipe and the dtype that it was saved with"
        )


def aligned(array: Tensor) -> Tensor:
    """Accelerate maps a weight that is offloaded to disk as it lies in its file, aligned only to 8 bytes."""
    return copy_in_layout(array, is_column_major(array)) if array.data_ptr() % _ALIGNMENT_BYTES else array


def load_checked(
    layer: nn.Module,
    operands: dict[str, Any],
    state: dict[str, Any],
    prefix: str,
    load: Callable[[], None],
    errors: list[str],
) -> None:
    """Calls load(), which fills the layer's tensors from `state`, if that has these weights' formats."""
    try:
        for name, operand in operands.items():
            _prepare_loading(state, prefix + name, operand)
    except ValueError as error:
        errors.append(str(error))
        return
    layouts = {
        f"{name}_{field}": is_column_major(array)
        for name, operand in operands.items()
        for field, array in operand.arrays.items()
    }
    load()
    for name, column_major in layouts.items():  # assign=True adopts a file's layout and its alignment.
        array = getattr(layer, name)
        if is_column_major(array) != column_major or array.data_ptr() % _ALIGNMENT_BYTES:
            array.data = copy_in_layout(array.data, column_major)


def read_operand(read: Callable[[str], Tensor], weight: str) -> Any:
    """The operand of the layer whose `weight` has that key. read() gives the tensor under a key."""
    try:
        label = json.loads(bytes(read(f"{weight}_format").tolist()))
        if label["version"] not in (1, VERSION):
            raise NotImplementedError(f"{weight} has format version {label['version']}; upgrade tilemul")
        kind = _storage.KINDS[label["kind"]]
        keys = {field: f"{weight}_{field}" for field in label["dtypes"]}
        if label["version"] == 1:
            keys[kind._array_fields[0]] = weight
        operand = kind(**label["fields"], **{field: read(key) for field, key in keys.items()})
    except (KeyError, TypeError, ValueError) as error:
        raise ValueError(f"{weight} is incomplete, or its label is damaged: {error!r}") from None
    if json.loads(_label(operand, label["version"])) != label:
        raise ValueError(f"{weight} is {_label(operand)}, but its label says {label}; was the file cast?")
    # A file has every array row-major, and aligned only to 8 bytes. A GPU wants a group's scales contiguous.
    by_columns = ("scale", "zeros") if getattr(operand, "block", (1,))[0] == 1 else ()
    arrays = operand.arrays.items()
    operand = dataclasses.replace(
        operand,
        **{field: copy_in_layout(each, field in by_columns and each.ndim > 1) for field, each in arrays},
    )
    _native.check(operand)
    return operand
