"""A multiply's groups in PyTorch's operators, for backward passes. No sum here uses atomics."""

import functools

import torch
from torch import Tensor

from tilemul.torch import _operators
from tilemul.torch._call import Call


def sum_to(gradient: Tensor, original: Tensor) -> Tensor:
    """Undo the broadcast of `original`."""
    while gradient.ndim < original.ndim:
        gradient = gradient.unsqueeze(0)
    return gradient.sum_to_size(original.shape)


def sum_segments(lines: Tensor, ends: Tensor, dtype: torch.dtype) -> Tensor:
    """Each segment's sum of rows, as a product with ones."""
    ones = lines.new_ones(1, lines.shape[0])
    return _operators.multiply(ones, lines, offsets=ends, out_dtype=dtype, tf32=False).squeeze(-2)


class Groups:
    """Of one call, grouped or not."""

    def __init__(self, call: Call) -> None:
        self.call, self.form = call, call.form
        self.ragged_axis = call.ragged_axis
        self.wide = call.wide_dtype

    @functools.cached_property
    def shape(self) -> list[int]:
        """Of the product."""
        return self.call.result_shapes("none")[0]

    def _counted(self, indices: Tensor) -> Tensor:
        """1, 2 and so on along the axis that the groups cut. Made from `indices`, in case it is a DTensor."""
        return indices.new_ones(self.shape[self.ragged_axis or -2]).cumsum(0)

    @functools.cached_property
    def covered(self) -> Tensor | None:
        """Where the groups cover the result. Elsewhere it is a constant, and the inputs may hold NaN."""
        if self.form in ("plain", "ragged K"):
            return None
        ends = self.call.counts.unsqueeze(-1) if self.form == "masked" else self.call.offsets[-1:].sum()
        covered = self._counted(ends) <= ends
        return covered if self.form == "ragged N" else covered.unsqueeze(-1)

    def masked(self, values: Tensor) -> Tensor:
        return values if self.covered is None else torch.where(self.covered, values, 0)

    @functools.cached_property
    def _group_of_line(self) -> Tensor:
        offsets = self.call.offsets
        return (offsets[:-1] < self._counted(offsets).unsqueeze(-1)).sum(-1)

    def spread(self, array: Tensor) -> Tensor:
        """Makes an array that may have a ragged result's axis of groups broadcast against that result."""
        if not self.ragged_axis or array.ndim < 3:
            return array
        lines = array if self.ragged_axis == -2 else array.mT
        groups = self._group_of_line
        lines = lines.expand(self.call.offsets.shape[0], groups.shape[0], -1)
        lines = lines[groups, torch.arange(groups.shape[0], device=groups.device)]
        return lines if self.ragged_axis == -2 else lines.mT

    def sum(self, values: Tensor, axis: int) -> Tensor:
        """As an epilogue's: along a ragged axis, each group by itself."""
        if axis != self.ragged_axis:
            return values.sum(axis, dtype=self.wide)
        lines = values if values.element_size() > 1 else values.to(self.wide)
        return sum_segments(lines if axis == -2 else lines.mT, self.call.offsets, self.wide)

    def sum_to(self, gradient: Tensor, original: Tensor) -> Tensor:
        """Undo spread() and the broadcast."""
        if self.ragged_axis and gradient.ndim == 2 and original.ndim == 3:
            groups = torch.arange(self.call.offsets.shape[0], device=gradient.device)
            is_own = self._group_of_line == groups.unsqueeze(-1)
            gradient = torch.where(is_own.unsqueeze(-1 if self.ragged_axis == -2 else -2), gradient, 0)
        return sum_to(gradient, original)

    def row_indices(self, index: Tensor, uncovered: int) -> Tensor:
        """take()'s index for each row of the product, with another value where no group covers the row."""
        index = index if index.ndim == len(self.shape) else index.unsqueeze(-1)
        if self.form in ("ragged M", "masked"):
            index = torch.where(self.covered, index, uncovered)
        return index.expand(*self.shape[:-1], 1).squeeze(-1)
