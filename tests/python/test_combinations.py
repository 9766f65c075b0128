"""Each format of weights, in each kind of call and each way of running it, at random sizes.

A combination either agrees with float64 arithmetic on the decoded weights, or is refused by name.
"""

import os
import random
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import tilemul as tm
from support import capture
from tilemul import ops
from tilemul.bench import timing
from torch_support import ALL_MODELS, on_torch, without_code_generation

torch = pytest.importorskip("torch")
F = torch.nn.functional
pytestmark = pytest.mark.usefixtures("fresh_torch")

FIRST_SEED = int(os.environ.get("TILEMUL_TEST_SEED", "0"))
SEEDS = range(FIRST_SEED, FIRST_SEED + int(os.environ.get("TILEMUL_TEST_CASES", "1")))
E4M3 = "float8_e4m3fn"
FORMATS = {
    "dense": lambda w: w,
    "column-major": lambda w: w.mT.contiguous().mT,
    "FP8 by tensor": lambda w: tm.quantize(w, E4M3, (-1, -1)),
    "FP8 by block": lambda w: tm.quantize(w, E4M3, (128, 128)),
    "e5m2 by row": lambda w: tm.quantize(w, "float8_e5m2", (1, -1)),
    "MXFP8": lambda w: tm.quantize(w, E4M3, (1, 32), scale_dtype="float8_e8m0fnu"),
    "int8 by row": lambda w: tm.quantize(w, "int8", (1, -1)),
    "packed FP8": lambda w: tm.pack(w, E4M3, 64),
    "packed int8": lambda w: tm.pack(w, "int8", -1, symmetric=False),
    "int4": lambda w: tm.pack(w, "int4"),
    "int4 with zeros": lambda w: tm.pack(w, "int4", 32, symmetric=False),
    "mxfp4": lambda w: tm.pack(w, "mxfp4"),
    "nvfp4": lambda w: tm.pack(w, "nvfp4"),
    "nf4": lambda w: tm.pack(w, "nf4", 64),
    "2:4": lambda w: tm.compress(tm.prune(w)),
}
each_format = pytest.mark.parametrize("format", FORMATS)


@tm.epilogue
def gated_with_squares(acc, residual):
    gate, up = ops.split(acc, "interleaved")
    h = ops.silu(gate) * up + residual
    return h, ops.sum(h * h, axis=-1)


def swiglu(z):
    gate, up = z.chunk(2, -1)
    return F.silu(gate) * up


