"""dpnp's arrays on the xpu back end, on any SYCL device. `make test-sycl` runs this."""

import contextlib
import importlib
import subprocess
import sys
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tilemul as tm
from support import Framework, integers
from tilemul import _sycl, ops
from tilemul.cli import family_trial, sycl_trial

dpnp = pytest.importorskip("dpnp")
dpctl = pytest.importorskip("dpctl")
if not dpctl.get_devices():
    pytest.skip("SYCL finds no device", allow_module_level=True)

QUEUE = dpctl.SyclQueue()
X, W = integers(37, 64), integers(24, 64, seed=1)


@pytest.fixture(autouse=True)
def forced():
    tm.config.xpu.allow = ["plain_*", "xe_*"]


def array(values, dtype="float32", **keywords):
    return dpnp.asarray(np.asarray(values).astype(dtype), **{"sycl_queue": QUEUE, **keywords})


def check(result, expected, dtype="float32"):
    assert (type(result), result.sycl_queue, result.dtype) == (dpnp.ndarray, QUEUE, dtype)
    np.testing.assert_array_equal(result.asnumpy(), expected)


@pytest.mark.parametrize("usm_type", ["device", "shared", "host"])
def test_a_multiply_in_each_kind_of_memory(usm_type):
    x, w, bias = (array(values, "float16", usm_type=usm_type) for values in (X, W, W[:, 0]))
    result = tm.linear(x, w, bias=bias, activation="relu")
    check(result, np.maximum(X @ W.T + W[:, 0], 0), "float16")
    assert result.usm_type == usm_type


def test_views_and_out():
    out = array(np.full((40, 30), 7))
    tm.matmul(array(X)[::-2, 1:], array(W).T[1:], out=out[1:20, 3:27])
    expected = np.full((40, 30), 7.0)
    expected[1:20, 3:27] = X[::-2, 1:] @ W.T[1:]
    check(out, expected)
    check(tm.linear(array(X[:0]), array(W)), X[:0] @ W.T)
    check(tm.linear(array(X[:, :0]), array(W[:, :0])), np.zeros((37, 24)))


def test_a_call_follows_the_work_on_each_arrays_queue():
    other = dpctl.SyclQueue(QUEUE.sycl_context, QUEUE.sycl_device)
    tm.linear(array(X), array(W))  # A first call compiles, which would give the queue time to finish.
    x, wide = array(X), dpnp.zeros((24, 1 << 19), dtype="float32", sycl_queue=other)
    for _ in range(20):
        wide += 1
    check(tm.linear(x, wide[:, -64:]), X @ np.full((64, 24), 20))


@contextlib.contextmanager
def held_up(queue):
    """A kernel spins on the queue until the block ends. Whatever waits for it in there is a failure."""
    if queue.backend.name != "opencl":
        pytest.skip("the spinning kernel is OpenCL C")
    # It gives up by itself, since whatever waits may hold the GIL.
    source = """kernel void spin(volatile global char* flag) {
        for (long turn = 0; turn < 1L << 36 && !*flag; ++turn);
        *flag = 1; }"""
    spin = importlib.import_module("dpctl.program").create_program_from_source(queue, source)
    memory = dpctl.memory.MemoryUSMHost(1, queue=queue)
    flag = memoryview(memory)
    flag[0] = 0
    event = queue.submit_async(spin.get_sycl_kernel("spin"), [memory], [1])
    try:
        yield
        assert flag[0] == 0
    finally:
        flag[0] = 1
        event.wait()


def test_a_call_does_not_wait_and_each_arrays_queue_follows_it():
    other = dpctl.SyclQueue(QUEUE.sycl_context, QUEUE.sycl_device)
    x, w, out = array(X), array(W), array(np.zeros((37, 24)), sycl_queue=other)
    tm.linear(x * 2, w, out=out)  # A new plan waits for a copy, which a spinning CPU would hold up.
    other.wait()
    with held_up(QUEUE):
        tm.linear(x, w, out=out)
        x -= x
        later = out.copy()
    np.testing.assert_array_equal(later.asnumpy(), X @ W.T)


def test_dropped_arrays_live_until_the_call_has_run_and_no_longer():
    x, w = array(X), array(W)
    tm.linear(x, w).asnumpy()
    memory = weakref.ref(w.get_array())
    with held_up(QUEUE):
        result = tm.linear(x, w)
        del w
        assert memory() is not None
    check(result, X @ W.T)
    deadline = time.monotonic() + 120
    while memory() is not None and time.monotonic() < deadline:
        time.sleep(0.01)
    assert memory() is None


@pytest.mark.parametrize("properties", [0, "in_order"])
def test_threads_share_a_kernel(properties):
    def work(rows):
        queue = dpctl.SyclQueue(property=properties)
        x, w = array(X[:rows], sycl_queue=queue), array(W, sycl_queue=queue)
        return sum(tm.linear(x * step, w) for step in range(30)).asnumpy()

    with ThreadPoolExecutor(4) as pool:
        for rows, total in enumerate(pool.map(work, range(1, 13)), start=1):
            np.testing.assert_array_equal(total, 435 * X[:rows] @ W.T)


