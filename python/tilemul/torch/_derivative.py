"""The gradients of an epilogue program's product and arguments. The core derives them, as another program.

In eager mode that runs as one kernel, the epilogue of a multiply whose product it does not read.
"""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import statically_known_true

from tilemul import _native
from tilemul._epilogue import EpilogueCall
from tilemul._native import programs
from tilemul._program import Program
from tilemul.torch import _precision
from tilemul.torch._call import FLOATS, Call
from tilemul.torch._groups import Groups, sum_segments
from tilemul.torch._interpreter import interpret, only_moves_values
from tilemul.torch._library import may_bypass_dispatcher

Source = tuple[str, int]  # "argument", "result" or "gradient", and its index.

# With K = 0 a GPU runs only the finishing kernel, which loads element by element and takes a further pass for
# each axis that is reduced. This is the least K whose rows TMA can load, so the tensor cores' kernel runs.
_GPU_DEPTH = 8


class Request(NamedTuple):
    """As GradientRequest in src/epilogue/derivative.hpp."""

    of_product: bool
    of_arguments: tuple[int | None, ...]
    is_scalar: tuple[bool, ...]
    has_gradient: tuple[bool, ...] = ()
    is_stored: tuple[bool, ...] = ()


class Derivative(NamedTuple):
    program: Program
    sources: list[Source]
    terms: list[tuple[int | None, int]]  # An input of the forward program, or None for the product; a result.
    factor: int | None
    fits_a_kernel: bool


class Plan(NamedTuple):
    """What a forward pass stores and saves."""

    program: Program  # The caller's, with any further results.
    request: Request
    values_of_max: dict[int, int]  # For each max, the result that holds what it reduces.
    saved: frozenset[Source]


@functools.lru_cache(maxsize=256)
def _derive(program: Program, request: Request) -> Derivative:
    handle, *others = programs.differentiate(program.handle, request)
    return Derivative(Program(handle), *others)


@functools.lru_cache(maxsize=256)
def _plan(
    program: Program, request: Request, usual: torch.dtype, kept: torch.dtype, wide: torch.dtype
) -> Plan:
    values_of_max = {}
    for index, result in enumerate(program.results):
        if result.kind == "max":  # Only the very values show which of them is the largest.
            values_of_max[index] = len(program.results)
            program = Program(programs.storing_values(program.handle, index, wide))
    dtypes = [getattr(torch, each.dtype) if each.dtype else usual for each in program.results]
    count = len(dtypes)
    is_stored = tuple(dtype == kept or dtype.itemsize > kept.itemsize for dtype in dtypes)
    request = request._replace(has_gradient=(True,) * count, is_stored=is_stored)
    if (handle := programs.keeping(program.handle, request, kept)) is not None:
        program = Program(handle)
        request = request._replace(
            has_gradient=(True,) * count + (False,), is_stored=(False,) * count + (True,)
        )
    derivative = _derive(program, request)
    saved = {*derivative.sources, *(("result", index) for pair in values_of_max.items() for index in pair)}
    for input, _ in derivative.terms:
        if input is not None and program.inputs[input].kind == "table":
            saved.add(("argument", program.inputs[program.inputs[input].index_input].argument))
    if derivative.factor is not None:
        saved.add(("argument", derivative.factor))
    return Plan(program, request, values_of_max, frozenset(saved))


def _is_broadcast(array: Tensor, axis: int) -> bool:
    return bool(array.ndim < -axis or statically_known_true(array.shape[axis] == 1))


def plan_for(call: Call, program: Program, arguments: Sequence[Any]) -> Plan:
    axes = (call.ragged_axis or -1, -1, -2)
    request = Request(
        call.a.requires_grad or call.b.requires_grad,
        tuple(
            next((axis for axis in axes if _is_broadcast(each, axis)), 0)
            if isinstance(each, Tensor) and each.requires_grad
            else None
            for each in arguments
        ),
        tuple(
            not isinstance(each, Tensor)
            or (each.dtype in (*FLOATS, call.wide_dtype) and statically_known_true(each.numel() == 1))
            for each in arguments
        ),
    )
    return _plan(program, request, call.usual_dtype, call.kept_dtype, call.wide_dtype)


def _run_kernel(
    program: Program, arguments: Sequence[Any], groups: Groups, n: int, dtypes: list[torch.dtype]
) -> list[Tensor]:
    call, form = groups.call, groups.form
    like = next(each for each in arguments if isinstance(each, Tensor))
    indices = (
        {"offsets": call.offsets}
        if groups.ragged_axis
        else {"counts": call.counts}
        if form == "masked"
        else {}
    )
    by_group = [each.shape[0] for each in indices.values()]
    dtype = torch.float64 if groups.wide == torch.float64 else torch.bfloat16
    k = _GPU_DEPTH if like.is_cuda and dtype == torch.bfloat16 else 0
    a_rows: Sequence[int]
    b_columns: Sequence[int]
    if form == "ragged N":
        a_rows, b_columns = (*by_group, groups.shape[-2]), (n,)
    else:
        a_rows, b_columns = groups.shape[:-1], (*by_group, n)
    a, b = like.new_empty((*a_rows, k), dtype=dtype), like.new_empty((*b_columns, k), dtype=dtype).mT
    shapes = _native.result_shapes(
        program.handle, a=a.shape, b=b.shape, **{name: each.shape for name, each in indices.items()}
    )
    out = tuple(like.new_empty(shape, dtype=dtype) for shape, dtype in zip(shapes, dtypes, strict=True))
    reduction = call.reduction or _precision.for_operator(call.input_dtype, _precision.scope_of(like)).get(
        "reduction"
    )
    verb: Any = _native.grouped_matmul if indices else _native.matmul
    verb(a, b, epilogue=EpilogueCall(program, tuple(arguments)), out=out, reduction=reduction, **indices)
    return list(out)


