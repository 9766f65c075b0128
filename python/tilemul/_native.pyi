from typing import Any, Literal, Protocol, SupportsFloat, TypeAlias, TypedDict, TypeVar, Unpack

from tilemul._explanation import Explanation

class _Array(Protocol):
    def __dlpack_device__(self) -> Any: ...

_ArrayT = TypeVar("_ArrayT", bound=_Array)
_Activation: TypeAlias = Literal["relu", "gelu", "gelu_tanh", "silu", "swiglu", "geglu", "swiglu_clamped"]
_Reduction: TypeAlias = Literal["deterministic", "batch_invariant", "reduced_precision"]

class _Keywords(TypedDict, total=False):
    c: _Array | None
    alpha: SupportsFloat | _Array | None
    beta: SupportsFloat | None
    activation: _Activation | None
    gate_layout: Literal["halves", "interleaved"] | None
    out: _Array | None
    out_dtype: object
    out_scale: SupportsFloat | _Array | None
    reduction: _Reduction | bool | tuple[bool, bool] | None
    tf32: bool | None
    kernel: str | None

def matmul(
    a: _ArrayT, b: _ArrayT, *, bias: _Array | None = None, **keywords: Unpack[_Keywords]
) -> _ArrayT: ...
def linear(x: _ArrayT, w: _ArrayT, bias: _Array | None = None, **keywords: Unpack[_Keywords]) -> _ArrayT: ...
def explain(
    a: _Array, b: _Array, *, bias: _Array | None = None, **keywords: Unpack[_Keywords]
) -> Explanation: ...
def prepare(a: _Array, b: _Array, *, bias: _Array | None = None, **keywords: Unpack[_Keywords]) -> str: ...
def devices() -> dict[str, str]: ...
def setting_names() -> list[str]: ...
def get_setting(name: str, /) -> Any: ...
def set_setting(name: str, value: object) -> None: ...
def reset_setting(name: str, /) -> None: ...

class Patch:
    def __init__(self, values: dict[str, Any], /) -> None: ...
    def end(self) -> None: ...

version: str
