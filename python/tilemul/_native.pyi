from collections.abc import Callable, Sequence
from typing import Any, Literal, Protocol, SupportsFloat, TypeAlias, TypedDict, Unpack, overload

from typing_extensions import TypeVar

from tilemul._epilogue import Epilogue, EpilogueCall
from tilemul._explanation import Explanation
from tilemul._operands import Operand, Packed

class _Array(Protocol):
    def __dlpack_device__(self) -> Any: ...

_ArrayT = TypeVar("_ArrayT", bound=_Array, default=Any)
_Input: TypeAlias = _Array | Operand
_Epilogue: TypeAlias = Epilogue | EpilogueCall
_Activation: TypeAlias = Literal["relu", "gelu", "gelu_tanh", "silu", "swiglu", "geglu", "swiglu_clamped"]
_Reduction: TypeAlias = Literal["deterministic", "batch_invariant", "reduced_precision"]

class _Keywords(TypedDict, total=False):
    c: _Array | None
    alpha: SupportsFloat | _Array | None
    beta: SupportsFloat | None
    activation: _Activation | None
    gate_layout: Literal["halves", "interleaved"] | None
    out: _Input | tuple[_Input, ...] | None
    out_dtype: object
    out_scale: SupportsFloat | _Array | None
    reduction: _Reduction | bool | tuple[bool, bool] | None
    tf32: bool | None
    fast_accum: bool | None
    kernel: str | None

class _GroupKeywords(_Keywords, total=False):
    counts: _Array | None
    rows: _Array | None
    row_weights: _Array | None
    bias: _Array | None

class _SharedKeywords(_Keywords, total=False):
    epilogue: _Epilogue | None
    bias: _Array | None

