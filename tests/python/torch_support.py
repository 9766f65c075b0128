"""What the tests that need PyTorch share: random leaves, both passes of a function, and a quick back end."""

import os

import pytest

from support import on

torch = pytest.importorskip("torch")

on_torch = on("torch-cpu", "torch-cuda")
ALL_MODELS = bool(os.environ.get("TILEMUL_TEST_ALL_MODELS"))


def leaf(xp, *shape, scale=1.0, dtype=torch.float16):
    return (scale * torch.randn(shape)).to(xp.device, dtype).requires_grad_()


def both_passes(function, arguments):
    """The result and the gradients, by name."""
    leaves = {name: each for name, each in arguments.items() if getattr(each, "requires_grad", False)}
    out = function(**arguments)
    seed = torch.arange(out.numel(), device=out.device).view_as(out) % 7 - 3
    gradients = torch.autograd.grad(out, list(leaves.values()), seed.to(out.dtype))
    return {"out": out.detach(), **dict(zip(leaves, gradients, strict=True))}


def assert_near(found, expected, error=2**-8):
    assert found.keys() == expected.keys()
    for name, wanted in expected.items():
        assert wanted.isfinite().all(), f"{name} overflows, and so any value would pass"
        allowed = error * float(wanted.abs().max()) if wanted.numel() else 0
        torch.testing.assert_close(found[name].double(), wanted.double(), rtol=0, atol=allowed, msg=name)


def without_code_generation(graph, inputs):
    """A back end that runs each graph as our pass left it."""
    from torch._inductor.compile_fx import compile_fx
    from torch._inductor.fx_passes.post_grad import view_to_reshape

    from tilemul.torch._compiler.rewriting import rewrite

    def inner(module, *_, **__):
        view_to_reshape(module)
        rewrite(module.graph)
        module.graph.lint()
        module.recompile()

        def run(arguments):
            return module(*arguments)

        run._boxed_call = True
        return run

    # On a GPU, Inductor pads a multiply if a timing says so, and a padded one is not folded.
    with (
        torch._functorch.config.patch(enable_autograd_cache=False),
        torch._inductor.config.patch(shape_padding=False),
    ):
        return compile_fx(graph, inputs, inner_compile=inner)
