"""`tilemul bench-model`."""

from collections.abc import Sequence
from importlib.util import find_spec
from typing import TYPE_CHECKING, Annotated

import typer

import tilemul as tm
from tilemul.bench import timing
from tilemul.cli.errors import reporting_errors
from tilemul.cli.options import Names, choice

if TYPE_CHECKING:
    from tilemul.bench.compiled_model import Row

_MODELS, _STEPS, _FORMATS = ("dense", "moe"), ("decode", "train"), ("bf16", "fp8", "int4")
_TOKENS = 4096


def _race_uncompiled(layers: int, tokens: int, device: str) -> None:
    from tilemul.bench import model

    shape = model.LLAMA_3_8B | {"num_hidden_layers": layers}
    print(f"{'Step':22}{'With':14}{'PyTorch':>10}{'tilemul':>10}{'Speed-up':>10}")
    for row in model.race(shape, tokens, device):
        times = f"{row.baseline_seconds * 1e3:7.2f} ms{row.seconds * 1e3:7.2f} ms"
        print(f"{row.step:22}{row.variant:14}{times}{row.baseline_seconds / row.seconds:9.3f}x", flush=True)
    print(tm.torch.report())


def _text_of(row: "Row") -> str:
    _, ours, peer, theirs = row
    if ours.seconds is None:
        return f"FAILED: it {ours.remark}"
    text = f"{ours.seconds * 1e6:9.1f} us"
    if theirs.seconds is not None:
        text += f" to {theirs.seconds * 1e6:9.1f} us, speedup {theirs.seconds / ours.seconds:.3f} ({peer})"
    if peaks := [f"{each / 2**20:.0f}" for each in (ours.peak_bytes, theirs.peak_bytes) if each]:
        text += f", {' to '.join(peaks)} MiB"
    return f"{text}; it {ours.remark}" if ours.remark else text


def _race_eagerly(models: Sequence[str], layers: int, device: str) -> None:
    from tilemul.bench import compiled_model, eager_model

    has_failed = False
    for model in models:
        for row in eager_model.race(compiled_model.cut_to(compiled_model.MODELS[model], layers), device):
            print(f"{model:>5} eager {row.format:>11}: {_text_of(row)}", flush=True)
            has_failed |= row.ours.seconds is None
    if has_failed:
        raise typer.Exit(1)


def bench_model(
    models: Annotated[
        Names, choice("--model", _MODELS, "Llama-3-8B or Qwen3-30B-A3B. Default: both.")
    ] = None,
    steps: Annotated[Names, choice("--step", _STEPS, "Default: both.")] = None,
    formats: Annotated[
        Names, choice("--format", _FORMATS, "tilemul's. Default: all. int4 does not train.")
    ] = None,
    layers: Annotated[int, typer.Option(min=1, help="The real models have 32 and 48.")] = 4,
    tokens: Annotated[
        int | None, typer.Option(min=1, help=f"In a training step. Default: {_TOKENS}.")
    ] = None,
    device: Annotated[str, choice("--device", ("cuda", "cpu"), "The CPU suits only one layer.")] = "cuda",
    uncompiled: Annotated[
        bool, typer.Option("--uncompiled", help="Compile neither side of the dense model.")
    ] = False,
    eager: Annotated[
        bool, typer.Option("--eager", help="Time only decoding, uncompiled, in every recipe.")
    ] = False,
) -> None:
    """Time Transformers models under torch.compile, with and without tilemul."""
    if uncompiled and (models or steps or formats):
        raise typer.BadParameter("it takes no --model, --step or --format", param_hint="--uncompiled")
    if eager and (steps or formats or uncompiled):
        raise typer.BadParameter("it takes no --step, --format or --uncompiled", param_hint="--eager")
    if steps == ["train"] and formats and "int4" in formats:
        raise typer.BadParameter("int4 weights do not train", param_hint="--format")
    steps = steps or (["decode"] if eager or formats == ["int4"] else list(_STEPS))
    if tokens and "train" not in steps:
        raise typer.BadParameter("it is for a training step, and none would run", param_hint="--tokens")
    tokens = tokens or _TOKENS
    with reporting_errors():
        name = tm.devices().get("cuda:0" if device == "cuda" else device)
    if missing := [package for package in ("torch", "transformers") if not find_spec(package)]:
        raise SystemExit(f"bench-model needs PyTorch and Transformers; pip install {' '.join(missing)}")
    if name is None:
        raise SystemExit(f"tilemul can use no {device} device here; `tilemul info` lists those that it can")
    print(f"{name}, {layers} layers", flush=True)
    if uncompiled:
        _race_uncompiled(layers, tokens, device)
        return
    if eager:
        _race_eagerly(models or _MODELS, layers, device)
        return
    from tilemul.bench import compiled_model

    has_failed = False
    for model in models or _MODELS:
        for step in steps:
            job = compiled_model.Job(
                compiled_model.cut_to(compiled_model.MODELS[model], layers), step, tokens
            )
            rows, remarks = compiled_model.race(job, formats or _FORMATS, device, timing.ROUNDS)
            lines = [f"{model:>5} {step:>6} {row.format:>4}: {_text_of(row)}" for row in rows]
            print(*lines, *(f"{'':>19}{each}" for each in remarks), sep="\n", flush=True)
            has_failed |= any(row.ours.seconds is None for row in rows)
    if has_failed:
        raise typer.Exit(1)
