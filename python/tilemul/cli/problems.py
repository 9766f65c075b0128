"""The options by which a command is told its problems: shapes, a list of them, or a model."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from tilemul.cli.models import read_model
from tilemul.cli.shapes import Shape, parse_extent, parse_shape, read_list

MOST_TOKEN_COUNTS = 1 << 20


class Layers(StrEnum):
    FUSED = "fused"
    SEPARATE = "separate"
    BOTH = "both"


ShapeOption = Annotated[
    list[str] | None,
    typer.Option(
        "--shape", metavar="MxNxK", help="A problem; MxNxKxG shares M rows among G experts. Repeatable."
    ),
]
ListOption = Annotated[
    Path | None,
    typer.Option(
        "--list", metavar="CSV", help="A file with the columns M, N and K, and perhaps groups and name."
    ),
]
ModelOption = Annotated[
    Path | None,
    typer.Option(
        "--model", metavar="CONFIG", help="A Hugging Face config.json, or the folder that holds it."
    ),
]
TokensOption = Annotated[
    str | None,
    typer.Option(
        "--tokens", metavar="COUNTS", help="With --model: the values of M, as in 1,16,512 or 1-8192."
    ),
]
LayersOption = Annotated[
    Layers | None,
    typer.Option("--layers", help="With --model: whether q, k and v are one layer, and so gate and up."),
]


@contextmanager
def _blaming(option: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise typer.BadParameter(f"{error.filename}: {error.strerror}", param_hint=option) from None
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint=option) from None


def _split_counts(text: str) -> list[str]:
    """Commas part the counts, but one may also mark thousands. No count starts with 0, so 4,096 is one."""
    first, *others = text.split(",")
    parts, has_thousands = [first], False
    for part in others:
        before, after = re.search(r"(?<![0-9])[0-9]{1,3}$", parts[-1]), re.match(r"[0-9]{3}(?![0-9])", part)
        if after and part.startswith("0") and before:
            parts[-1], has_thousands = f"{parts[-1]},{part}", True
            continue
        if before and after and (has_thousands or int(before[0] + after[0]).bit_count() == 1):
            raise ValueError(
                f"{before[0]},{after[0]} in {text!r} could be one count or two; leave out the commas within "
                "a count, or put a space after those between counts"
            )
        parts.append(part)
        has_thousands = False
    return parts


def parse_tokens(text: str) -> list[int]:
    counts: set[int] = set()
    for part in _split_counts(text):
        low, dash, high = part.replace("..", "-").partition("-")
        first = parse_extent(low, "a count")
        last = parse_extent(high, "the end of a range", least=first) if dash else first
        if len(counts) + last - first >= MOST_TOKEN_COUNTS:
            raise ValueError(f"{text!r} holds more than {MOST_TOKEN_COUNTS} counts")
        counts.update(range(first, last + 1))
    return sorted(counts)


def distinct(shapes: Iterable[Shape]) -> list[Shape]:
    """The first of each, whatever its name."""
    firsts: dict[Shape, Shape] = {}
    for shape in shapes:
        firsts.setdefault(replace(shape, name=""), shape)
    return list(firsts.values())


def read_problems(
    shapes: list[str] | None,
    listing: Path | None,
    model: Path | None,
    tokens: str | None = None,
    layers: Layers | None = None,
    *,
    default_tokens: str,
    default_layers: Layers = Layers.FUSED,
) -> list[Shape]:
    """All that the options name, which is nothing if none is given. A mistake is a usage error."""
    with _blaming("--shape"):
        problems = [parse_shape(text) for text in shapes or []]
    with _blaming("--list"):
        problems += read_list(listing) if listing else []
    problems = distinct(problems)
    if model is None:
        if tokens is not None:
            raise typer.BadParameter("it needs --model, since a shape has its own M", param_hint="--tokens")
        if layers is not None:
            raise typer.BadParameter("it needs --model, whose layers it joins", param_hint="--layers")
        return problems
    with _blaming("--tokens"):
        counts = parse_tokens(default_tokens if tokens is None else tokens)
    fusions = {Layers.FUSED: [True], Layers.SEPARATE: [False], Layers.BOTH: [True, False]}[
        layers or default_layers
    ]
    with _blaming("--model"):
        of_one_token = distinct(layer for fused in fusions for layer in read_model(model, fused))
    return problems + [replace(layer, m=layer.m * count) for layer in of_one_token for count in counts]
