"""The operators that the back end puts in a graph. They come after autograd, and so have no gradients.

tilemul::launch runs one multiply with its epilogue program, or a list of multiplies. All that is not a tensor
is in one string, so a call costs the host little, and a cached graph means the same in any process. Each of
PyTorch's other multiplies has a twin that does what enable() would.
"""

import functools
import json
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from tilemul import _native
from tilemul._epilogue import EpilogueCall
from tilemul._program import Program, from_key
from tilemul.torch import _aten, _aten_scaled, _operators, _precision
from tilemul.torch._call import Call
from tilemul.torch._kernels import MAKERS, counts
from tilemul.torch._library import library

# The fields of a Call, other than its operands, that a launch may have.
KEYWORDS = ("bias", "out_dtype", "reduction", "tf32", "fast_accum")


class Entry(NamedTuple):
    """One multiply of a launch."""

    tensors: list[str]  # The fields of its Call that come from the operator's tensors, in order.
    plain: dict[str, Any]  # The other fields. A dtype is its name.


class Launch(NamedTuple):
    what: str  # For report().
    entries: list[Entry]
    follows_switches: bool  # Whether it stands for PyTorch's operators, whose precision those decide.
    program: str | None = None  # A key. Its arguments are the last of the tensors.

    def text(self) -> str:
        return json.dumps(self)


@functools.lru_cache(maxsize=1024)
def _parse(text: str) -> tuple[Launch, Program | None]:
    launch = Launch(*json.loads(text))
    entries = [Entry(*each) for each in launch.entries]
    for entry in entries:
        if "out_dtype" in entry.plain:
            entry.plain["out_dtype"] = getattr(torch, entry.plain["out_dtype"])
    return launch._replace(entries=entries), from_key(launch.program) if launch.program else None


def _calls(launch: Launch, tensors: Iterator[Tensor]) -> list[Call]:
    return [Call(**dict(zip(names, tensors, strict=False)), **plain) for names, plain in launch.entries]


def _given(call: Call) -> dict[str, Any]:
    return {name: value for name in KEYWORDS if (value := getattr(call, name)) is not None}


def _run(text: str, tensors: Sequence[Tensor]) -> list[Tensor]:
    (launch, program), rest = _parse(text), iter(tensors)
    calls = _calls(launch, rest)
    first = calls[0]
    in_force = _precision.for_aten if launch.follows_switches else _precision.for_operator
    precision = in_force(first.input_dtype, _precision.scope_of(first.a))
    native: Any = _native
    if program is None:
        pairs = [(call.operand("a"), call.operand("b"), _given(call)) for call in calls]
        results = native.matmul_many(pairs, **precision)
        counts.listed[launch.what] += 1
    else:
        arguments = tuple(each.view(torch.uint8) if each.dtype == torch.bool else each for each in rest)
        keywords = precision | _given(first) | {"epilogue": EpilogueCall(program, arguments)}
        results = native.matmul(first.operand("a"), first.operand("b"), **keywords)
        counts.folded[launch.what] += 1
    return list(results)


def _fake(text: str, tensors: Sequence[Tensor]) -> list[Tensor]:
    (launch, program), rest = _parse(text), iter(tensors)
    calls = _calls(launch, rest)
    if program is None:
        return [_operators.fake_matmul(*call) for call in calls]
    return _operators.fake_matmul_epilogue(program.key, list(rest), [], *calls[0])


def _define(name: str, signature: str, run: Any, fake: Any) -> Any:
    # Inductor then gives each tensor the layout that the pass saw.
    library.define(name + signature, tags=torch.Tag.needs_fixed_stride_order)
    for key in ("CPU", "CUDA"):
        library.impl(name, run, key)
    torch.library.register_fake(f"tilemul::{name}", fake, lib=library)
    return getattr(torch.ops.tilemul, name).default


def _define_twin(name: str, original: Any) -> Any:
    def fallback(_: Any, *arguments: Any, **keywords: Any) -> Any:
        return original(*arguments, **keywords)

    schema = str(original._schema)
    return _define(
        f"aten_{name.strip('_').replace('.', '_')}",
        schema[schema.index("(") :].replace("Tensor self", "Tensor input"),
        functools.partial(MAKERS[name](f"aten::{name}", fallback=fallback), None),
        functools.partial(fallback, None),
    )


def _functional_multiplies() -> Iterator[tuple[str, Any]]:
    for name in _aten.TRANSLATIONS | _aten_scaled.TRANSLATIONS:
        packet, _, overload = name.partition(".")
        original = getattr(getattr(torch.ops.aten, packet, None), overload or "default", None)
        if original is not None and not original._schema.is_mutable:
            yield name, original


launch = _define("launch", "(str text, Tensor[] tensors) -> Tensor[]", _run, _fake)
TWINS = {original: _define_twin(name, original) for name, original in _functional_multiplies()}