# An operand hides the type of its arrays, so the result's is known only if one side is dense. With an
# epilogue it is whatever that returns.
@overload
def matmul(
    a: _ArrayT | Operand,
    b: _ArrayT | Operand,
    *,
    bias: _Array | None = None,
    epilogue: None = None,
    **keywords: Unpack[_Keywords],
) -> _ArrayT: ...
@overload
def matmul(
    a: _ArrayT | Operand,
    b: _ArrayT | Operand,
    *,
    bias: _Array | None = None,
    epilogue: _Epilogue,
    **keywords: Unpack[_Keywords],
) -> Any: ...
@overload
def linear(
    x: _ArrayT | Operand,
    w: _ArrayT | Operand,
    bias: _Array | None = None,
    *,
    epilogue: None = None,
    **keywords: Unpack[_Keywords],
) -> _ArrayT: ...
@overload
def linear(
    x: _ArrayT | Operand,
    w: _ArrayT | Operand,
    bias: _Array | None = None,
    *,
    epilogue: _Epilogue,
    **keywords: Unpack[_Keywords],
) -> Any: ...
@overload
def grouped_matmul(
    a: _ArrayT | Operand,
    b: _ArrayT | Operand,
    offsets: _Array | None = None,
    *,
    epilogue: None = None,
    **keywords: Unpack[_GroupKeywords],
) -> _ArrayT: ...
@overload
def grouped_matmul(
    a: _ArrayT | Operand,
    b: _ArrayT | Operand,
    offsets: _Array | None = None,
    *,
    epilogue: _Epilogue,
    **keywords: Unpack[_GroupKeywords],
) -> Any: ...
@overload
def grouped_linear(
    x: _ArrayT | Operand,
    w: _ArrayT | Operand,
    offsets: _Array | None = None,
    *,
    epilogue: None = None,
    **keywords: Unpack[_GroupKeywords],
) -> _ArrayT: ...
@overload
def grouped_linear(
    x: _ArrayT | Operand,
    w: _ArrayT | Operand,
    offsets: _Array | None = None,
    *,
    epilogue: _Epilogue,
    **keywords: Unpack[_GroupKeywords],
) -> Any: ...
def matmul_many(
    pairs: Sequence[tuple[_Input, _Input] | tuple[_Input, _Input, _SharedKeywords]],
    **keywords: Unpack[_SharedKeywords],
) -> list[Any]: ...
def route(
    logits: _ArrayT,
    top_k: int,
    *,
    scoring: Literal["softmax", "sigmoid"] = "softmax",
    normalize: bool = True,
    bias: _Array | None = None,
    groups: int = 1,
    top_groups: int = 1,
    group_top_k: int = 2,
    scale: SupportsFloat = 1.0,
) -> tuple[Any, _ArrayT]: ...
def moe(
    x: _ArrayT,
    gate_up: _Input,
    down: _Input,
    ids: _Array,
    weights: _Array,
    *,
    activation: _Activation | None = "swiglu",
    gate_layout: Literal["halves", "interleaved"] | None = None,
    gate_up_bias: _Array | None = None,
    down_bias: _Array | None = None,
    quantize_input: bool = False,
    reduction: _Reduction | bool | tuple[bool, bool] | None = None,
    fp8_training: bool = False,
    rounded_gate_up: tuple[_Array, _Array, _Array] | None = None,
    rounded_down: tuple[_Array, _Array, _Array] | None = None,
) -> _ArrayT: ...
def round_weights(w: _ArrayT) -> tuple[_ArrayT, _ArrayT, _ArrayT]: ...
def mlp(x: _ArrayT, gate_up: _Input, down: _Input, **keywords: Any) -> _ArrayT: ...
def linear_cross_entropy(x: _ArrayT, w: _Input, labels: _Array, **keywords: Any) -> _ArrayT: ...
def linear_cross_entropy_backward(loss_gradient: _Array, gradient: _Array, out: _Array, /) -> None: ...
def linear_logprobs(x: _ArrayT, w: _Input, labels: _Array, **keywords: Any) -> _ArrayT: ...
def explain(
    a: _Input,
    b: _Input,
    offsets: _Array | None = None,
    *,
    epilogue: _Epilogue | None = None,
    **keywords: Unpack[_GroupKeywords],
) -> Explanation: ...
def prepare(
    a: _Input,
    b: _Input,
    offsets: _Array | None = None,
    *,
    epilogue: _Epilogue | None = None,
    **keywords: Unpack[_GroupKeywords],
) -> str: ...
def check_call(
    a: _Input, b: _Input, offsets: _Array | None = None, **keywords: Unpack[_GroupKeywords]
) -> None: ...
def needs_dispatcher(arguments: tuple[Any, ...], keywords: dict[str, Any], /) -> bool: ...
def forbids_split_k() -> bool: ...
def stored_operand(
    module: object, kind: type[Operand], fields: dict[str, Any], attributes: dict[str, str], /
) -> Any: ...
def eight_bit_linear(x: Any, w: Any, bias: Any, reduction: str | None) -> Any: ...
def quantized_linear(
    x: _ArrayT, w: Operand, bias: _Array | None, quantize_input: bool, reduction: str | None
) -> _ArrayT | None: ...
def check(operand: _Input) -> None: ...
def to_dense(operand: Operand, dtype: object) -> list[Any]: ...
def quantize(
    x: _Array,
    dtype: object,
    block: tuple[int, int],
    scale_dtype: object,
    power_of_two: bool,
    offsets: _Array | None,
    ragged_axis: int,
    compact_scales: bool,
) -> list[Any]: ...
def quantize_with_transpose(
    x: _Array, block: Sequence[int], transposed_block: Sequence[int]
) -> list[Any]: ...
def pack(
    w: _Array, format: str, group_size: int | None, symmetric: bool, name: str
) -> tuple[int, list[Any]]: ...
def pack_codes(codes: _Array, format: str) -> list[Any]: ...
def unpack_codes(operand: Packed) -> list[Any]: ...
def compress(w: _Array) -> list[Any]: ...
def prune(
    w: _Array,
    algorithm: str | None,
    mask: _Array | None,
    *,
    dense: bool = False,
    compressed: bool = False,
    transposed: bool = False,
    new_mask: bool = False,
) -> list[Any]: ...
def result_shapes(epilogue: object, **shapes: Sequence[int]) -> list[tuple[int, ...]]: ...
def result_dtype(a: tuple[object, str | None, bool], b: tuple[object, str | None, bool], /) -> str: ...
def quantized_layout(
    x: Sequence[Any],
    block: Sequence[int],
    scale_dtype: object,
    offsets: Sequence[Any] | None,
    ragged_axis: int,
    compact_scales: bool,
) -> list[list[Any]]: ...
def code_bits(format: str, /) -> int: ...
def devices() -> dict[str, str]: ...
def attach_sycl_queue(queue: int, /) -> int: ...
def xpu_model(index: int, /) -> str: ...
def xpu_interface(index: int, /) -> str: ...
def why_sycl_is_off(index: int, framework: str, versions: str, /) -> str: ...
def record_sycl_verdict(index: int, framework: str, versions: str, has_passed: bool, /) -> None: ...
def wait_for_default_stream(gpu_index: int, /) -> None: ...
def setting_names() -> list[str]: ...
def get_setting(name: str, /) -> Any: ...
def set_setting(name: str, value: object) -> None: ...
def reset_setting(name: str, /) -> None: ...

