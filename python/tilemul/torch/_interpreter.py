"""Runs an epilogue's derivative in PyTorch's own operators.

That serves wherever PyTorch has to see the arithmetic: in torch.compile, which fuses it with its neighbours,
in a second derivative, and on DTensors.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from tilemul._program import Input, Instruction, Program
from tilemul.torch._groups import Groups

_FUNCTIONS: dict[str, Callable[..., Tensor]] = {
    "negate": torch.neg,
    "abs": torch.abs,
    "exp": torch.exp,
    "log": torch.log,
    "tanh": torch.tanh,
    "erf": torch.erf,
    "sigmoid": torch.sigmoid,
    "sqrt": torch.sqrt,
    "rsqrt": torch.rsqrt,
    "gelu": functional.gelu,
    "gelu_tanh": lambda x: functional.gelu(x, approximate="tanh"),
    "add": torch.add,
    "subtract": torch.sub,
    "multiply": torch.mul,
    "divide": torch.div,
    "maximum": torch.maximum,
    "minimum": torch.minimum,
    "less": torch.lt,
    "less_equal": torch.le,
    "equal": torch.eq,
    "not_equal": torch.ne,
    "fma": lambda x, y, z: x * y + z,
    "where": lambda condition, x, y: torch.where(condition != 0, x, y),
}


def _pairs(ndim: int, layout: str) -> tuple[int, tuple[int, int]]:
    """The axis counts from the front, since DTensor's stack() misplaces its shards for a negative one."""
    return (ndim, (-1, 2)) if layout == "interleaved" else (ndim - 1, (2, -1))


def _is_one(value: Any) -> bool:
    return isinstance(value, float) and value == 1


def only_moves_values(program: Program, arguments: Sequence[Any]) -> bool:
    """Whether it does no arithmetic but to multiply by arguments that are the number 1."""

    def is_idle(instruction: Instruction) -> bool:
        if instruction.operation != "multiply":
            return instruction.operation == "input"
        factor = program.instructions[instruction.operands[1]]
        return factor.operation == "input" and _is_one(arguments[program.inputs[factor.input].argument])

    return all(map(is_idle, program.instructions))


class _Interpreter:
    """A value is a number, or a tensor of any type until an operation needs it in the wide one."""

    def __init__(
        self, program: Program, arguments: Sequence[Any], groups: Groups, n: int, like: Tensor
    ) -> None:
        self.program, self.arguments, self.groups, self.n, self.like = program, arguments, groups, n, like
        self.values: list[Any] = []
        for instruction in program.instructions:
            self.values.append(
                self._compute(instruction) if instruction.operands else self._leaf(instruction)
            )

    def _tensor(self, value: Any) -> Tensor:
        return value if isinstance(value, Tensor) else self.like.new_full((), value, dtype=self.groups.wide)

    def _compute(self, instruction: Instruction) -> Any:
        values = [self.values[operand] for operand in instruction.operands]
        if instruction.operation == "multiply" and _is_one(values[1]):
            return values[0]
        operands = [self._tensor(value).to(self.groups.wide) for value in values]
        if instruction.operation == "silu":
            return operands[0] * torch.sigmoid(instruction.constant * operands[0])
        return _FUNCTIONS[instruction.operation](*operands)

    def _leaf(self, leaf: Instruction) -> Any:
        if leaf.operation == "input":
            return self._read(self.program.inputs[leaf.input], leaf.half)
        if leaf.operation == "constant":
            return leaf.constant
        if leaf.operation == "column_count":
            return self.n
        extent = self.groups.shape[-2] if leaf.operation == "row" else self.n
        indices = torch.arange(extent, device=self.like.device)
        return indices.unsqueeze(-1) if leaf.operation == "row" else indices

    def _read(self, input: Input, half: int) -> Any:
        array = self.arguments[input.argument]
        if not isinstance(array, Tensor):
            return array
        if input.kind == "table":
            index = self.arguments[self.program.inputs[input.index_input].argument]
            array = array[self.groups.row_indices(index, uncovered=0)]
            array = array if input.pairing else array.tile(self.n // array.shape[-1])
        else:
            array = self.groups.spread(array)
        if input.pairing is None or array.ndim == 0 or array.shape[-1] == 1:
            return array
        axis, sizes = _pairs(array.ndim, input.pairing)
        return array.unflatten(-1, sizes).select(axis, half)

    def results(self) -> list[Tensor]:
        found = []
        for result in self.program.results:
            halves = [self._tensor(self.values[each]) for each in result.values[: 2 if result.pairing else 1]]
            halves = [half.expand(*self.groups.shape[:-1], self.n) for half in halves]
            values = halves[0]
            if result.pairing:
                axis, _ = _pairs(values.ndim, result.pairing)
                values = torch.stack([half.to(self.groups.wide) for half in halves], axis).flatten(-2)
            values = self.groups.masked(values if values.element_size() > 1 else values.to(self.groups.wide))
            found.append(self.groups.sum(values, result.axis) if result.axis else values)
        return found


def interpret(program: Program, arguments: Sequence[Any], groups: Groups, n: int) -> list[Tensor]:
    """For a program that reads no product, and stores only matrices and sums. A matrix may have any type."""
    like = next(each for each in arguments if isinstance(each, Tensor))
    return _Interpreter(program, arguments, groups, n, like).results()
