"""Draws the README's chart from the first table of docs/performance.md, where the figures are kept."""

import argparse
from itertools import dropwhile, takewhile
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

DOCS = Path(__file__).resolve().parent.parent / "docs"
COLOURS = ("#1f5fa8", "#7fb2e5")
BAR_HEIGHT = 0.4


def first_table(text: str) -> list[list[str]]:
    lines = takewhile(bool, dropwhile(lambda line: not line.startswith("|"), text.splitlines()))
    return [[cell.strip().replace("`", "") for cell in line.strip("|").split("|")] for line in lines]


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    (_, *cards), _, *rows = first_table((DOCS / "performance.md").read_text(encoding="utf-8"))
    figure = Figure(figsize=(8.5, 0.9 + 0.33 * len(rows)), layout="constrained")
    axes = figure.subplots()
    for column, (card, colour) in enumerate(zip(cards, COLOURS, strict=True)):
        places = [line + (column - 0.5) * BAR_HEIGHT for line in range(len(rows))]
        speedups = [float(row[1 + column]) for row in rows]
        bars = axes.barh(places, speedups, BAR_HEIGHT, color=colour, label=card)
        axes.bar_label(bars, fmt="%.2f", padding=3, fontsize=7)
    axes.axvline(1, color="black", linewidth=1)
    axes.set_yticks(range(len(rows)), [row[0] for row in rows], fontsize=9)
    axes.set_ylim(len(rows) - 0.4, -0.6)
    axes.set_xlabel("Speedup over compiled PyTorch in bfloat16")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    # The same figures then give the same file.
    with matplotlib.rc_context({"svg.hashsalt": "tilemul", "svg.fonttype": "none"}):
        figure.savefig(DOCS / "speedups.svg", metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main()