class Gradients:
    """`values` has what the plan saved. Of `arguments` only the shapes and the types are read."""

    def __init__(
        self,
        plan: Plan,
        groups: Groups,
        arguments: Sequence[Any],
        values: dict[Source, Any],
        gradients: Sequence[Tensor | None],
    ) -> None:
        self._plan, self._groups, self._originals, self._values = plan, groups, arguments, values
        seeds = self._through_maxima(list(gradients))
        request = plan.request._replace(has_gradient=tuple(each is not None for each in seeds))
        self._derivative = derivative = _derive(plan.program, request)
        self._values |= {("gradient", index): seed for index, seed in enumerate(seeds)}
        self.factor = None if derivative.factor is None else values["argument", derivative.factor]
        self.of_product: Tensor | None = None  # Still to be multiplied by `factor`.
        self.of_arguments: dict[int, Tensor] = {}
        results = self._run() if derivative.terms else []
        for input, result in derivative.terms:
            if input is None:
                self.of_product = results[result]
                continue
            argument = plan.program.inputs[input].argument
            term = self._unbroadcast(input, results[result], derivative.program.results[result].axis)
            self.of_arguments[argument] = (
                self.of_arguments[argument] + term if argument in self.of_arguments else term
            )

    def _through_maxima(self, gradients: list[Tensor | None]) -> list[Tensor | None]:
        """Gives each max's gradient to the values that it reduced. Those that tie share it equally."""
        groups = self._groups
        for index, of_values in self._plan.values_of_max.items():
            if (gradient := gradients[index]) is None:
                continue
            axis = self._plan.program.results[index].axis
            largest = groups.spread(self._values["result", index].unsqueeze(axis))
            ties = groups.masked((self._values["result", of_values] == largest).to(groups.wide))
            share = gradient / groups.sum(ties, axis).clamp(min=1)
            gradients[index], gradients[of_values] = (
                None,
                torch.where(ties != 0, groups.spread(share.unsqueeze(axis)), 0),
            )
        return gradients

    def _read(self, source: Source) -> Any:
        kind, index = source
        axis = 0 if kind == "argument" else self._plan.program.results[index].axis
        return self._values[source].unsqueeze(axis) if axis else self._values[source]

    def _run(self) -> list[Tensor]:
        program, groups = self._derivative.program, self._groups
        arguments = [self._read(source) for source in self._derivative.sources]
        n = groups.shape[-1] // 2 if self._plan.program.product else groups.shape[-1]
        if (
            not self._derivative.fits_a_kernel
            or torch.is_grad_enabled()
            or not may_bypass_dispatcher(arguments)
            or (groups.form in ("plain", "ragged K") and only_moves_values(program, arguments))
        ):
            return interpret(program, arguments, groups, n)
        return _run_kernel(program, arguments, groups, n, self._dtypes(n))

    def _dtypes(self, n: int) -> list[torch.dtype]:
        """A result is stored in the type of the gradients that it is, unless it is yet to be summed."""
        groups, results = self._groups, self._derivative.program.results
        wanted: list[set[torch.dtype]] = [set() for _ in results]
        for input, result in self._derivative.terms:
            dtype = groups.call.input_dtype
            if input is not None:
                original = self._originals[self._plan.program.inputs[input].argument]
                shape = (*groups.shape[:-1], 2 * n if results[result].pairing else n)
                is_final = self._plan.program.inputs[input].kind == "values" and original.shape == shape
                dtype = original.dtype if is_final and original.dtype in FLOATS else groups.wide
            wanted[result].add(groups.wide if results[result].axis or groups.wide == torch.float64 else dtype)
        return [each.pop() if len(each) == 1 else groups.wide for each in wanted]

    def _unbroadcast(self, input: int, gradient: Tensor, axis: int) -> Tensor:
        groups, read = self._groups, self._plan.program.inputs[input]
        original = self._originals[read.argument]
        if read.kind != "table":
            return groups.sum_to(gradient.unsqueeze(axis) if axis else gradient, original)
        # Sorted by their index, the rows that took one row of the table form a segment.
        count, columns = original.shape
        index = self._values["argument", self._plan.program.inputs[read.index_input].argument]
        taken, order = groups.row_indices(index, uncovered=count).flatten().sort(stable=True)
        ends = torch.searchsorted(
            taken, torch.arange(count, dtype=taken.dtype, device=taken.device), right=True
        )
        lines = (
            gradient.flatten(0, -2)
            .unflatten(-1, (gradient.shape[-1] // columns, columns))
            .sum(-2, dtype=groups.wide)
        )
        return sum_segments(lines.index_select(0, order), ends, groups.wide)
