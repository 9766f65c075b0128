"""A layer with a fused bias and ReLU, on the best device, checked against float64."""

from importlib.util import find_spec

import numpy as np

import tilemul as tm

random = np.random.default_rng(0)
x = random.standard_normal((4, 16, 1024)).astype(np.float16)  # Any leading axes.
w = (random.standard_normal((768, 1024)) / 32).astype(np.float16)  # [N, K], as torch.nn.Linear stores it.
bias = random.standard_normal(768).astype(np.float16)
expected = np.maximum(x.astype(np.float64) @ w.astype(np.float64).T + bias, 0)

on_gpu = False
if find_spec("torch") and any(device.startswith("cuda") for device in tm.devices()):
    import torch

    on_gpu = True
    x, w, bias = (torch.from_numpy(array).cuda() for array in (x, w, bias))

y = tm.linear(x, w, bias, activation="relu")  # Of the same kind as x, and on its device.

print(tm.explain(x, w.T, bias=bias, activation="relu"))
np.testing.assert_allclose(y.cpu().numpy() if on_gpu else y, expected, rtol=1e-3, atol=1e-4)
print(f"y has shape {tuple(y.shape)} and dtype {y.dtype}, and every element matches float64")
