"""What can be measured: one case, and the named suites of cases."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any, Literal

Shape = tuple[int, int, int]  # M, N, K

# How x and w are stored, in the letters of row-major BLAS: "nt" is x @ w.T, with x [M, K] and w [N, K].
Layout = Literal["nt", "nn", "tn", "tt"]
Precision = Literal["bf16", "fp16", "tf32", "int8", "f32", "f64"]
# "plain" is tilemul itself with none of the case's options, which shows what those options cost.
Baseline = Literal["peer", "plain"]

DTYPE_NAMES: dict[Precision, str] = {
    "bf16": "bfloat16",
    "fp16": "float16",
    "tf32": "float32",
    "int8": "int8",
    "f32": "float32",
    "f64": "float64",
}
ELEMENT_BYTES = {"int8": 1, "bfloat16": 2, "float16": 2, "float32": 4, "int32": 4, "float64": 8}
GATED_ACTIVATIONS = ("swiglu", "geglu", "swiglu_clamped")


@dataclass(frozen=True)
class Variant:
    """Everything about a case but its shape."""

    precision: Precision = "bf16"
    layout: Layout = "nt"
    reduction: str = "deterministic"
    activation: str | None = None
    bias: bool = False
    kernel: str | None = None
    baseline: Baseline = "peer"

    @property
    def dtype(self) -> str:
        return DTYPE_NAMES[self.precision]

    @property
    def out_dtype(self) -> str:
        return "int32" if self.precision == "int8" else self.dtype

    @property
    def has_epilogue(self) -> bool:
        return self.bias or self.activation is not None

    def plain(self) -> "Variant":
        return Variant(self.precision, self.layout)

    def keywords(self, bias: Any) -> dict[str, Any]:
        """The keywords of matmul(), given the array to use if there is a bias."""
        return {
            "bias": bias if self.bias else None,
            "activation": self.activation,
            "reduction": self.reduction,
            "tf32": self.precision == "tf32",
            "kernel": self.kernel,
        }

    def __str__(self) -> str:
        words = [
            self.precision,
            self.layout != "nt" and self.layout,
            self.reduction != "deterministic" and self.reduction,
            self.bias and "bias",
            self.activation,
            self.baseline == "plain" and "vs plain",
        ]
        return " ".join(word for word in words if word)


@dataclass(frozen=True)
class Case:
    m: int
    n: int  # Of w. A gated activation's result has half as many columns.
    k: int
    variant: Variant = field(default_factory=Variant)

    @property
    def out_columns(self) -> int:
        return self.n // 2 if self.variant.activation in GATED_ACTIVATIONS else self.n

    @property
    def operations(self) -> int:
        return 2 * self.m * self.n * self.k

    @property
    def weight_bytes(self) -> int:
        return self.n * self.k * ELEMENT_BYTES[self.variant.dtype]

    @property
    def least_traffic_bytes(self) -> int:
        x_bytes = self.m * self.k * ELEMENT_BYTES[self.variant.dtype]
        return x_bytes + self.weight_bytes + self.m * self.out_columns * ELEMENT_BYTES[self.variant.out_dtype]

    def plain(self) -> "Case":
        return replace(self, variant=self.variant.plain())

    def __str__(self) -> str:
        return f"{self.m}x{self.n}x{self.k}"


@dataclass(frozen=True)
class Group:
    """Cases that are summarised by one geometric mean."""

    suite: str
    variant: Variant
    shapes: tuple[Shape, ...]

    @property
    def cases(self) -> list[Case]:
        return [Case(*shape, self.variant) for shape in self.shapes]

    def __str__(self) -> str:
        return f"{self.suite} {self.variant}"


def _layers(rows: Iterable[int], layers: Iterable[tuple[int, int]]) -> tuple[Shape, ...]:
    return tuple((m, n, k) for m in rows for n, k in layers)


def _cubes(*sizes: int) -> tuple[Shape, ...]:
    return tuple((size, size, size) for size in sizes)


# (N, K) of Llama-3-8B's four layers and two of DeepSeek-V3's.
_LAYERS = [(6144, 4096), (4096, 4096), (28672, 4096), (4096, 14336), (2112, 7168), (7168, 2048)]
_OTHER_LAYERS = [
    *[(10240, 8192), (8192, 28672)],  # Llama-3-70B
    *[(1280, 8192), (8192, 3584)],  # The same, split over eight GPUs
    *[(5120, 2048), (2048, 768)],  # Qwen3-30B-A3B
    *[(24576, 1536), (576, 7168)],  # DeepSeek-V3's attention
    *[(5760, 2880), (2880, 4096)],  # gpt-oss-20b
    *[(3072, 768), (768, 3072)],  # GPT-2
]

SUITES: dict[str, tuple[Shape, ...]] = {
    "quick": ((1, 4096, 4096), (16, 4096, 4096), (256, 1024, 1024), (1024, 1024, 1024)),
    "decode": _layers([1, 16], _LAYERS),
    "middle": _layers([64, 128, 256], _LAYERS),
    "large": _layers([512, 2048, 8192], _LAYERS) + _cubes(1024, 2048, 4096, 8192),
    "awkward": (
        (4096, 50257, 768),
        (4096, 768, 50257),
        (4097, 4097, 4097),
        (128, 128, 262144),
        (1000, 2880, 2880),
    ),
    "models-decode": _layers([3, 17], _OTHER_LAYERS),
    "models-middle": _layers([65, 200], _OTHER_LAYERS),
    "models-large": _layers([1000, 4096], _OTHER_LAYERS),
    "cubes": _cubes(256, 512, 1024, 2048, 4096),
    "skinny": _layers([1, 4, 16], [(4096, 4096)]),
}
SUITE_FAMILIES = {"models": ("models-decode", "models-middle", "models-large")}


def suite_group(suite: str, variant: Variant) -> Group:
    return Group(suite, variant, SUITES[suite])


def all_gpu_groups() -> list[Group]:
    """One group for each claim that is made about speed on a GPU."""
    main_suites = ("decode", "middle", "large")
    other_layouts: tuple[Layout, ...] = ("nn", "tn", "tt")
    return [
        *(suite_group(suite, Variant()) for suite in (*main_suites, "awkward")),
        Group("layer", Variant(activation="swiglu"), ((8192, 28672, 4096),)),
        Group("cube", Variant("tf32"), _cubes(4096)),
        Group("cube", Variant("int8"), _cubes(4096)),
        suite_group("large", Variant(activation="gelu", bias=True, baseline="plain")),
        *(suite_group(s, Variant(reduction="batch_invariant", baseline="plain")) for s in main_suites),
        suite_group("large", Variant("fp16")),
        *(suite_group("large", Variant(layout=layout)) for layout in other_layouts),
    ]


def all_cpu_groups() -> list[Group]:
    """One group for each claim that is made about speed on a CPU."""
    on_cubes: tuple[Precision, ...] = ("f32", "f64", "bf16", "int8")
    on_skinny: tuple[Precision, ...] = ("f32", "bf16")
    return [
        *(suite_group("cubes", Variant(precision)) for precision in on_cubes),
        *(suite_group("skinny", Variant(precision)) for precision in on_skinny),
    ]
