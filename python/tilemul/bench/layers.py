"""Races both passes of the MLP and of the loss against the same layers under torch.compile.

Every result is checked first. A wrong one of ours is not timed, and a peer's is timed with a remark. At a
model's sizes a pass reads many times what the caches hold, so one copy of the weights keeps them cold.
"""

import functools
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

import tilemul as tm
import tilemul.torch  # Registers the back end where the package is not installed.
from tilemul.bench.cases import Variant
from tilemul.bench.layer_cases import LayerCase, LayerTime
from tilemul.bench.machines import Machine
from tilemul.bench.moe import fault_of, peak_bytes
from tilemul.bench.moe_peers import Arguments, Layer, run_layer

_ROW_ERROR = 2**-5
_LOSS_ERROR = 1e-3


def one_weight(x: Tensor, gate_up: Tensor, down: Tensor) -> Tensor:
    gate, up = functional.linear(x, gate_up).chunk(2, -1)
    return functional.linear(functional.silu(gate) * up, down)


def two_weights(x: Tensor, gate: Tensor, up: Tensor, down: Tensor) -> Tensor:
    """As Transformers has it."""
    return functional.linear(functional.silu(functional.linear(x, gate)) * functional.linear(x, up), down)


def whole_logits(x: Tensor, w: Tensor, labels: Tensor) -> Tensor:
    return functional.cross_entropy(functional.linear(x, w).float(), labels)


class _Entrant(NamedTuple):
    layer: Layer
    arguments: Arguments
    peers: tuple[str, ...] = ()  # It is compared with the fastest of these. A peer has none.


def _random_arguments(case: LayerCase, device: str) -> Arguments:
    """The weights keep the variance of their input."""
    torch.manual_seed(0)

    def normal(rows: int, columns: int, deviation: float) -> Tensor:
        return torch.empty(rows, columns, dtype=torch.bfloat16, device=device).normal_(std=deviation)

    _, _, tokens, hidden, width = case
    x = normal(tokens, hidden, 1)
    if case.layer == "loss":
        labels = torch.randint(width, (tokens,), device=device)
        return {"x": x, "w": normal(width, hidden, hidden**-0.5), "labels": labels}
    return {
        "x": x,
        "gate_up": normal(2 * width, hidden, hidden**-0.5),
        "down": normal(hidden, width, width**-0.5),
    }


def _entrants(case: LayerCase, arguments: Arguments) -> dict[str, _Entrant]:
    compiled = functools.partial(torch.compile, fullgraph=True, dynamic=False)
    if case.layer == "loss":
        return {
            "tm.linear_cross_entropy": _Entrant(tm.linear_cross_entropy, arguments, ("whole logits",)),
            "whole logits": _Entrant(compiled(whole_logits), arguments),
        }
    gate, up = (each.clone() for each in arguments["gate_up"].chunk(2))
    apart = {"x": arguments["x"], "gate": gate, "up": up, "down": arguments["down"]}
    return {
        "tm.mlp": _Entrant(tm.mlp, arguments, ("one weight", "two weights")),
        'backend="tilemul"': _Entrant(compiled(two_weights, backend="tilemul"), apart, ("two weights",)),
        "one weight": _Entrant(compiled(one_weight), arguments),
        "two weights": _Entrant(compiled(two_weights), apart),
    }


def _fault_of(found: dict[str, Tensor], exact: dict[str, Tensor]) -> str | None:
    if "gate" in found:
        found = found | {"gate_up": torch.cat([found["gate"], found["up"]])}
    if exact["out"].ndim == 0 and not abs(float(found["out"] / exact["out"]) - 1) <= _LOSS_ERROR:
        return f"the loss is {float(found['out'])}, not {float(exact['out'])}"
    return fault_of(found, {name: each for name, each in exact.items() if each.ndim}, _ROW_ERROR)


def race(machine: Machine, case: LayerCase, rounds: int) -> list[LayerTime]:
    """A time for each of our entrants. Raises one of FAILURES if one of those fails or is wrong."""
    on_gpu = machine.device != "cpu"
    torch.cuda.empty_cache()
    arguments = _random_arguments(case, machine.device)
    is_loss = case.layer == "loss"
    out_gradient = torch.ones((), device=machine.device) if is_loss else torch.randn_like(arguments["x"])
    wide = {name: each.float() if each.is_floating_point() else each for name, each in arguments.items()}
    exact = run_layer(whole_logits if is_loss else one_weight, wide, out_gradient.float())

    entrants = _entrants(case, arguments)

    def run(entrant: _Entrant, _: int) -> dict[str, Tensor]:
        return run_layer(entrant.layer, entrant.arguments, out_gradient)

    contenders = {name: functools.partial(run, each) for name, each in entrants.items()}
    remarks = []
    for name, contender in contenders.items():
        fault = _fault_of(contender(0), exact)
        if fault and entrants[name].peers:
            raise RuntimeError(f"in {name}, {fault}")
        remarks += [f"{name} misses the error bound: {fault}"] if fault else []
    del wide, exact

    peaks = {name: peak_bytes(functools.partial(each, 0)) for name, each in contenders.items() if on_gpu}
    seconds = dict(zip(contenders, machine.time(list(contenders.values()), 1, rounds), strict=True))
    roofline = case.operations / machine.peak_operations_per_second(Variant())
    fastest = {
        name: min(each.peers, key=seconds.__getitem__) for name, each in entrants.items() if each.peers
    }
    return [
        LayerTime(
            case,
            name,
            seconds[name],
            roofline,
            peer,
            seconds[peer],
            peaks.get(name),
            peaks.get(peer),
            remarks,
        )
        for name, peer in fastest.items()
    ]