# The submodule of binding/epilogue.cpp. Each `object` is a handle on an expression or on a program.
class _Programs:
    def apply(self, operation: str, operands: list[object], constant: float, /) -> object: ...
    def argument(self, index: int, /) -> object: ...
    def take(self, table: object, index: object, /) -> object: ...
    def split(self, x: object, layout: str) -> tuple[object, object]: ...
    def join(self, first: object, second: object, layout: str) -> object: ...
    def sum(self, x: object, axis: int) -> object: ...
    def max(self, x: object, axis: int) -> object: ...
    def logsumexp(self, x: object, axis: int) -> object: ...
    def cast(self, x: object, dtype: object) -> object: ...
    def quantize_result(
        self, x: object, dtype: object, block: tuple[int, int], scale_dtype: object, power_of_two: bool
    ) -> object: ...
    def lower(self, results: list[object], names: list[str], /) -> object: ...
    def preset(self, on_gpu: bool, activation: str, gate_layout: str, given: Sequence[str], /) -> object: ...
    def fields(self, program: object, /) -> tuple[list[str], str | None, list[Any], list[Any], list[Any]]: ...
    def text(self, program: object, /) -> str: ...
    def serialize(self, program: object, /) -> str: ...
    def deserialize(self, code: str, names: Sequence[str], /) -> object: ...
    def storing_values(self, program: object, reduction: int, dtype: object, /) -> object: ...
    def keeping(self, program: object, request: object, dtype: object, /) -> object | None: ...
    def differentiate(self, program: object, request: object, /) -> tuple[Any, ...]: ...

programs: _Programs

class _Xla:
    cpu_handler: object
    cuda_handler: object
    uncaptured_cuda_handler: object
    def trace(self, name: str, function: Callable[[], Any], /) -> Any: ...
    def workspace_bytes(self, name: str, gpu_index: int, /) -> int: ...

xla: _Xla

class Patch:
    def __init__(self, values: dict[str, Any], /) -> None: ...
    def end(self) -> None: ...

class CallRecord:
    def close(self) -> None: ...
    def prepare(self) -> None: ...

# What the commands tune, precompile, explain and cache call.
class GpuModel:
    @staticmethod
    def find(name: str, /) -> list[GpuModel]: ...
    @staticmethod
    def of(gpu: int, /) -> GpuModel: ...
    @property
    def name(self) -> str: ...

class Timing:
    kernel: str
    seconds: float

class Rejection:
    kernel: str
    reason: str

class Tuning:
    chosen: Timing
    untuned: Timing
    rejected: list[Rejection]

class Layer:
    def __init__(
        self,
        shape: object,
        x_recipe: object,
        w_recipe: object,
        dtype: str,
        kind: str,
        index: int,
        *,
        layout: str = "nt",
        c_dtype: str | None = None,
        gathered_from: int = 0,
        gradient: bool = False,
        fast_accum: bool | None = None,
        tf32: bool | None = None,
        reduction: str | None = None,
    ) -> None: ...
    def tune(self) -> Tuning: ...
    def candidates(self, model: GpuModel | None = None) -> list[tuple[str, float]]: ...
    def kind(self) -> str: ...
    def compile(self, kernel: str, /) -> None: ...
    def precompile(self, model: GpuModel, kernel: str = "") -> str: ...
    def explain(self, model: GpuModel | None) -> tuple[str, bool]: ...

class Workloads:
    def add(self, layer: Layer, board: str, kernel: str, /) -> bool: ...
    def estimate(self, constants: Sequence[float], seconds: Any, /) -> None: ...

def tuning_bucket(m: int, /) -> int: ...
def prune_cache(limit_bytes: int, /) -> tuple[int, int]: ...
def check_cache() -> None: ...

class Outcome:
    failures: list[str]
    passed: int
    skipped: int
    kernels: set[str]
    summary: str

class Verification:
    def __init__(self, device: str, workers: int | None) -> None: ...
    def tests(self) -> list[str]: ...
    def start(self, tests: list[str], /) -> None: ...
    def poll(self, test: str, /) -> Outcome | None: ...
    def close(self) -> None: ...

def family_statuses(gpu: int | str, /) -> dict[str, str]: ...
def record_verdict(gpu: int | str, family: str, has_passed: bool, kinds_won: list[str], /) -> None: ...

version: str
activations: tuple[str, ...]
gated_activations: tuple[str, ...]