def test_a_program_may_end_with_work_in_its_queue():
    source = """if True:
        import dpnp, tilemul as tm
        tm.config.xpu.allow = ["plain_*"]
        x = dpnp.ones((512, 2048), dtype="float32")
        tm.linear(x, x)"""
    subprocess.run([sys.executable, "-c", source], check=True, timeout=600)


def test_indices_can_be_checked_and_kernels_tuned():
    x, weights = array(X), array(W.reshape(2, 12, 64))
    with tm.config.xpu.patch(check_indices=True), pytest.raises(ValueError, match=r"offsets\[1\] is 38"):
        tm.grouped_linear(x, weights, array([4, 37], "int32") + 1)
    with tm.config.xpu.patch(autotune=True, tune_min_size=0):
        check(tm.linear(x[:9] + 1, array(W)), (X[:9] + 1) @ W.T)


def test_groups_and_an_epilogue():
    @tm.epilogue
    def shifted(acc, shift):
        return acc + shift, ops.sum(acc, axis=-1)

    weights, offsets = array(W.reshape(2, 12, 64)), array([5, 37], "int32")
    product = np.concatenate([X[:5] @ W[:12].T, X[5:] @ W[12:].T])
    values, sums = tm.grouped_linear(array(X), weights, offsets, epilogue=shifted(3))
    check(values, product + 3)
    check(sums, product.sum(-1))


def test_weights_that_were_packed_on_the_cpu(tmp_path):
    packed, values = Framework("numpy", "cpu").int4(24, 64)
    moved = packed.map(lambda part: dpnp.asarray(part, sycl_queue=QUEUE))
    check(tm.linear(array(X, "float16"), moved, out_dtype="float32"), X @ values.T)
    tm.save(tmp_path / "w.safetensors", {"w": moved})
    np.testing.assert_array_equal(
        tm.load(tmp_path / "w.safetensors", framework="numpy")["w"].codes, packed.codes
    )


def test_layers_take_their_scratch_from_dpnp():
    first, second = integers(2, 16, 64, seed=2), integers(2, 64, 16, seed=3)
    hidden = [np.maximum(X @ first[expert].T, 0) @ second[expert].T for expert in range(2)]
    check(tm.mlp(array(X), array(first[0]), array(second[0]), activation="relu"), hidden[0])
    ids, weights = tm.route(array(np.zeros((37, 2))), 2)
    check(tm.moe(array(X), array(first), array(second), ids, weights, activation="relu"), sum(hidden) / 2)


def test_refusals():
    x, w = array(X), array(W)
    with pytest.raises(TypeError, match="same library"):
        tm.linear(x, W)
    with pytest.raises(TypeError, match="bfloat16, which dpnp lacks"):
        tm.linear(x, w, out_dtype="bfloat16")
    with pytest.raises(NotImplementedError, match="convert them on the cpu"):
        tm.pack(w, "int4")
    out = array(np.zeros((37, 24)))
    out.flags.writable = False
    with pytest.raises(ValueError, match="out is read-only"):
        tm.linear(x, w, out=out)


def test_arrays_are_refused_until_verified(tmp_path, monkeypatch):
    x, w = array(X), array(W)
    client = sycl_trial.find("dpnp", QUEUE.sycl_device.name)

    def refuses(reason):
        _sycl._why_off.cache_clear()  # As a new process would.
        with pytest.raises(NotImplementedError, match=f"dpnp on .* is {reason}.*--device xpu"):
            tm.linear(x, w)

    with tm.config.xpu.patch(allow=["*"], cache_dir=tmp_path):
        refuses("off until `tilemul verify` has passed on")
        client.record(False)
        refuses("off, since it failed")
        client.record(True)
        _sycl._why_off.cache_clear()
        check(tm.linear(x, w), X @ W.T)
        monkeypatch.setattr(dpnp, "__version__", "99")
        refuses("off until `tilemul verify` has passed with dpnp 99, dpctl .*, driver .*, ocloc")


def test_only_a_whole_trial_turns_the_framework_on(tmp_path):
    with tm.config.xpu.patch(opencl_devices="all", cache_dir=tmp_path):
        device = next(
            name for name, model in tm.devices().items() if model == QUEUE.sycl_device.name and name != "cpu"
        )
        for is_whole, won, status in (
            (False, [], "off until"),
            (True, [], "verified"),
            (False, None, "off, since"),
        ):
            family_trial.record(family_trial.Trial(device, "dpnp", [], None, is_whole), won)
            assert family_trial.statuses(device)["dpnp"].startswith(status)


def test_the_trial_notices_a_wrong_result(tmp_path, monkeypatch):
    client = sycl_trial.find("dpnp", QUEUE.sycl_device.name)
    with tm.config.xpu.patch(cache_dir=tmp_path):
        sycl_trial.check(client)
        monkeypatch.setattr(tm, "matmul", lambda a, b, out: None)
        with pytest.raises(SystemExit, match="FAILED  views and out"):
            sycl_trial.check(client)
