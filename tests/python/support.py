"""Arrays in each framework, and data on which every multiply is exact."""

import os
import subprocess
import sys
import textwrap
from dataclasses import dataclass

import ml_dtypes  # noqa: F401  Gives NumPy the name "bfloat16".
import numpy as np
import pytest


def integers(*shape, seed=0, limit=2):
    """Small whole numbers as float64. Their sums are exact in any order, so results compare with ==."""
    return np.random.default_rng([seed, *shape]).integers(-limit, limit + 1, shape).astype(np.float64)


def rounded(values, dtype):
    return np.asarray(values).astype(dtype).astype(np.float64)


def run_python(code, **environment):
    """Run `code` in a fresh interpreter, which must succeed, and return what it printed."""
    command = [sys.executable, "-c", textwrap.dedent(code)]
    result = subprocess.run(
        command, env=os.environ | environment, capture_output=True, text=True, timeout=120
    )
    assert result.returncode == 0, result.stderr
    return result.stdout.strip()


@dataclass(frozen=True)
class Framework:
    name: str
    device: str

    @property
    def module(self):
        return pytest.importorskip(self.name)

    def array(self, values, dtype="float16"):
        host = np.asarray(values).astype(dtype)
        if self.name == "torch":
            wide = host.astype(np.float32) if dtype == "bfloat16" else host
            return self.module.from_numpy(wide).to(self.dtype(dtype)).to(self.device)
        if self.name == "jax":
            return self.module.device_put(host, self.module.devices(self.device)[0])
        return self.module.asarray(host)

    def dtype(self, name):
        """The framework's own object."""
        if self.name == "torch":
            return getattr(self.module, name)
        return getattr(self.module.numpy, name) if self.name == "jax" else np.dtype(name)

    def values(self, array):
        if self.name == "torch":
            return array.detach().cpu().double().numpy()
        return np.asarray(array.get() if self.name == "cupy" else array).astype(np.float64)

    def check(self, array, expected, dtype="float16"):
        """The array must be this framework's, on its device, and hold `expected` rounded once."""
        model = self.array([0], dtype)
        assert (type(array), array.device, array.dtype) == (type(model), model.device, model.dtype)
        np.testing.assert_array_equal(self.values(array), rounded(expected, dtype), strict=True)


FRAMEWORKS = {
    "numpy": Framework("numpy", "cpu"),
    "torch-cpu": Framework("torch", "cpu"),
    "jax-cpu": Framework("jax", "cpu"),
    "torch-cuda": Framework("torch", "cuda"),
    "cupy": Framework("cupy", "cuda"),
    "jax-cuda": Framework("jax", "cuda"),
}


def on(*names):
    """Run a test once for each of these frameworks, or for all, as the argument `xp`."""
    chosen = {name: FRAMEWORKS[name] for name in names or FRAMEWORKS}
    marks = {"cpu": [], "cuda": [pytest.mark.gpu]}
    return pytest.mark.parametrize(
        "xp",
        [pytest.param(each, id=name, marks=marks[each.device]) for name, each in chosen.items()],
        indirect=True,
    )
