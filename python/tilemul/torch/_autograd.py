"""The derivatives of tilemul::matmul and matmul_epilogue. The first one's keywords become their preset.

The forward pass is still one kernel. If the gradients need the product, and no result holds it, that kernel
stores it too, so the backward pass repeats no multiply.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from tilemul._program import Program, from_key
from tilemul.torch import _operators
from tilemul.torch._call import KEYWORD_FIELDS, Call
from tilemul.torch._derivative import Gradients, Plan, plan_for
from tilemul.torch._groups import Groups
from tilemul.torch._library import implement
from tilemul.torch._operand_gradients import OperandGradients

Forward = Callable[
    [Program], Sequence[Tensor]
]  # Runs the multiply with a program that may have more results.


def _outline(value: Any) -> Any:
    """Of a tensor, only the shape, the strides and the dtype."""
    if not isinstance(value, Tensor):
        return value
    return torch.empty_strided(value.shape, value.stride(), dtype=value.dtype, device="meta")


class _Multiply(torch.autograd.Function):
    """The inputs are a, b, the program's arguments, and any tensors that the call leaves unread."""

    @staticmethod
    def forward(ctx: Any, setup: tuple[Call, Plan, Forward], *inputs: Any) -> tuple[Tensor, ...]:
        call, plan, run = setup
        results = tuple(run(plan.program))
        call = call._replace(**dict.fromkeys(KEYWORD_FIELDS))
        fields = {name: value for name, value in call._asdict().items() if isinstance(value, Tensor)}
        ctx.call = call._replace(**{name: _outline(value) for name, value in fields.items()})
        for side, other in (("a", call.b), ("b", call.a)):
            if not other.requires_grad:
                del fields[side]
        values = {"argument": inputs[2:], "result": results}
        saved = fields | {
            (kind, index): values[kind][index] for kind, index in sorted(plan.saved) if kind in values
        }
        ctx.numbers = {key: value for key, value in saved.items() if not isinstance(value, Tensor)}
        ctx.keys = [key for key in saved if key not in ctx.numbers]
        ctx.plan, ctx.inputs = plan, [ctx.call.a, ctx.call.b, *map(_outline, inputs[2:])]
        ctx.save_for_backward(*(saved[key] for key in ctx.keys))
        ctx.set_materialize_grads(False)
        return results

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor | None) -> tuple[Tensor | None, ...]:
        like = next((each for each in gradients if each is not None), None)
        if like is None:
            return (None,) * len(ctx.needs_input_grad)
        saved = ctx.numbers | dict(zip(ctx.keys, ctx.saved_tensors, strict=True))
        groups = Groups(
            ctx.call._replace(**{key: value for key, value in saved.items() if isinstance(key, str)})
        )
        needs = ctx.needs_input_grad[1:]
        with torch._C._DisableAutocast():
            epilogue = Gradients(ctx.plan, groups, ctx.inputs[2:], saved, gradients)
            found = {2 + index: gradient for index, gradient in epilogue.of_arguments.items()}
            if epilogue.of_product is not None:
                inner = epilogue.of_product.to(groups.call.input_dtype)
                operands = OperandGradients(groups, epilogue.factor)
                found |= {
                    place: of(inner)
                    for place, of in enumerate((operands.of_a, operands.of_b))
                    if needs[place]
                }
        for place, original in enumerate(ctx.inputs):
            if needs[place]:
                found[place] = (
                    found[place].to(original.dtype)
                    if place in found
                    else like.new_zeros(original.shape, dtype=original.dtype)
                )
        return None, *map(found.get, range(len(needs)))


def _record(
    call: Call, program: Program, arguments: Sequence[Any], run: Forward, *unread: Tensor
) -> Sequence[Tensor]:
    for name, value in call._asdict().items():
        if not isinstance(value, Tensor) or not value.requires_grad or name in KEYWORD_FIELDS:
            continue
        if name not in ("a", "b") or getattr(call, f"{name}_format") or value.element_size() == 1:
            raise RuntimeError(
                f"{name} requires a gradient, but the arrays of FP8, Scaled, Packed and Sparse operands get "
                "none; detach it. To train in FP8, use tilemul.torch.Float8Linear"
            )
    plan = plan_for(call, program, arguments)
    results: Sequence[Tensor] = _Multiply.apply((call, plan, run), call.a, call.b, *arguments, *unread)
    return results[: len(program.results)]


def _record_matmul(*arguments: Any) -> Tensor:
    call = Call(*arguments)

    def run(program: Program) -> Sequence[Tensor]:
        if len(program.results) == 1:
            return [_operators.invoke(_operators.matmul, *arguments)]
        results: Sequence[Tensor] = _operators.invoke(_operators.matmul_keeping, *call, program.key)
        return results

    unread = [call.c] if call.c is not None and call.beta == 0 else []
    return _record(call, *call.as_program(), run, *unread)[0]


def _record_matmul_epilogue(
    key: str, arrays: list[Any], numbers: list[float], *arguments: Any
) -> list[Tensor]:
    program = from_key(key)
    if any(result.kind == "quantized" for result in program.results):
        raise RuntimeError(
            "an input of the multiply requires a gradient, and ops.quantize() has none; call it under "
            "torch.no_grad(), or inside a torch.autograd.Function of your own"
        )

    def run(extended: Program) -> Sequence[Tensor]:
        results: Sequence[Tensor] = _operators.invoke(
            _operators.matmul_epilogue, extended.key, arrays, numbers, *arguments
        )
        return results

    return list(_record(Call(*arguments), program, _operators.merged(arrays, numbers), run))


def _refuse_matmul_keeping(*arguments: Any) -> None:
    raise RuntimeError("tilemul::matmul_keeping has no gradient; it is the forward pass of tilemul::matmul")


for _operator, _recorder in (
    (_operators.matmul, _record_matmul),
    (_operators.matmul_epilogue, _record_matmul_epilogue),
    (_operators.matmul_keeping, _refuse_matmul_keeping),
):
    implement(_operator, _operators.KERNELS[_operator], _recorder)
