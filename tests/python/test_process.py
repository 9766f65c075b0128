"""How the package behaves in a process: importing, threads, forking, references, and the examples."""

import runpy
import sys
import threading
import time
import tomllib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import tilemul as tm
from support import integers, on, run_python

ROOT = Path(__file__).parents[2]


def test_import_starts_nothing():
    code = """
        import os, sys, tilemul
        maps = open("/proc/self/maps").read()
        print([name for name in ("torch", "numpy", "jax", "cupy") if name in sys.modules],
              [name for name in ("libcuda", "libnvrtc") if name in maps], len(os.listdir("/proc/self/task")))
    """
    assert run_python(code) == "[] [] 1"


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_a_forked_child_works(device):
    if device == "cuda":
        pytest.importorskip("torch")
    code = f"""
        import os, numpy, tilemul
        a = numpy.ones((256, 256), "float16")
        tilemul.matmul(a, a)  # Starts the CPU's threads, but not the GPU's driver.
        if os.fork() == 0:
            if {device == "cuda"}:
                import torch
                a = torch.from_numpy(a).cuda()
            os._exit(0 if (tilemul.matmul(a, a) == 256).all() else 1)
        print(os.wait()[1])
    """
    assert run_python(code) == "0"


def test_other_threads_run_during_a_multiply():
    a = np.ones((512, 512))
    multiplying = False
    noticed = threading.Event()

    def watch():
        while not multiplying:
            time.sleep(1e-4)
        noticed.set()

    # With so long an interval the watcher runs only if the GIL is given up. NumPy's allocation might do that.
    out, usual_interval = np.empty_like(a), sys.getswitchinterval()
    tm.matmul(a, a, out=out)
    watcher = threading.Thread(target=watch)
    sys.setswitchinterval(1000)
    try:
        watcher.start()
        multiplying = True
        for _ in range(1000):
            if noticed.is_set():
                break
            tm.matmul(a, a, out=out)
        assert noticed.is_set()
    finally:
        sys.setswitchinterval(usual_interval)
        watcher.join()


@on("numpy", "torch-cpu", "torch-cuda")
def test_many_threads_at_once(xp):
    b = integers(64, 40)
    inputs = [integers(24, 64, seed=seed) for seed in range(32)]
    arrays, weight = [xp.array(a) for a in inputs], xp.array(b)
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda a: tm.matmul(a, weight), arrays))
    for a, result in zip(inputs, results, strict=True):
        xp.check(result, a @ b)


@on("numpy", "torch-cpu", "jax-cpu", "cupy")
def test_no_reference_is_kept(xp):
    a = xp.array(integers(8, 8))
    tm.matmul(a, a)
    before = sys.getrefcount(a)
    result = tm.matmul(a, a)
    with pytest.raises(ValueError, match="beta"):
        tm.matmul(a, a, bias=a, beta=2)
    fresh = xp.array(integers(8, 8))
    assert (sys.getrefcount(a), sys.getrefcount(result)) == (before, sys.getrefcount(fresh))


@on("numpy", "torch-cpu")
def test_no_reference_to_an_operands_arrays_is_kept(xp):
    x, (w, _) = xp.array(integers(3, 64)), xp.int4(8, 64)

    def counts():
        return [sys.getrefcount(each) for each in (x, w, *w.arrays.values())]

    before = counts()
    tm.linear(x, w)
    tm.matmul_many([(x, w.mT, {"alpha": 2})])
    w.to_dense()
    with pytest.raises(ValueError, match="beta"):
        tm.linear(x, w, beta=2)
    assert counts() == before


def test_version_is_the_packages():
    assert tm.__version__ == tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]


@pytest.mark.parametrize(
    ("script", "needs"), [("linear.py", "numpy"), ("epilogues.py", "numpy"), ("moe.py", "torch")]
)
def test_example(script, needs, capsys):
    pytest.importorskip(needs)
    runpy.run_path(str(ROOT / "examples" / script))
    assert "every element matches" in capsys.readouterr().out
