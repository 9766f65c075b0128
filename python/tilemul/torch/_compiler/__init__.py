"""torch.compile(backend="tilemul"): Inductor, with a pass that puts tilemul's multiplies in its graphs.

Importing this registers the operators that such graphs call, since Inductor may load one from its cache
without running the pass. Inductor itself is imported only when something is compiled.
"""

import importlib.metadata
from typing import Any

import torch

from tilemul.torch._compiler import launches  # noqa: F401  It registers.

_NAME = "tilemul"


class _Backend:
    """`mode` and `options` are Inductor's."""

    __name__ = _NAME

    def __init__(self) -> None:
        self._with_cuda_graphs: Any = None

    def __call__(
        self, graph: Any, inputs: Any, *, mode: str | None = None, options: Any = None, **others: Any
    ) -> Any:
        from tilemul.torch._compiler.rewriting import with_our_pass

        inductor = torch._TorchCompileInductorWrapper(mode, options, None, **others)
        inductor.config = with_our_pass(inductor.config)
        if inductor.config.get("triton.cudagraphs", torch._inductor.config.triton.cudagraphs):
            self._with_cuda_graphs = inductor
        return inductor(graph, inputs)

    def reset(self) -> None:
        """For torch.compiler.reset(), which frees CUDA graphs."""
        if self._with_cuda_graphs is not None:
            self._with_cuda_graphs.reset()


backend = _Backend()

# An installed package has an entry point, and PyTorch refuses a name that is registered twice.
if not importlib.metadata.entry_points(group="torch_dynamo_backends", name=_NAME):
    torch._dynamo.register_backend(backend, name=_NAME)
