"""torch.xpu tensors, on an Intel GPU or else on xpu_stand_in.py. `make test-sycl` runs this."""

import contextlib
import importlib
import sys

import numpy as np
import pytest

import tilemul as tm
from support import integers
from tilemul import _sycl
from tilemul.cli import sycl_trial

dpctl = pytest.importorskip("dpctl")
torch = pytest.importorskip("torch")
if not dpctl.get_devices():
    pytest.skip("SYCL finds no device", allow_module_level=True)

X, W = integers(9, 32), integers(12, 32, seed=1)


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    with contextlib.ExitStack() as stack:
        if not torch.xpu.is_available():
            stand_in = importlib.import_module("xpu_stand_in")
            stack.enter_context(stand_in.installed(tmp_path_factory.mktemp("stand_in")))
        yield sycl_trial.find("torch", torch.xpu.get_device_name(0))


@pytest.fixture(autouse=True)
def _unverified(client, tmp_path):
    tm.config.xpu.cache_dir = tmp_path
    tm.torch.report(reset=True)


def tensor(values, dtype=torch.bfloat16):
    return torch.tensor(values, dtype=dtype).to("xpu")


def check(result, expected):
    assert result.is_xpu
    assert torch.equal(result.detach().cpu(), torch.tensor(expected).to(result.dtype))


def reasons():
    return [reason for _, reason in tm.torch.report(reset=True).fallbacks]


def test_the_trial_passes(client):
    sycl_trial.check(client)
    assert tm.torch.report().rerouted["aten::addmm"] == 1


def test_direct_calls_are_refused_unless_verified_or_forced():
    x, w = tensor(X), tensor(W)
    with pytest.raises(NotImplementedError, match=r"torch on .* is off until `tilemul verify` has passed"):
        tm.linear(x, w)
    tm.config.xpu.allow = ["plain_*"]
    check(tm.linear(x, w), X @ W.T)


@pytest.mark.parametrize("has_failed", [False, True])
def test_enable_takes_no_call_unless_verified(client, has_failed):
    if has_failed:
        client.record(False)
    tm.config.xpu.allow = ["plain_*"]
    with tm.torch.enable(["xpu"]):
        check(tensor(X) @ tensor(W).T, X @ W.T)
    assert not tm.torch.report().rerouted
    assert all("`tilemul verify`" in reason for reason in reasons() or [""])
    with tm.torch.enable(["xpu"], reduction="batch_invariant"), pytest.raises(RuntimeError, match="verify"):
        tensor(X) @ tensor(W).T


def test_enable_passes_a_call_on_without_dpctl(monkeypatch):
    monkeypatch.setattr(_sycl, "_dpctl_version", _sycl._dpctl_version.__wrapped__)
    monkeypatch.setitem(sys.modules, "dpctl", None)
    with tm.torch.enable(["xpu"]):
        check(tensor(X) @ tensor(W).T, X @ W.T)
    assert "pip install dpctl" in reasons()[0]


def test_enable_leaves_wide_and_large_products_to_pytorch_unless_invariance_is_demanded(client):
    client.record(True)
    large = integers(20, 32)
    for a, dtype, reason in ((X, torch.float32, "oneDNN"), (large, torch.bfloat16, "is large")):
        with tm.torch.enable(["xpu"]):
            check(tensor(a, dtype) @ tensor(a, dtype).T, a @ a.T)
            assert reason in reasons()[0]
            with tm.config.xpu.patch(reduction="batch_invariant"):
                check(tensor(a, dtype) @ tensor(a, dtype).T, a @ a.T)
            assert tm.torch.report(reset=True).rerouted == {"aten::mm": 1}


def test_a_call_goes_to_the_current_stream_and_is_not_captured(client, monkeypatch):
    client.record(True)
    x, w, stream = tensor(X), tensor(W), torch.xpu.Stream()
    with torch.xpu.stream(stream):
        assert _sycl.torch_queue(x) == stream.sycl_queue
    with pytest.raises(ValueError, match="b is on device cpu but a is on xpu"):
        tm.linear(x, w.cpu())
    monkeypatch.setattr(torch.xpu, "is_current_stream_capturing", lambda: True, raising=False)
    with pytest.raises(NotImplementedError, match="XPU graph"):
        tm.linear(x, w)


def test_gradients_and_autocast(client):
    client.record(True)
    x, w = (tensor(each, torch.float32).requires_grad_() for each in (X, W))
    result = tm.linear(x, w, activation="relu")
    result.backward(torch.ones_like(result))
    is_positive = (X @ W.T > 0).astype(np.float64)
    check(x.grad, is_positive @ W)
    check(w.grad, is_positive.T @ X)
    torch.set_autocast_enabled("xpu", True)
    try:
        assert tm.linear(x, w).dtype == torch.get_autocast_dtype("xpu")
    finally:
        torch.set_autocast_enabled("xpu", False)


def test_operands_that_were_quantised_on_the_cpu(client):
    client.record(True)
    weight = tm.quantize(torch.tensor(W, dtype=torch.float32), torch.float8_e4m3fn, (1, 32))
    result = tm.linear(tensor(X), weight.map(lambda part: part.to("xpu")), out_dtype=torch.float32)
    torch.testing.assert_close(result.cpu(), torch.tensor(X).float() @ weight.to_dense(torch.float32).T)


def _experts(x, w, second):
    ids, weights = tm.route(x[:, :2].detach().float(), 1)
    return tm.moe(x, w.view(2, 16, 32), second.view(2, 32, 8), ids, weights)


@pytest.mark.parametrize(
    "layer",
    [
        lambda x, w, second: tm.mlp(x, w, second, activation="swiglu"),
        lambda x, w, _: tm.grouped_linear(x, w.view(2, 16, 32), torch.tensor([4, 9]).int().to(x.device)),
        _experts,
    ],
    ids=["mlp", "groups", "moe"],
)
def test_layers_and_their_gradients_agree_with_the_cpu(client, layer):
    client.record(True)
    values = [X / 4, integers(32, 32, seed=2) / 4, integers(32, 16, seed=3) / 4]
    found = {}
    for device in ("cpu", "xpu"):
        leaves = [torch.tensor(each, dtype=torch.float32).to(device).requires_grad_() for each in values]
        result = layer(*leaves)
        result.backward(torch.ones_like(result))
        found[device] = [each.cpu() for each in (result.detach(), leaves[0].grad, leaves[1].grad)]
    torch.testing.assert_close(found["xpu"], found["cpu"], rtol=1e-4, atol=1e-4)


def test_settings_are_xpus_own_or_else_the_shared_ones(client):
    client.record(True)
    x = tensor(X, torch.float32)
    for scope, is_taken in ((tm.config.cpu, False), (tm.config.cuda, False), (tm.config, True)):
        with scope.patch(reduction="batch_invariant"), tm.torch.enable(["xpu"]):
            check(x @ x.T, X @ X.T)
        assert bool(tm.torch.report(reset=True).rerouted) == is_taken


def test_a_second_copy_of_sycl_is_refused(monkeypatch):
    maps = "0-1 r-xp 0 0:0 1 /one/libsycl.so.9.0.0\n1-2 r-xp 0 0:0 2 /other/libsycl.so.8\n"
    monkeypatch.setattr(_sycl.Path, "read_text", lambda _: maps)
    with pytest.raises(NotImplementedError, match=r"several copies of SYCL \(/one/.*, /other/"):
        _sycl._dpctl_version.__wrapped__("torch")
