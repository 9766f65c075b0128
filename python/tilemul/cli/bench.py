"""`tilemul bench`."""

import os
from pathlib import Path
from typing import Annotated, Any, cast, get_args

import typer

from tilemul._native import activations
from tilemul._recipes import DTYPES, FORMATS, REDUCTIONS, Precision
from tilemul.bench import cases, export, timing
from tilemul.bench.fit_suite import fit_groups
from tilemul.bench.layer_cases import LayerName, layer_cases
from tilemul.bench.moe_cases import moe_cases
from tilemul.bench.suites import CLAIMS, DRAWN_SUITES, SUITE_FAMILIES, SUITES, claimed_groups, shapes_of
from tilemul.cli.options import Names, choice
from tilemul.cli.problems import ListOption, ModelOption, ShapeOption, TokensOption, read_problems
from tilemul.cli.shapes import Shape

_NOT_MULTIPLIES = ("conversions", "epilogues", "layers", "moe", "latency")
_SELF_CONTAINED = (*CLAIMS, *_NOT_MULTIPLIES, "all", "fit")


def _named_shapes(suites: list[str], problems: list[Shape], seed: int) -> dict[str, tuple[cases.Shape, ...]]:
    """Only a problem's extents count: the epilogue is the one that the options give."""
    names = [name for suite in suites for name in SUITE_FAMILIES.get(suite, (suite,))]
    named = {name: shapes_of(name, seed) for name in names if name in (*SUITES, *DRAWN_SUITES)}
    named["shapes"] = tuple({(p.m, p.n, p.k): None for p in problems if not p.groups})
    named["grouped shapes"] = tuple({(p.m, p.n, p.k, p.groups): None for p in problems if p.groups})
    return {name: shapes for name, shapes in named.items() if shapes}


