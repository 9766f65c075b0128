"""The two multiplies of a backward pass, in every grouped form."""

from typing import Any

import torch
from torch import Tensor

from tilemul._operands import Operand
from tilemul.torch import _operators
from tilemul.torch._call import is_column_major
from tilemul.torch._groups import Groups, sum_to


def _broadcast(first: Any, second: Any) -> Any:
    """torch.broadcast_shapes() takes the host longer than a launch does, and most shapes do not need it."""
    if first == second or not second:
        return first
    return torch.broadcast_shapes(first, second) if first else second


class OperandGradients:
    """The product's gradient is `alpha` times the `inner` that each method is given."""

    def __init__(self, groups: Groups, alpha: Any) -> None:
        self.groups, self.call, self.alpha = groups, groups.call, alpha
        self.a, self.b = self.call.operand("a"), self.call.operand("b")

    def _multiply(self, a: Any, b: Any, **keywords: Any) -> Tensor:
        call = self.call
        return _operators.multiply(
            a,
            b,
            alpha=self.alpha,
            offsets=call.offsets,
            reduction=call.reduction,
            tf32=call.tf32,
            fast_accum=call.fast_accum,
            **keywords,
        )

    def _product_for(self, original: Tensor, left: Any, right: Any) -> Tensor:
        """alpha * left @ right, with the shape and the layout of `original`."""
        if is_column_major(original):
            return self._product_for(original.mT, right.mT, left.mT).mT
        if self.call.form != "plain":
            return self._multiply(left, right)
        first, second = left.shape[:-2], right.shape[:-2]
        if _broadcast(first, second) == original.shape[:-2]:
            return self._multiply(left, right)
        is_dense = not isinstance(left, Operand) and not isinstance(right, Operand)
        if is_dense and original.ndim == 2 and first == second:
            # A weight that all the batches share: they become one long K.
            return self._multiply(left.mT.flatten(0, -2).mT, right.flatten(0, -2))
        return sum_to(self._multiply(left, right, out_dtype=self.groups.wide), original)

    def _gathered_rows(self) -> Tensor:
        rows = self.call.rows
        if self.call.form == "ragged K":
            return torch.where(torch.ones_like(rows).cumsum(0) <= self.call.offsets[-1:].sum(), rows, 0)
        return self.groups.masked(rows.unsqueeze(-1)).squeeze(-1)

    def _scattered_product(self, original: Tensor, left: Any, right: Any) -> Tensor:
        """alpha * left @ right, with each row added to the one of `original` that it was gathered from."""
        pieces = self._multiply(left, right, out_dtype=self.groups.wide)
        return pieces.new_zeros(original.shape).index_put((self._gathered_rows(),), pieces, accumulate=True)

    def of_a(self, inner: Tensor) -> Tensor:
        call = self.call
        if call.form == "masked":
            return self._multiply(inner, self.b.mT, counts=call.counts)
        if call.rows is None:
            return self._product_for(call.a, inner, self.b.mT)
        if call.form == "ragged K":
            return self._product_for(call.a, inner, call.b.index_select(0, self._gathered_rows()).mT)
        return self._scattered_product(call.a, inner, self.b.mT)

    def of_b(self, inner: Tensor) -> Tensor:
        call, a = self.call, self.a
        if isinstance(a, Operand) and (call.form == "masked" or call.rows is not None):
            raise NotImplementedError("b has no gradient through a compact a with counts or rows; detach b")
        if call.form == "ragged K" and call.rows is not None:
            return self._scattered_product(call.b, a.mT, inner)
        if call.form == "masked":
            a = self.groups.masked(a)
        elif call.rows is not None:
            a = a.index_select(0, self._gathered_rows())
        return self._product_for(call.b, a.mT, inner)