class Model:
    """Each call takes the tokens `x`, which may be fewer than were made. Its float64 twin follows it."""

    CALLS = ("linear", "program", "ragged", "gathered", "masked", "listed", "mlp", "moe", "logprobs")

    def __init__(self, format, seed, device):
        torch.manual_seed(seed)
        pick = random.Random(f"{format} {seed}")
        dtype = pick.choice([torch.bfloat16, torch.float16, torch.float32])
        tokens = pick.randint(2, pick.choice([9, 40, 300]))
        self.experts, hidden, width = pick.randint(2, 5), pick.randint(40, 400), pick.randint(40, 200)
        self.error = 8 * torch.finfo(dtype).eps + 1e-5

        def normal(*shape, deviation=1.0):
            return (deviation * torch.randn(shape, device=device)).to(dtype)

        def below(end, *shape):
            return torch.randint(end, shape, device=device)

        self.x, self.bias, self.residual = normal(tokens, hidden), normal(2 * width), normal(width)
        shapes = (self.experts, 2 * width, hidden), (self.experts, hidden, width)
        self.up, self.down = (FORMATS[format](normal(*shape, deviation=shape[2] ** -0.5)) for shape in shapes)
        self.up64, self.down64 = (
            (w if torch.is_tensor(w) else w.to_dense()).double() for w in (self.up, self.down)
        )
        self.ids, self.weights = below(self.experts, tokens, 2), normal(tokens, 2)
        self.group = below(self.experts, tokens).sort().values
        self.offsets = torch.bincount(self.group, minlength=self.experts).cumsum(0)
        self.counts, self.labels = below(tokens, self.experts) + 1, below(2 * width, tokens)
        self.rows = below(tokens, tokens).minimum(torch.arange(tokens, device=device))

    def linear(self, x, **keywords):
        return tm.linear(x, self.up[1], self.bias, activation="swiglu", **keywords)

    def linear64(self, x):
        return swiglu(x @ self.up64[1].T + self.bias)

    def program(self, x, **keywords):
        h, squares = tm.linear(x, self.up[0], epilogue=gated_with_squares(self.residual), **keywords)
        return h * squares[:, None].rsqrt()

    def program64(self, x):
        z = x @ self.up64[0].T
        return F.normalize(F.silu(z[:, ::2]) * z[:, 1::2] + self.residual)

    def ragged(self, x, **keywords):
        epilogue = gated_with_squares(self.residual)
        return tm.grouped_linear(x, self.up, self.offsets.clamp(max=len(x)), epilogue=epilogue, **keywords)[0]

    def ragged64(self, x):
        z = torch.einsum("tk,enk->ten", x, self.up64)[range(len(x)), self.group]
        return F.silu(z[:, ::2]) * z[:, 1::2] + self.residual

    def gathered(self, x, **keywords):
        keywords |= {"rows": self.rows[: len(x)], "row_weights": self.weights[: len(x), 0]}
        return tm.grouped_linear(x, self.up, self.offsets.clamp(max=len(x)), bias=self.bias, **keywords)

    def gathered64(self, x):
        z = torch.einsum("tk,enk->ten", x[self.rows], self.up64)[range(len(x)), self.group]
        return (z + self.bias) * self.weights[:, :1]

    def masked(self, x, **keywords):
        counts = self.counts.clamp(max=len(x))
        return tm.grouped_linear(
            x.expand(self.experts, -1, -1), self.up, counts=counts, **keywords
        ).transpose(0, 1)

    def masked64(self, x):
        is_covered = torch.arange(len(x), device=x.device)[:, None] < self.counts
        return torch.einsum("tk,enk->ten", x, self.up64) * is_covered[..., None]

    def listed(self, x, **keywords):
        return torch.cat(tm.matmul_many([(x, self.up[0].mT), (x, self.down[1])], **keywords), -1)

    def listed64(self, x):
        return torch.cat([x @ self.up64[0].T, x @ self.down64[1]], -1)

    def mlp(self, x, **keywords):
        return tm.mlp(x, self.up[0], self.down[1], gate_up_bias=self.bias, **keywords)

    def mlp64(self, x):
        return swiglu(x @ self.up64[0].T + self.bias) @ self.down64[1].T

    def moe(self, x, **keywords):
        return tm.moe(x, self.up, self.down, self.ids[: len(x)], self.weights[: len(x)], **keywords)

    def moe64(self, x):
        of_experts = swiglu(x @ self.up64.mT) @ self.down64.mT
        tokens = torch.arange(len(x), device=x.device)[:, None]
        return (of_experts[self.ids, tokens] * self.weights[..., None]).sum(1)

    def logprobs(self, x, **keywords):
        return tm.linear_logprobs(x, self.up[1], self.labels[: len(x)], bias=self.bias, **keywords)

    def logprobs64(self, x):
        return -F.cross_entropy(x @ self.up64[1].T + self.bias, self.labels, reduction="none")

    def run_all(self, x, **keywords):
        return [getattr(self, call)(x, **keywords) for call in self.CALLS]

    def check(self, results, x=None, calls=CALLS, error=0):
        """With `x`, its gradient too."""
        exact = self.x.double().requires_grad_()
        for call, found in zip(calls, results, strict=True):
            pairs = [(found, getattr(self, f"{call}64")(exact))]
            if x is not None:
                dy = torch.randn_like(found)
                pairs += zip(
                    torch.autograd.grad(found, x, dy, retain_graph=True),
                    torch.autograd.grad(pairs[0][1], exact, dy.double()),
                    strict=True,
                )
            for ours, expected in pairs:
                assert (ours - expected).norm() <= (self.error + error) * expected.norm(), call


def models(format, xp):
    return (Model(format, seed, xp.device) for seed in SEEDS)