def bench(
    suites: Annotated[
        Names,
        choice(
            "--suite",
            (*SUITES, *DRAWN_SUITES, *SUITE_FAMILIES, *_SELF_CONTAINED),
            "What to race; may be repeated.",
        ),
    ] = None,
    layers: Annotated[Names, choice("--layer", get_args(LayerName), "Only these of --suite layers.")] = None,
    shapes: ShapeOption = None,
    listing: ListOption = None,
    model: ModelOption = None,
    tokens: TokensOption = None,
    dtypes: Annotated[Names, choice("--dtype", DTYPES, "Default: bf16, but f32 for dense on a CPU.")] = None,
    formats: Annotated[Names, choice("--format", FORMATS, "Convert our operands from --dtype.")] = None,
    layouts: Annotated[
        Names, choice("--layout", get_args(cases.Layout), "Default: nt, which is x @ w.T.")
    ] = None,
    gradient: Annotated[bool, typer.Option("--gradient", help="Race the experts' weight gradient.")] = False,
    fast_accum: Annotated[bool, typer.Option("--fast-accum", help="For both sides' FP8 sums.")] = False,
    reduction: Annotated[str | None, choice("--reduction", REDUCTIONS, "For both sides.")] = None,
    activation: Annotated[
        str | None, choice("--activation", activations, "Fused for us, separate for the peer.")
    ] = None,
    bias: Annotated[bool, typer.Option("--bias", help="Add a bias.")] = False,
    c: Annotated[str | None, choice("--c", get_args(cases.Addend), "Add a matrix to the product.")] = None,
    rows: Annotated[bool, typer.Option("--rows", help="The experts gather their rows of x.")] = False,
    between: Annotated[
        bool,
        typer.Option("--between", help="Time an elementwise kernel before each multiply, on both sides."),
    ] = False,
    seed: Annotated[
        int | None, typer.Option(help="For the suites that draw their shapes. Default: 0.")
    ] = None,
    sweep: Annotated[
        int | None, typer.Option(min=2, help="Race this many of tilemul's GPU kernels, and no peer.")
    ] = None,
    kernel: Annotated[str | None, typer.Option(help="Force one of tilemul's kernels.")] = None,
    baseline: Annotated[
        str | None,
        choice("--baseline", get_args(cases.Baseline), "plain is our dense product with no options."),
    ] = None,
    device: Annotated[str | None, typer.Option(help="cpu, cuda or cuda:N. Default: the fastest.")] = None,
    threads: Annotated[int | None, typer.Option(min=1, help="CPU threads, for both sides.")] = None,
    rounds: Annotated[int, typer.Option(min=5, help="Each time is the median of this many.")] = timing.ROUNDS,
    sample_ms: Annotated[
        float | None, typer.Option(min=0.1, help="Of each side in a round. Default: 5 on a GPU, 20 on a CPU.")
    ] = None,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print JSON lines; the table goes to stderr.")
    ] = False,
    table: Annotated[
        Path | None, typer.Option("--csv", dir_okay=False, help="Write a row for each case.")
    ] = None,
    plot: Annotated[
        Path | None, typer.Option(dir_okay=False, help="Draw the speedups: .png, .svg or .pdf.")
    ] = None,
) -> None:
    """Race tilemul against PyTorch's or NumPy's way to do the same, checking every result."""
    problems = read_problems(shapes, listing, model, tokens, default_tokens="1,16,256,4096")
    suites = suites or ([] if problems else ["quick"])
    named_shapes = _named_shapes(suites, problems, seed or 0)
    given: dict[str, Any] = {
        "gradient": gradient,
        "fast_accum": fast_accum,
        "reduction": reduction,
        "activation": activation,
        "bias": bias,
        "c": c,
        "rows": rows,
        "between": between,
        "kernel": kernel,
        "baseline": baseline,
    }
    options = {key: value for key, value in given.items() if value}
    if (options or dtypes or formats or layouts) and not named_shapes:
        raise typer.BadParameter(f"{', '.join(suites)}: these choose their own options", param_hint="--suite")
    if layers and "layers" not in suites:
        raise typer.BadParameter("it chooses among --suite layers; add that", param_hint="--layer")
    if seed is not None and not {*DRAWN_SUITES, "serving", "all", "fit"} & set(suites):
        raise typer.BadParameter("none of these suites draws its shapes", param_hint="--seed")
    race_only = (kernel, baseline, between, table, plot, sample_ms, rounds != timing.ROUNDS)
    if sweep and (any(race_only) or set(_NOT_MULTIPLIES) & set(suites)):
        raise typer.BadParameter(
            "it takes no --kernel, --baseline, --between, --csv, --plot, --sample-ms or --rounds, "
            "and only suites of multiplies",
            param_hint="--sweep",
        )

    # These would hold OpenBLAS to an older processor's kernels, which is not a fair race.
    for variable in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
        os.environ.pop(variable, None)
    from tilemul.bench import run
    from tilemul.bench.machines import open_machine
    from tilemul.bench.report import Report

    report = Report(as_json)
    try:
        export.check_destinations(table, plot)
        machine = open_machine(device, threads)
        if sample_ms:
            machine.sample_seconds = sample_ms / 1e3
        is_dense = not (formats or named_shapes.keys() & {"experts", "experts-prefill", "grouped shapes"})
        variants = [
            cases.Variant(cast(Precision, precision), cast(cases.Layout, layout), name, **options)
            for precision in dtypes or [machine.default_precision if is_dense else "bf16"]
            for name in formats or ["dense"]
            for layout in layouts or ["nt"]
        ]
        on_gpu = machine.device != "cpu"
        groups = claimed_groups(suites, on_gpu, seed or 0) + [
            cases.Group(name, variant, its_shapes)
            for variant in variants
            for name, its_shapes in named_shapes.items()
        ]
        groups += fit_groups(seed or 0) if "fit" in suites else []
        if sweep:
            run.run_sweeps(machine, groups, sweep, report)
        else:
            run.run_multiplies(machine, groups, rounds, report)
        chosen = _NOT_MULTIPLIES if "all" in suites and on_gpu and not sweep else suites
        if "latency" in chosen:
            run.run_latency(machine, report)
        if "conversions" in chosen:
            run.run_conversions(machine, rounds, report)
        if "epilogues" in chosen:
            run.run_epilogues(machine, rounds, report)
        if "layers" in chosen:
            run.run_layers(machine, layer_cases(on_gpu, layers), rounds, report)
        if "moe" in chosen:
            run.run_moe(machine, moe_cases(on_gpu), rounds, report)
    except (ValueError, RuntimeError, ImportError) as error:
        report.failure("The benchmark", str(error))
    kinds = {record["kind"] for record in report.records}
    for path, write, needs in (
        (table, export.write_table, {"result", "failure"}),
        (plot, export.write_plot, {"result"}),
    ):
        try:
            if path and kinds & needs:
                write(report.records, path)
        except OSError as error:
            report.failure(f"Writing {path}", f"{error.strerror}; any earlier file is unchanged")
    if report.failures:
        raise typer.Exit(1)
