"""Fits the cost model's constants to the timings in timings/, and writes them into the source."""

import argparse
import re
from collections import defaultdict
from pathlib import Path
from statistics import geometric_mean

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import least_squares

from tilemul import _native
from tilemul.bench.sweep import Record, layer_of, read_records

ROOT = Path(__file__).resolve().parent.parent
HEADER = ROOT / "src/cuda/sm90/host/cost_constants.hpp"
CONSTANT = re.compile(r"(double \w+ = )([^;]+)")

Array = NDArray[np.float64]


class Timings:
    """The kernels of many cases, end to end."""

    def __init__(self, records: list[Record]) -> None:
        self._workloads = _native.Workloads()
        self.records = records
        self.kernels = []
        for record in records:
            layer = layer_of(record.sweep.case)
            self.kernels.append(
                [k for k in record.sweep.seconds if self._workloads.add(layer, record.board, k)]
            )
        self.seconds = np.array(
            [
                record.sweep.seconds[k]
                for record, kernels in zip(records, self.kernels, strict=True)
                for k in kernels
            ]
        )
        self._counts = np.array(list(map(len, self.kernels)))
        self._starts = np.cumsum(self._counts) - self._counts
        self._speeds = self._spread(np.minimum.reduceat(self.seconds, self._starts)) / self.seconds

    def _spread(self, of_cases: Array) -> Array:
        return np.repeat(of_cases, self._counts)

    def _sum(self, of_kernels: Array) -> Array:
        return np.add.reduceat(of_kernels, self._starts)

    def estimate(self, constants: Array) -> Array:
        seconds = np.empty_like(self.seconds)
        self._workloads.estimate(constants.tolist(), seconds)
        return seconds

    def residuals(self, constants: Array) -> Array:
        """A choice depends on how a case's kernels compare, and far less on what clock the case ran at.

        Comparing speeds, not times, lets the model be rough about kernels that it knows to be slow.
        """
        estimates = self.estimate(constants)
        speeds = self._speeds * self.seconds / estimates
        weights = self._speeds**4
        bias = self._sum(weights * np.log(self.seconds / estimates)) / self._sum(weights)
        speeds /= self._spread(np.exp(bias))
        # What is lost by a choice that is a little unsure of the order. Large losses count for most.
        odds = (self._spread(np.minimum.reduceat(estimates, self._starts)) / estimates) ** 70
        losses = -np.log(self._speeds)
        loss = self._sum(odds * losses * (1 + 15 * losses)) / self._sum(odds)
        return np.concatenate([(speeds**5 - self._speeds**5) / 4, bias / 2, 2.5 * loss])

    def losses(self, constants: Array) -> list[float]:
        """For each case, the time of the model's choice over the best time."""
        estimates = np.split(self.estimate(constants), self._starts[1:])
        return [
            1 / self._speeds[start + each.argmin()]
            for start, each in zip(self._starts, estimates, strict=True)
        ]


def fit(timings: Timings, start: Array, evaluations: int) -> Array:
    """The constants are positive, so their logarithms are fitted."""

    def residuals(steps: Array) -> Array:
        # The second part keeps a constant in place if no timing bears on it.
        return np.concatenate([timings.residuals(start * np.exp(steps)), 0.02 * steps])

    found = least_squares(
        residuals, np.zeros_like(start), loss="soft_l1", f_scale=0.05, max_nfev=evaluations, ftol=1e-4
    )
    constants: Array = start * np.exp(found.x)
    return constants


def report(title: str, timings: Timings, constants: Array) -> None:
    losses = defaultdict(list)
    for record, loss in zip(timings.records, timings.losses(constants), strict=True):
        variant = record.sweep.case.variant
        losses[record.board, "experts" if record.sweep.case.groups else variant.format].append(loss)
    print(f"{title}: the chosen kernel's time over the best")
    for (board, kind), each in losses.items():
        mean = geometric_mean(each)
        print(f"  {board:24} {kind:14} {len(each):4} cases  {mean:.3f}, at worst {max(each):.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--evaluations", type=int, default=30, help="the most steps that the solver takes")
    arguments = parser.parse_args()
    records = read_records(ROOT / "timings")
    fitted = Timings([record for record in records if record.suite == "fit"])
    text = HEADER.read_text()
    constants = fit(
        fitted, np.array([float(value) for _, value in CONSTANT.findall(text)]), arguments.evaluations
    )
    values = iter(constants)
    HEADER.write_text(CONSTANT.sub(lambda match: f"{match[1]}{next(values):.4g}", text))
    report("Fitted", fitted, constants)
    report("Left out", Timings([record for record in records if record.suite != "fit"]), constants)


if __name__ == "__main__":
    main()
