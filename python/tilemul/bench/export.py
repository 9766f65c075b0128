"""Writes a run's records to files: a CSV with one row for each case, and a plot of the speedups."""

import csv
import io
import os
from collections import defaultdict
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from tilemul._atomic_file import replacing

Record = dict[str, Any]

_PLOT_SUFFIXES = (".png", ".svg", ".pdf")
_FORMULA_STARTS = ("=", "+", "-", "@")


def check_destinations(table: Path | None, plot: Path | None) -> None:
    """Refuse now what could otherwise fail only after the whole run."""
    if plot and plot.suffix.lower() not in _PLOT_SUFFIXES:
        raise ValueError(f"--plot is {plot}; end it in one of {', '.join(_PLOT_SUFFIXES)}")
    if plot and not find_spec("matplotlib"):
        raise ValueError("--plot needs Matplotlib; pip install 'tilemul[plot]'")
    for path in (table, plot):
        if path and path.exists() and not path.is_file():
            raise ValueError(f"{path} cannot be written; it exists, and is not an ordinary file")
        if path and not (path.parent.is_dir() and os.access(path.parent, os.W_OK)):
            raise ValueError(f"{path} cannot be written; choose a folder that exists and is writable")


def _cell(value: object) -> object:
    """A spreadsheet runs text that starts like a formula, unless an apostrophe comes first."""
    if not isinstance(value, str):
        return value
    # In some locales a semicolon starts a new cell, whatever the quotes around it.
    text = " ".join(value.replace(";", ",").split())
    return f"'{text}" if text.startswith(_FORMULA_STARTS) else text


def _row(record: Record) -> Record:
    figures = {name: value for name, value in record.items() if name != "options"}
    options = {f"option_{name}": value for name, value in record.get("options", {}).items()}
    return {name: _cell(value) for name, value in (figures | options).items()}


def write_table(records: list[Record], path: Path) -> None:
    rows = [_row(record) for record in records if record["kind"] in ("result", "failure")]
    text = io.StringIO()
    writer = csv.DictWriter(text, list(dict.fromkeys(name for row in rows for name in row)))
    writer.writeheader()
    writer.writerows(rows)
    with replacing(path) as file:
        file.write(text.getvalue().encode())


def write_plot(records: list[Record], path: Path) -> None:
    """One line of dots for each group of cases, on a scale where a loss looks as large as the same gain."""
    from matplotlib.figure import Figure

    speedups, means = defaultdict(list), {}
    for record in records:
        if record["kind"] == "result":
            speedups[record["group"]].append(record["speedup"])
        elif record["kind"] == "summary":
            means[record["group"]] = record["speedup"]
    figure = Figure(figsize=(9, 1.6 + 0.35 * len(speedups)), layout="constrained")
    axes = figure.subplots()
    axes.axvline(1, color="grey", linewidth=1)
    for line, values in enumerate(speedups.values()):
        axes.plot(values, [line] * len(values), "o", color="tab:blue", alpha=0.5)
    lines = [list(speedups).index(group) for group in means]
    axes.plot(list(means.values()), lines, "|", color="black", markersize=16, markeredgewidth=2)
    axes.set_xscale("log", base=2)
    least, most = axes.get_xlim()
    is_narrow = most < 6 * least
    ticks = [
        step * 2.0**power
        for power in range(-12, 12)
        for step in (1, 1.25, 1.5, 1.75)[: 4 if is_narrow else 1]
    ]
    ticks = [tick for tick in ticks if least <= tick <= most]
    axes.set_xticks(ticks, [f"{tick:.3g}" for tick in ticks])
    axes.minorticks_off()
    axes.set_yticks(range(len(speedups)), list(speedups), parse_math=False)
    axes.set_ylim(len(speedups) - 0.5, -0.5)
    axes.set_xlabel("The baseline's time over tilemul's.\nA dot is a case, and a bar their geometric mean.")
    axes.set_title(next(record["model"] for record in records if record["kind"] == "machine"))
    with replacing(path) as file:
        figure.savefig(file, format=path.suffix[1:].lower())
