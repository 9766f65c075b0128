"""`tilemul bench-model`."""

from importlib.util import find_spec
from typing import Annotated

import typer

import tilemul as tm


def bench_model(
    layers: Annotated[int, typer.Option(min=1, help="The real model has 32.")] = 8,
    tokens: Annotated[int, typer.Option(min=1, help="In a training step.")] = 4096,
) -> None:
    """Time a Transformers model of Llama-3-8B's shape on a GPU, with and without tilemul."""
    if not (find_spec("torch") and find_spec("transformers")) or "cuda:0" not in tm.devices():
        raise SystemExit("bench-model needs PyTorch, Transformers, and a GPU that tilemul has kernels for")
    from tilemul.bench import model

    print(f"{tm.devices()['cuda:0']}, {layers} layers, bfloat16")
    print(f"{'Step':22}{'With':14}{'PyTorch':>10}{'tilemul':>10}{'Speed-up':>10}")
    for row in model.race(model.LLAMA_3_8B | {"num_hidden_layers": layers}, tokens, "cuda"):
        times = f"{row.baseline_seconds * 1e3:7.2f} ms{row.seconds * 1e3:7.2f} ms"
        print(f"{row.step:22}{row.variant:14}{times}{row.baseline_seconds / row.seconds:9.3f}x", flush=True)
    print(tm.torch.report())
