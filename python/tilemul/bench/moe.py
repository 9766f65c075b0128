"""Races tm.moe against compiled PyTorch and vLLM, from the router's choices to the combined result.

Successive calls get other copies of the weights and other routings, as a model's layers do. Every result is
checked first. A wrong one of ours is not timed, and a peer's is timed with a remark.
"""

import functools
import importlib.util
import json
import os
import subprocess
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor

import tilemul as tm
from tilemul.bench import moe_peers, timing
from tilemul.bench.cases import Variant
from tilemul.bench.machines import Machine
from tilemul.bench.moe_cases import MOST_DECODED_TOKENS, Model, MoeCase, MoeTime
from tilemul.bench.moe_peers import Arguments, Layer
from tilemul.bench.race import FAILURES, compile_threads

# The error allowed in a row, as a share of its length. FP8 rounds four operands to three bits on the way.
_ERRORS = {"dense": 2**-5, "fp8-block": 0.2, "fp8-kept": 0.2}
_WEIGHTS = ("gate_up", "down")
_MOST_PEER_COMPILERS = 8  # Each holds a layer and its gradients in the GPU's memory.


def _ours(case: MoeCase, format: str, experts: Arguments) -> Layer:
    """Under "fp8-kept" the weights are rounded here, as they may be once for a step's micro-batches."""
    keywords: dict[str, Any] = {"fp8_training" if case.trains else "quantize_input": format != "dense"}
    if format == "fp8-kept":
        keywords |= {f"rounded_{name}": tm.round_weights(experts[name]) for name in _WEIGHTS}
    if case.model.is_gpt_oss:
        keywords |= {"activation": "swiglu_clamped", "gate_layout": "interleaved"}
    return functools.partial(tm.moe, **keywords)


def _formats(case: MoeCase) -> tuple[str, ...]:
    return tuple(_ERRORS) if case.trains else ("dense", "fp8-block")


def _in_fp8(experts: Arguments) -> Arguments:
    return experts | {name: tm.quantize(experts[name], "float8_e4m3fn", (128, 128)) for name in _WEIGHTS}


def fault_of(found: dict[str, Tensor], exact: dict[str, Tensor], error: float) -> str | None:
    """A row that happens to be short is measured against the usual length."""
    for name, wanted in exact.items():
        shape = (1, -1) if name == "weights" else (-1, wanted.shape[-1])
        norm = functools.partial(torch.linalg.vector_norm, dim=1, dtype=torch.float32)
        lengths = norm(wanted.reshape(shape))
        errors = norm((found[name] - wanted).reshape(shape)) / lengths.clamp(min=lengths.mean())
        if wrong := int((~(errors <= error)).sum()):
            what = "the result" if name == "out" else f"the gradient of {name}"
            return f"{wrong} rows of {what} are wrong, by up to {float(errors.max()):.3g} of their length"
    return None


def peak_bytes(action: Callable[[], object]) -> int:
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    action()
    return int(torch.cuda.max_memory_allocated() - before)


