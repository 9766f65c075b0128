"""The `tilemul` command. Nothing imports NumPy until the environment has been put right for its BLAS."""

import os
import re
from typing import Annotated, Any, cast, get_args

import typer

import tilemul as tm
from tilemul.bench import cases, timing

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)

_SUITES = (*cases.SUITES, *cases.SUITE_FAMILIES, "latency", "all")
_CHOICES: dict[str, tuple[str, ...]] = {
    "--suite": _SUITES,
    "--dtype": get_args(cases.Precision),
    "--layout": get_args(cases.Layout),
    "--baseline": get_args(cases.Baseline),
    "--reduction": ("deterministic", "batch_invariant", "reduced_precision"),
    "--activation": ("relu", "gelu", "gelu_tanh", "silu", *cases.GATED_ACTIVATIONS),
}


def _choice(flag: str, text: str) -> Any:
    """An option whose value, or each of whose comma-separated values, is one of its choices."""
    choices = _CHOICES[flag]

    def check(given: str | list[str] | None) -> str | list[str] | None:
        values = [given] if isinstance(given, str) else ",".join(given).split(",") if given else []
        for value in values:
            if value not in choices:
                raise typer.BadParameter(f"{value!r} is not one of {', '.join(choices)}")
        return given if isinstance(given, str) else values or None

    return typer.Option(
        flag, help=f"{text} One of: {', '.join(choices)}.", callback=check, show_default=False
    )


def _parse_shape(text: str) -> cases.Shape:
    if not re.fullmatch(r"[1-9]\d*x[1-9]\d*x[1-9]\d*", text):
        raise typer.BadParameter(f"{text!r} is not MxNxK, such as 16x4096x4096", param_hint="--shape")
    m, n, k = map(int, text.split("x"))
    return m, n, k


def _groups(suites: list[str], shapes: list[cases.Shape], variants: list[cases.Variant]) -> list[cases.Group]:
    names = [name for suite in suites for name in cases.SUITE_FAMILIES.get(suite, (suite,))]
    named_shapes = [(name, cases.SUITES[name]) for name in names if name in cases.SUITES]
    if shapes:
        named_shapes.append(("shapes", tuple(shapes)))
    return [
        cases.Group(name, variant, its_shapes) for variant in variants for name, its_shapes in named_shapes
    ]


@app.callback()
def main() -> None:
    """Matrix multiplies for neural networks."""


@app.command()
def info() -> None:
    """Show the version, the devices that tilemul can use, and the settings."""
    print(f"tilemul {tm.__version__}")
    for device, model in tm.devices().items():
        print(f"{device}: {model}")
    print(tm.config)


@app.command()
def bench(
    suites: Annotated[list[str] | None, _choice("--suite", "Shapes to race; may be repeated.")] = None,
    shapes: Annotated[list[str] | None, typer.Option("--shape", help="MxNxK; may be repeated.")] = None,
    dtypes: Annotated[list[str] | None, _choice("--dtype", "Default: bf16 on a GPU, f32 on a CPU.")] = None,
    layouts: Annotated[list[str] | None, _choice("--layout", "Default: nt, which is x @ w.T.")] = None,
    reduction: Annotated[str | None, _choice("--reduction", "For both sides.")] = None,
    activation: Annotated[str | None, _choice("--activation", "Fused for us, separate for the peer.")] = None,
    bias: Annotated[bool, typer.Option("--bias", help="Add a bias.")] = False,
    kernel: Annotated[str | None, typer.Option(help="Force one of tilemul's kernels.")] = None,
    baseline: Annotated[
        str | None, _choice("--baseline", "plain is tilemul without the options above.")
    ] = None,
    device: Annotated[str | None, typer.Option(help="cpu, cuda or cuda:N. Default: the fastest.")] = None,
    threads: Annotated[int | None, typer.Option(min=1, help="CPU threads, for both sides.")] = None,
    rounds: Annotated[int, typer.Option(min=5, help="Each time is the median of this many.")] = timing.ROUNDS,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print JSON lines; the table goes to stderr.")
    ] = False,
) -> None:
    """Race tilemul against cuBLAS on a GPU, or NumPy's BLAS or oneDNN on a CPU, checking every result."""
    parsed_shapes = [_parse_shape(shape) for shape in shapes or []]
    suites = suites or ([] if shapes else ["quick"])
    given: dict[str, Any] = {
        "reduction": reduction,
        "activation": activation,
        "bias": bias,
        "kernel": kernel,
        "baseline": baseline,
    }
    options = {key: value for key, value in given.items() if value}
    if (options or dtypes or layouts) and not shapes and set(suites) <= {"all", "latency"}:
        raise typer.BadParameter("all and latency choose their own options", param_hint="--suite")

    # These would hold OpenBLAS to an older processor's kernels, which is not a fair race.
    for variable in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
        os.environ.pop(variable, None)
    from tilemul.bench.machines import open_machine
    from tilemul.bench.report import Report
    from tilemul.bench.run import run

    report = Report(as_json)
    try:
        machine = open_machine(device, threads)
        variants = [
            cases.Variant(cast(cases.Precision, precision), cast(cases.Layout, layout), **options)
            for precision in dtypes or [machine.default_precision]
            for layout in layouts or ["nt"]
        ]
        groups = _groups(suites, parsed_shapes, variants)
        on_gpu = machine.device != "cpu"
        if "all" in suites:
            groups = (cases.all_gpu_groups() if on_gpu else cases.all_cpu_groups()) + groups
        run(machine, groups, "latency" in suites or ("all" in suites and on_gpu), rounds, report)
    except (ValueError, RuntimeError, ImportError) as error:
        report.failure("The benchmark", str(error))
    if report.failures:
        raise typer.Exit(1)