@on_torch
@each_format
def test_both_passes(xp, format):
    for model in models(format, xp):
        model.check(model.run_all(model.x))
        x = model.x.clone().requires_grad_()
        model.check(model.run_all(x), x)


@on_torch
@each_format
def test_a_token_has_the_same_bits_in_any_batch(xp, format):
    for model in models(format, xp):
        together = model.run_all(model.x, reduction="batch_invariant")
        model.check(together)
        for tokens in (1, len(model.x) // 2):
            apart = model.run_all(model.x[:tokens], reduction="batch_invariant")
            for call, few, many in zip(model.CALLS, apart, together, strict=True):
                assert torch.equal(few, many[:tokens]), call


@on_torch
@each_format
def test_layers_round_their_input_or_refuse_to(xp, format):
    is_taken = (
        isinstance(FORMATS[format](torch.ones(8, 32)), tm.Scaled) or "int4" in format or format == "mxfp4"
    )
    is_taken |= xp.device == "cuda" and format in ("nvfp4", "nf4")
    for model in models(format, xp):
        for call in ("mlp", "moe"):
            layer, x = getattr(model, call), model.x.clone().requires_grad_()
            if not is_taken:
                with pytest.raises((TypeError, ValueError), match="quantize_input"):
                    layer(x, quantize_input=True)
                continue
            model.check([layer(x, quantize_input=True)], x, [call], error=0.2 if "e5m2" in format else 0.1)
            one, many = (
                layer(each, quantize_input=True, reduction="batch_invariant")
                for each in (model.x[:1], model.x)
            )
            assert torch.equal(one, many[:1])


@on_torch
@pytest.mark.parametrize("format", FORMATS if ALL_MODELS else ["nvfp4"])
@pytest.mark.parametrize("backend", ["inductor", "tilemul"] if ALL_MODELS else [without_code_generation])
def test_compiled(xp, format, backend):
    model = Model(format, FIRST_SEED, xp.device)
    x = model.x.clone().requires_grad_()
    with torch._functorch.config.patch(donated_buffer=False):  # Each call's gradient is taken apart.
        model.check(torch.compile(model.run_all, fullgraph=True, backend=backend)(x), x)


@pytest.mark.gpu
@each_format
def test_captured(format):
    model = Model(format, FIRST_SEED, "cuda")
    model.run_all(model.x)
    graph, results = capture(torch, lambda: model.run_all(model.x))
    model.x.normal_()
    graph.replay()
    model.check(results)


@on_torch
def test_threads_streams_and_graphs_give_the_bits_of_a_lone_call(xp):
    """On a GPU each new count of tokens may want a new kernel, which compiles while others stand in."""
    formats = random.Random(FIRST_SEED).sample(list(FORMATS), 6)
    served = [Model(format, FIRST_SEED, xp.device) for format in formats]
    one_capture = threading.Lock()  # PyTorch allows no more.

    def replayed(model, tokens):
        results = []
        with one_capture:
            graph = timing.capture([lambda: results.extend(model.run_all(model.x[:tokens]))])
        graph.replay()
        torch.cuda.current_stream().synchronize()
        return results

    def serve(model):
        pick, calls = random.Random(FIRST_SEED), []
        if xp.device == "cuda":
            torch.cuda.set_stream(torch.cuda.Stream())
            torch.cuda.current_stream().wait_stream(torch.cuda.default_stream())
        for turn in range(4 * len(SEEDS)):
            tokens = pick.randint(1, len(model.x))
            is_replayed = xp.device == "cuda" and turn % 4 == 3
            results = replayed(model, tokens) if is_replayed else model.run_all(model.x[:tokens])
            calls.append((tokens, [each.cpu() for each in results]))
        return calls

    with ThreadPoolExecutor(len(served)) as threads:
        answers = list(threads.map(serve, served))
    for model, calls in zip(served, answers, strict=True):
        model.check(model.run_all(model.x))
        for tokens, results in calls:
            for call, found, alone in zip(model.CALLS, results, model.run_all(model.x[:tokens]), strict=True):
                assert torch.equal(found, alone.cpu()), (call, tokens)