class Races:
    """Holds the weights of one model at a time."""

    def __init__(self, machine: Machine, rounds: int, with_peers: bool) -> None:
        self._machine, self._rounds, self._with_peers = machine, rounds, with_peers
        self._on_gpu = machine.device != "cpu"
        self._has_vllm = with_peers and self._on_gpu and importlib.util.find_spec("vllm") is not None
        self._model: Model | None = None
        self._copies: dict[str, list[Arguments]] = {}

    def compile_ahead(self, cases: Sequence[MoeCase]) -> None:
        """On all cores. Dynamo holds the GIL, so the peers compile in processes of their own.

        Whatever fails here fails again in race(), which reports it.
        """
        count = min(_MOST_PEER_COMPILERS, compile_threads() // 2, len(cases)) if self._with_peers else 0
        # Both passes need the most memory, so theirs come last, when ours are over.
        ordered = sorted(cases, key=lambda case: (case.trains, case.tokens))
        command = [sys.executable, "-m", moe_peers.__name__, self._machine.device]
        environment = os.environ | {"TORCHINDUCTOR_COMPILE_THREADS": "1"}
        compilers = [
            subprocess.Popen(
                [*command, json.dumps(ordered[first::count])],
                env=environment,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
            )
            for first in range(count)
        ]
        try:
            with suppress(*FAILURES):  # All the models' weights may not fit at once.
                self._compile_ours(cases)
            torch.cuda.empty_cache()
            for compiler in compilers:
                compiler.wait()
        finally:
            for compiler in compilers:
                compiler.kill()

    def _compile_ours(self, cases: Sequence[MoeCase]) -> None:
        device = self._machine.device
        dense = {model: moe_peers.random_experts(model, device) for model in {case.model for case in cases}}
        fp8 = {model: _in_fp8(experts) for model, experts in dense.items()}

        def compile_one(case: MoeCase, format: str) -> None:
            with suppress(*FAILURES):
                experts = dense if format == "dense" or case.trains else fp8
                arguments = moe_peers.random_tokens(case, device, 0) | experts[case.model]
                moe_peers.run_layer(
                    _ours(case, format, arguments), arguments, arguments["x"] if case.trains else None
                )

        # "fp8-kept" has the multiplies of "fp8-block".
        jobs = [(case, format) for case in cases for format in ("dense", "fp8-block")]
        importlib.import_module("tilemul.torch")  # Before the threads, which would all import it at once.
        with ThreadPoolExecutor(len(jobs)) as pool:
            list(pool.map(compile_one, *zip(*jobs, strict=True)))

    def _load(self, model: Model) -> None:
        if model == self._model:
            return
        self._model, self._copies = None, {}
        torch.cuda.empty_cache()
        torch.manual_seed(0)
        first = moe_peers.random_experts(model, self._machine.device)
        count = timing.copies_for(sum(each.nbytes for each in first.values()), 1, self._on_gpu)
        dense = [first, *({name: each.clone() for name, each in first.items()} for _ in range(count - 1))]
        self._model, self._copies = model, {"dense": dense, "fp8-block": list(map(_in_fp8, dense))}

    def _peers(self, case: MoeCase) -> dict[str, tuple[Callable[[], Layer], str]]:
        """By name, what makes each and the format of its weights."""
        compiled = moe_peers.compiled_layers(case) if self._with_peers else {}
        peers: dict[str, Any] = {name: (functools.partial(compiled.get, name), "dense") for name in compiled}
        if self._has_vllm and not case.trains:
            peers |= {
                f"vLLM {each}": (lambda: moe_peers.vllm_layer(case.model), each) for each in _formats(case)
            }
        return peers

    def race(self, case: MoeCase) -> list[MoeTime]:
        """A time for each format. Raises one of FAILURES if ours fails or is wrong."""
        self._load(case.model)
        copies = 16 if case.tokens <= MOST_DECODED_TOKENS else 4 if case.tokens <= 512 else 1
        routings = [moe_peers.random_tokens(case, self._machine.device, seed) for seed in range(copies)]
        out_gradient = torch.randn_like(routings[0]["x"]) if case.trains else None
        exact = moe_peers.exact_results(routings[0] | self._copies["dense"][0], out_gradient)

        def run(layer: Layer, format: str, copy: int) -> dict[str, Tensor]:
            # Both passes sweep the caches by themselves.
            weights = self._copies["dense"][:1] if case.trains else self._copies[format]
            return moe_peers.run_layer(layer, routings[copy] | weights[copy % len(weights)], out_gradient)

        ours = {each: _ours(case, each, self._copies["dense"][0]) for each in _formats(case)}
        contenders = {each: functools.partial(run, layer, each) for each, layer in ours.items()}
        for format, contender in contenders.items():
            if fault := fault_of(contender(0), exact, _ERRORS[format]):
                raise RuntimeError(f"in {format}, {fault}")
        remarks = []
        for name, (make, format) in self._peers(case).items():
            try:
                contender = functools.partial(run, make(), format)
                if fault := fault_of(contender(0), exact, _ERRORS[format]):
                    remarks.append(f"{name} misses the error bound: {fault}")
                contenders[name] = contender
            except Exception as error:  # A peer may raise anything.
                remarks.append(f"{name} failed: {type(error).__name__}: {str(error).strip()[:300]}")
        del exact

        times = self._machine.time(list(contenders.values()), copies, self._rounds)
        seconds = dict(zip(contenders, times, strict=True))
        measured = contenders if case.trains and self._on_gpu else {}
        peaks = {name: peak_bytes(functools.partial(each, 0)) for name, each in measured.items()}
        peer = min(seconds.keys() & {"sorting", "gathering"}, key=seconds.__getitem__, default="")
        live_experts = sum(len(each["ids"].unique()) for each in routings) / copies
        return [
            MoeTime(
                case.model.name,
                case.tokens,
                case.trains,
                format,
                seconds[format],
                self._roofline_seconds(case, format, live_experts),
                peer or None,
                seconds.get(peer),
                seconds.get(f"vLLM {format}"),
                peaks.get(format),
                peaks.get(peer),
                remarks if format == "dense" else [],
            )
            for format in _formats(case)
        ]

    def _roofline_seconds(self, case: MoeCase, format: str, live_experts: float) -> float:
        weight_bytes = (
            3 * live_experts * case.model.hidden * case.model.width * (2 if format == "dense" else 1)
        )
        return max(
            weight_bytes / self._machine.bytes_per_second,
            case.operations
            / self._machine.peak_operations_per_second(
                Variant(format="dense" if format == "dense" else "fp8-block")
            ),
        )
